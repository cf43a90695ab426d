/* Race detection for copy engines and tensor cores, whose accesses cover a range of bytes and have
 * no address for each lane. */
#include <string.h>

#include "bitmaps.h"
#include "findings.h"
#include "hazards.h"
#include "observer.h"
#include "order.h"
#include "pending.h"
#include "proxies.h"
#include "races.h"
#include "ranges.h"

/* Checks an access against a cell of the shared memory of `owner`. */
static __attribute__((noinline)) void check_event(Warp *warp, const BlockState *owner,
                                                  const Event *own, Cell cell, const char *what,
                                                  uint32_t offset) {
  const Event *event = event_at(owner, cell >> EVENT_SHIFT);
  Run *run = warp->worker->run;
  uint32_t lane = __builtin_ctz(own->lanes);
  /* An instruction that a whole warp issues orders the earlier accesses of all its lanes. */
  bool is_own = is_in_program_order(warp, event) && !~own->lanes;
  /* If an access ends at an mbarrier, another block may see that end before its own block does. */
  bool is_unknown = owner != warp->block_sanitizer && event->is_of_no_thread && ~event->lanes;
  if (is_own || is_unknown || cell_precedes_warp(warp, &owner->shadow, cell)) {
    warp->worker->sanitizer->harmless = cell >> EVENT_SHIFT;
    return;
  }
  if (precedes_lane(warp, event, lane_in(cell), lane)) return;
  if (!is_new_finding(run, EXIT_RACE, own->instruction)) return;
  Fault fault = fault_of(warp, own->lanes, own->instruction, EXIT_RACE, "");
  describe_race(&fault, what, own->writes, event);
  name_missing_wait(&fault, &owner->shadow, cell);
  fault.other = actor_of(run, event->block, event->warp * WARP + cell % WARP, event->instruction);
  fault.is_shared = *what == '{';
  fault.accessed = (Region){offset, fault.is_shared ? 16 : 0};
  add_finding(run, &fault);
}

INLINE void check_cell(Warp *warp, const Event *own, Cell cell, const char *what, uint32_t offset) {
  uint32_t event = cell >> EVENT_SHIFT;
  if (event >= warp->block_sanitizer->history.oldest && event != warp->worker->sanitizer->harmless)
    check_event(warp, warp->block_sanitizer, own, cell, what, offset);
}

/* Checks the cells of a range, in batches. Most cells hold the same event as the one before, or
   none, so most batches need no closer check. */
static void check_cells(Warp *warp, const BlockState *sanitizer, const Event *own,
                        const Cell *cells, uint32_t offset, uint32_t size) {
  enum { SWEEP = 64 };
  uint32_t grain = sanitizer->shadow.grain, end = (offset + size) >> grain,
           oldest = sanitizer->history.oldest;
  for (uint32_t first = offset >> grain; first < end; first += SWEEP) {
    uint32_t count = end - first < SWEEP ? end - first : SWEEP,
             harmless = warp->worker->sanitizer->harmless, suspects = 0;
    for (const Cell *each = cells + first; each < cells + first + count; each++)
      suspects |= (*each >> EVENT_SHIFT >= oldest) & (*each >> EVENT_SHIFT != harmless);
    for (uint32_t at = first; suspects && at < first + count; at++) {
      uint32_t event = cells[at] >> EVENT_SHIFT;
      if (event >= oldest && event != warp->worker->sanitizer->harmless)
        check_event(warp, sanitizer, own, cells[at], "{access}", at << grain);
    }
  }
}

INLINE const Event *own_event(const Warp *warp, uint32_t number) {
  return event_at(warp->block_sanitizer, number);
}

static __attribute__((noinline)) void check_matrix_piece(Warp *warp, uint32_t reader, Cell cell,
                                                         uint32_t offset) {
  const BlockState *sanitizer = warp->block_sanitizer;
  const Event *own = own_event(warp, reader);
  check_cell(warp, own, cell, "{access}", offset);
  if (suspect_write(warp, sanitizer, cell >> EVENT_SHIFT)) {
    Issuer by = {warp, __builtin_ctz(own->lanes), own->instruction};
    check_shared_fences(&by, (Place){warp->block, offset}, 1u << sanitizer->shadow.grain, false);
  }
  if (cell >> EVENT_SHIFT < sanitizer->history.oldest)
    warp->worker->sanitizer->harmless = cell >> EVENT_SHIFT;
}

/* Tiles are written whole, so only the first cell of the 16 bytes is sanitized. */
void on_matrix_read(Warp *warp, uint32_t reader, uint32_t offset) {
  BlockState *sanitizer = warp->block_sanitizer;
  Shadow *shadow = &sanitizer->shadow;
  uint32_t index = offset >> shadow->grain, oldest = sanitizer->history.oldest;
  Cell cell = shadow->writers[index], earlier = shadow->last_readers[index];
  shadow->last_readers[index] = reader << EVENT_SHIFT;
  if (earlier >> EVENT_SHIFT >= oldest && shadow->first_readers[index] >> EVENT_SHIFT < oldest)
    shadow->first_readers[index] = earlier;
  uint32_t event = cell >> EVENT_SHIFT;
  if (event == warp->worker->sanitizer->harmless) return;
  if (event >= oldest || event >= sanitizer->proxies->first_write)
    check_matrix_piece(warp, reader, cell, offset);
}

