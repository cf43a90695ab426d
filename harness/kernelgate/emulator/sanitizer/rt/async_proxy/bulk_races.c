/* Race detection for the global memory of bulk copies.

   A copy has one event for all that it reads, and one for all that it writes. They go into the same
   cells as the accesses of threads, and follow the same rules: a reduction is an atomic, and
   storing the value that is there already is no race. Only the cells that a range fills count. */
#include <string.h>

#include "bulk_races.h"
#include "hazards.h"
#include "proxies.h"
#include "races.h"
#include "summaries.h"

/* The cells that a range of the copy's data fills. */
typedef struct {
  uint64_t first, end;
} CellRange;

Shadow *cells_at(Warp *warp, uint64_t address, bool writes) {
  Shadow *shadow = shadow_at(warp, address, writes);
  return shadow && !shadow->is_shared && shadow->writers ? shadow : NULL;
}

static CellRange cells_of(const Shadow *shadow, uint64_t address, uint64_t size) {
  if (!holds(shadow->region, address, 1)) return (CellRange){0};
  uint64_t room = shadow->region.start + shadow->region.size - address;
  uint64_t offset = address - shadow->base, end = offset + (size < room ? size : room);
  expand_range(shadow, offset, end);
  return (CellRange){(offset + (1u << shadow->grain) - 1) >> shadow->grain, end >> shadow->grain};
}

Cell new_global_event(const Issuer *by, const Shadow *shadow, Event **event) {
  uint32_t number = next_global(by->warp);
  *event = &shadow->history->events[number - shadow->history->oldest];
  **event = event_now(by);
  return number << EVENT_SHIFT | by->lane;
}

/* Returns whether a range may have an event of this launch, other than `harmless`. */
static bool has_suspects(const Shadow *shadow, const Cell *cells, CellRange range,
                         uint32_t harmless) {
  uint32_t oldest = shadow->history->oldest, suspects = 0;
  for (uint64_t at = range.first; at < range.end; at++)
    suspects |= (cells[at] >> EVENT_SHIFT >= oldest) & (cells[at] >> EVENT_SHIFT != harmless);
  return suspects;
}

/* Returns whether the access in a cell happens before the copy. */
static bool is_ordered(const Issuer *by, const Event *event, Cell cell) {
  return precedes_lane(by->warp, event, lane_in(cell), by->lane) || precedes_warp(by->warp, event);
}

static void report(const Issuer *by, const Shadow *shadow, uint64_t index, Cell cell, bool writes) {
  if (!is_new_hazard(by)) return;
  const Event *other = event_in_launch(shadow, cell);
  Fault fault = hazard_of(by, other, "");
  fault.other = actor_in(by->warp->worker->run, shadow, cell);
  describe_race(&fault, "{access}", writes, other);
  name_missing_wait(&fault, shadow, cell);
  report_range(by, &fault, shadow, index << shadow->grain);
}

/* Checks the proxy fence after a write that happens before the copy. */
static void check_fence(const Issuer *by, const Shadow *shadow, uint64_t index, Cell cell,
                        bool writes) {
  Event write = *event_in_launch(shadow, cell);
  if (write.is_of_no_thread || is_fenced_in_global_memory(by->warp, &write, FENCE_GLOBAL)) return;
  write.lanes = 1u << lane_in(cell);
  report_missing_fence(by, &write, shadow, index << shadow->grain, writes);
}

void record_bulk_read(const Issuer *by, GlobalAccesses *own, Shadow *shadow, uint64_t first,
                      uint64_t end) {
  if (!own->read) own->read_cell = new_global_event(by, shadow, &own->read);
  atomic_thread_fence(memory_order_release);
  Cell *readers = shadow->last_readers, cell = own->read_cell;
  for (uint64_t at = first; at < end; at++) readers[at] = cell;
  if (!shadow->has_readers) shadow->has_readers = true;
}