uint32_t read_asynchronously(const Issuer *by, Place from, uint32_t size, uint32_t kind) {
  Warp *warp = by->warp;
  if (from.block != warp->block) return 0;
  uint32_t reader = begin_asynchronous(warp, from.block, 1u << by->lane, by->number, kind, false);
  uint32_t offset = from.offset;
  Shadow *shadow = &warp->block_sanitizer->shadow;
  Cell *cells = shadow->last_readers + (offset >> shadow->grain);
  Cell cell = reader << EVENT_SHIFT | __builtin_ctz(own_event(warp, reader)->lanes);
  check_cells(warp, owner_of(shadow), own_event(warp, reader), shadow->writers, offset, size);
  check_shared_fences(by, from, size, false);
  for (uint32_t at = 0, count = size >> shadow->grain; at < count; at++) cells[at] = cell;
  shadow->has_readers = true;
  return reader;
}

void write_asynchronously(const Issuer *by, Place to, uint32_t size, Place barrier) {
  BlockState *sanitizer = to.block->sanitizer;
  Shadow *shadow = &sanitizer->shadow;
  Cell cell = 0;
  mark_shared(to, size);
  if (barrier.block == to.block) {
    uint32_t writer =
        begin_asynchronous(by->warp, to.block, 1u << by->lane, by->number, PENDING_LOAD, true);
    const Event *own = event_at(sanitizer, writer);
    end_at_mbarrier(by, barrier, PENDING_LOAD, writer);
    cell = writer << EVENT_SHIFT | by->lane;
    check_cells(by->warp, sanitizer, own, shadow->last_readers, to.offset, size);
    check_cells(by->warp, sanitizer, own, shadow->first_readers, to.offset, size);
    check_cells(by->warp, sanitizer, own, shadow->writers, to.offset, size);
  }
  check_shared_fences(by, to, size, true);
  uint32_t first = to.offset >> shadow->grain, count = size >> shadow->grain;
  for (uint32_t at = first; at < first + count; at++) shadow->writers[at] = cell;
  memset(shadow->first_readers + first, 0, count * sizeof(Cell));
  memset(shadow->last_readers + first, 0, count * sizeof(Cell));
}

void check_writers(const Issuer *by, uint32_t lanes, uint32_t offset, uint32_t size, bool writes) {
  const Shadow *shadow = &by->warp->block_sanitizer->shadow;
  Event own = {.lanes = lanes, .instruction = by->number, .writes = writes};
  by->warp->worker->sanitizer->harmless = 0;
  for (uint32_t at = offset >> shadow->grain; at <= (offset + size - 1) >> shadow->grain; at++)
    check_cell(by->warp, &own, shadow->writers[at], "{access}", at << shadow->grain);
}

void check_reuse(const Issuer *by, Place place, uint32_t size) {
  BlockState *sanitizer = place.block->sanitizer;
  const Shadow *shadow = &sanitizer->shadow;
  if (place.block != by->warp->block) return;
  record_deferred_reads(sanitizer);
  /* A wide cell may hold the address that `tcgen05.alloc` has stored beside the place. */
  uint32_t writer = shadow->writers[place.offset >> shadow->grain] >> EVENT_SHIFT;
  if (1u << shadow->grain > size && place.block->tensor_use.last_count &&
      writer >= sanitizer->history.oldest &&
      event_at(sanitizer, writer)->instruction == place.block->allocated_at)
    return;
  check_writers(by, 1u << by->lane, place.offset, size, true);
  /* A cell may be wider than the place. Its reader has read data only if it has a writer too. */
  uint32_t index = place.offset >> shadow->grain;
  Cell reader = shadow->last_readers[index];
  bool has_held_data = shadow->writers[index] >> EVENT_SHIFT >= sanitizer->first_event;
  if (!has_held_data || reader >> EVENT_SHIFT < sanitizer->history.oldest) return;
  Event own = {.lanes = 1u << by->lane, .instruction = by->number, .writes = true};
  if (!event_at(sanitizer, reader >> EVENT_SHIFT)->writes)
    check_cell(by->warp, &own, reader, "{access}", place.offset);
}

void note_use(const Issuer *by, Place place, uint32_t size, bool writes) {
  BlockState *sanitizer = place.block->sanitizer;
  Shadow *shadow = &sanitizer->shadow;
  uint32_t number = next_shared(by->warp, sanitizer);
  Event *event = event_at(sanitizer, number);
  *event = event_now(by);
  event->writes = writes;
  uint32_t last = (place.offset + size - 1) >> shadow->grain;
  for (uint32_t at = place.offset >> shadow->grain; at <= last; at++)
    shadow->last_readers[at] = number << EVENT_SHIFT | by->lane;
  shadow->has_readers = true;
}