void read_in_bulk(const Issuer *by, GlobalAccesses *own, uint64_t address, uint64_t size) {
  Shadow *shadow = own->shadow;
  const Cell *writers = shadow->writers;
  CellRange range = cells_of(shadow, address, size);
  bool is_suspect = has_suspects(shadow, writers, range, own->harmless);
  for (uint64_t at = range.first; is_suspect && at < range.end; at++) {
    Cell cell = __atomic_load_n(writers + at, __ATOMIC_ACQUIRE);
    const Event *write = event_in_launch(shadow, cell);
    if (!write || cell >> EVENT_SHIFT == own->harmless) continue;
    /* The copy may follow another of the threads that stored the same value. */
    if (cell & CELL_AGREED && write->strength != STRENGTH_ATOMIC) continue;
    if (is_ordered(by, write, cell)) {
      check_fence(by, shadow, at, cell, false);
    } else {
      report(by, shadow, at, cell, false);
    }
    if (!precedes_lane(by->warp, write, 0, 0)) own->harmless = cell >> EVENT_SHIFT;
  }
  record_bulk_read(by, own, shadow, range.first, range.end);
}

/* Returns whether a write of `bytes` at `address` leaves a cell's bytes as they are. */
static bool changes_nothing(const Shadow *shadow, uint64_t index, uint64_t address,
                            const char *bytes) {
  uint64_t start = shadow->base + (index << shadow->grain);
  return bytes && !memcmp((const void *)start, bytes + (start - address), 1u << shadow->grain);
}

static void check_readers(const Issuer *by, const Shadow *shadow, const Cell *readers,
                          CellRange range, uint64_t address, const char *bytes) {
  if (!has_suspects(shadow, readers, range, 0)) return;
  for (uint64_t at = range.first, harmless = 0; at < range.end; at++) {
    Cell cell = __atomic_load_n(readers + at, __ATOMIC_ACQUIRE);
    const Event *read = event_in_launch(shadow, cell);
    if (!read || cell >> EVENT_SHIFT == harmless) continue;
    bool are_atomic = !bytes && read->strength != STRENGTH_PLAIN;
    if (are_atomic || may_be_dropped(by->warp, read) || precedes_warp(by->warp, read)) {
      harmless = cell >> EVENT_SHIFT;
    } else if (!changes_nothing(shadow, at, address, bytes)) {
      report(by, shadow, at, cell, true);
    }
  }
}

bool check_bulk_write(const Issuer *by, GlobalAccesses *own, uint64_t address, uint64_t size,
                      const char *bytes) {
  const Shadow *shadow = own->shadow;
  const Cell *writers = shadow->writers;
  CellRange range = cells_of(shadow, address, size);
  if (shadow->has_readers) {
    check_readers(by, shadow, shadow->last_readers, range, address, bytes);
    check_readers(by, shadow, shadow->first_readers, range, address, bytes);
  }
  bool is_suspect = has_suspects(shadow, writers, range, own->harmless), agrees = false;
  for (uint64_t at = range.first; is_suspect && at < range.end; at++) {
    Cell cell = __atomic_load_n(writers + at, __ATOMIC_ACQUIRE);
    const Event *write = event_in_launch(shadow, cell);
    if (!write || cell >> EVENT_SHIFT == own->harmless) continue;
    /* Before 3.8, Triton waits only for the read of a store, and then may store there again. */
    bool are_in_one_queue = write->is_of_no_thread && is_of_warp(by->warp, write);
    bool are_atomic = !bytes && write->strength != STRENGTH_PLAIN;
    if (are_in_one_queue || are_atomic) {
      own->harmless = cell >> EVENT_SHIFT;
    } else if (changes_nothing(shadow, at, address, bytes)) {
      agrees |= !is_ordered(by, write, cell);
    } else if (!is_ordered(by, write, cell)) {
      report(by, shadow, at, cell, true);
    } else {
      check_fence(by, shadow, at, cell, true);
      if (!precedes_lane(by->warp, write, 0, 0)) own->harmless = cell >> EVENT_SHIFT;
    }
  }
  return agrees;
}

void record_bulk_write(const Issuer *by, GlobalAccesses *own, uint64_t address, uint64_t size,
                       bool reduces, bool agrees) {
  const Shadow *shadow = own->shadow;
  if (!own->write) {
    own->write_cell = new_global_event(by, shadow, &own->write);
    own->write->time = STILL_RUNNING;
    own->write->strength = reduces ? STRENGTH_ATOMIC : STRENGTH_PLAIN;
    own->write->writes = own->write->is_of_no_thread = true;
  }
  /* Another worker that sees a cell must see its event and its value too. */
  atomic_thread_fence(memory_order_release);
  CellRange range = cells_of(shadow, address, size);
  Cell *writers = shadow->writers, cell = own->write_cell | (reduces || agrees ? CELL_AGREED : 0);
  for (uint64_t at = range.first; at < range.end; at++) writers[at] = cell;
}
