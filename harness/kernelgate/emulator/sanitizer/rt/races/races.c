/* Race detection. Each access is compared with the last write to the same bytes, and each write
   also with their first and last read. Like an epoch in FastTrack, a cell identifies one access,
   which is compared with the vector clock of the current warp.

   Nearly always, all those accesses are from before the last barrier or launch. One pass over the
   cells shows that, and only otherwise are the lanes checked one by one. */
#include <string.h>

#include "bitmaps.h"
#include "events.h"
#include "findings.h"
#include "hazards.h"
#include "order.h"
#include "pending.h"
#include "races.h"
#include "summaries.h"

/* The most cells, for each cell of a lane, that are read in one pass. */
enum { WIDEST_SWEEP = 4 * WARP };

/* An earlier access that does not happen before the current access of `lane`. */
typedef struct {
  uint32_t lane;
  uint64_t index;
  Cell cell;
  const Event *event;
} Conflict;

/* Returns the log2 of the number of cells that each lane covers. */
INLINE uint32_t cells_log2_of(const WarpAccess *warp_access) {
  uint32_t size = __builtin_ctz(warp_access->access->size), grain = warp_access->shadow->grain;
  return size > grain ? size - grain : 0;
}

/* Returns whether the access's cells are contiguous, and no two lanes share a cell. */
INLINE bool is_a_run(const WarpAccess *warp_access) {
  return warp_access->is_dense && warp_access->access->size >> warp_access->shadow->grain;
}

INLINE const Event *event_in(const WarpAccess *warp_access, Cell cell) {
  const History *history = warp_access->shadow->history;
  return &history->events[(cell >> EVENT_SHIFT) - history->oldest];
}

/* Returns the cell with the highest event number. Cells with a bit of `ignored` are skipped. */
INLINE Cell newest(const Cell *cells, uint64_t count, Cell ignored) {
  Cell found = 0;
  for (uint64_t at = 0; at < count; at++) {
    Cell cell = cells[at] & ignored ? 0 : cells[at];
    found = cell > found ? cell : found;
  }
  return found;
}

/* Does what `newest` does for the cells of lanes that have one each. */
INLINE Cell newest_of_lanes(const WarpAccess *warp_access, const Cell *cells, Cell ignored) {
  const uint64_t *addresses = warp_access->addresses, base = warp_access->shadow->base;
  uint32_t grain = warp_access->shadow->grain;
  Cell found = 0;
  UNROLLED for (uint32_t lane = 0; lane < WARP; lane++) {
    Cell cell = cells[(addresses[lane] - base) >> grain];
    cell = cell & ignored ? 0 : cell;
    STAY_SCALAR(cell);
    found = cell > found ? cell : found;
  }
  return found;
}

/* Returns whether all the cells belong to one event that happens before this access, as when each
   thread comes back to its own element. */
static bool is_one_earlier_access(const WarpAccess *warp_access, const Cell *cells) {
  uint32_t cells_log2 = cells_log2_of(warp_access), differences = 0;
  Cell first = cells[0] & -WARP;
  for (uint32_t at = 0; at < (uint32_t)WARP << cells_log2; at++) {
    differences |= cells[at] ^ (first | at >> cells_log2);
  }
  if (differences >> EVENT_SHIFT || first >> EVENT_SHIFT < warp_access->shadow->history->oldest)
    return false;
  const Event *event = event_in(warp_access, first);
  return (!differences && precedes_lane(warp_access->warp, event, 0, 0)) ||
         cell_precedes_warp(warp_access->warp, warp_access->shadow, first);
}

/* Returns whether the lanes, which have one cell each, all find the same event there, and that
   event happens before this access. The threads of a pipeline read a loaded tile in this way. */
static bool is_one_earlier_event(const WarpAccess *warp_access, const Cell *cells, Cell any) {
  const WarpAccess copy = *warp_access;
  uint32_t grain = copy.shadow->grain, differences = 0;
  for (uint32_t lane = 0; lane < WARP; lane++)
    differences |= cells[(copy.addresses[lane] - copy.shadow->base) >> grain] ^ any;
  return !(differences >> EVENT_SHIFT) && cell_precedes_warp(copy.warp, copy.shadow, any);
}

INLINE bool may_have_conflicts(const WarpAccess *warp_access, const Cell *cells, Cell ignored) {
  uint32_t grain = warp_access->shadow->grain, cells_log2 = cells_log2_of(warp_access);
  uint64_t first = warp_access->low >> grain,
           count = ((warp_access->high - 1) >> grain) + 1 - first;
  bool has_a_cell_for_each_lane = warp_access->addresses && !~warp_access->mask && !cells_log2;
  Cell found = 0;
  if (count == WARP) {
    found = newest(cells + first, WARP, ignored);
  } else if (count <= (uint64_t)WIDEST_SWEEP << cells_log2) {
    found = newest(cells + first, count, ignored);
  } else if (has_a_cell_for_each_lane) {
    found = newest_of_lanes(warp_access, cells, ignored);
  } else {
    EACH_LANE(lane, warp_access->first_lanes) {
      const Cell *own = cells + (offset_of(warp_access, lane) >> grain);
      Cell cell = cells_log2 ? newest(own, 1u << cells_log2, ignored) : newest(own, 1, ignored);
      found = cell > found ? cell : found;
    }
  }
  if (found >> EVENT_SHIFT < warp_access->shadow->history->oldest) return false;
  if (is_a_run(warp_access)) return !is_one_earlier_access(warp_access, cells + first);
  return !has_a_cell_for_each_lane || !is_one_earlier_event(warp_access, cells, found);
}

/* Returns whether the strengths of the two accesses let them race. `volatile` only keeps a compiler
   from reordering, and does not synchronise. Code mistakes it for synchronisation in shared memory,
   so a volatile read and write race there. */
static bool can_race(const WarpAccess *warp_access, const Event *event, bool both_write) {
  uint32_t own = warp_access->access->strength, other = event->strength;
  if (own == STRENGTH_SIGNAL) return event->initialises;
  if (own == STRENGTH_PLAIN || other == STRENGTH_PLAIN) return true;
  return warp_access->shadow->is_shared && !both_write && own == STRENGTH_VOLATILE && own == other;
}

typedef bool Settle(const WarpAccess *warp_access, const Conflict *conflict, const void *context);

/* Calls `settle` on each conflict, and returns the lanes for which it returned true. */
static uint32_t find_conflicts(const WarpAccess *warp_access, const Cell *cells, bool both_write,
                               Settle *settle, const void *context) {
  uint32_t oldest = warp_access->shadow->history->oldest, harmless = 0, marked = 0;
  uint32_t count = 1u << cells_log2_of(warp_access);
  EACH_LANE(lane, warp_access->mask) {
    uint64_t first = offset_of(warp_access, lane) >> warp_access->shadow->grain;
    for (uint64_t index = first; index < first + count; index++) {
      Cell cell = __atomic_load_n(cells + index, __ATOMIC_ACQUIRE);
      if (cell >> EVENT_SHIFT < oldest || cell >> EVENT_SHIFT == harmless) continue;
      const Event *event = event_in(warp_access, cell);
      if (precedes_lane(warp_access->warp, event, lane_in(cell), lane)) continue;
      if (!can_race(warp_access, event, both_write) ||
          cell_precedes_warp(warp_access->warp, warp_access->shadow, cell)) {
        harmless = cell >> EVENT_SHIFT;
      } else if (settle(warp_access, &(Conflict){lane, index, cell, event}, context)) {
        marked |= 1u << lane;
      }
    }
  }
  return marked;
}

void describe_race(Fault *fault, const char *what, bool writes, const Event *other) {
  const char *own = writes ? "writes" : "reads";
  if (other->time == STILL_RUNNING) {
    snprintf(fault->description, sizeof fault->description,
             "%s %s while the asynchronous %s of {other} may still be under way", own, what,
             other->writes || *what != '{' ? "write" : "read");
  } else {
    snprintf(fault->description, sizeof fault->description,
             "%s %s, which {other} %s with no order between them", own, what,
             !other->writes && *what == '{' ? "reads"
             : writes                       ? "writes too"
                                            : "writes");
  }
}

void name_missing_wait(Fault *fault, const Shadow *shadow, Cell cell) {
  uint32_t number = cell >> EVENT_SHIFT;
  const Event *event = &shadow->history->events[number - shadow->history->oldest];
  if (event->time != STILL_RUNNING) return;
  const char *wait = shadow->is_shared ? wait_that_completes(owner_of(shadow), number)
                     : event->writes   ? "`cp.async.bulk.wait_group` without `.read`"
                                       : "`cp.async.bulk.wait_group` or wait for its mbarrier";
  size_t used = strlen(fault->description);
  snprintf(fault->description + used, sizeof fault->description - used,
           ", since no %s has completed it", wait);
}

static bool report(const WarpAccess *warp_access, const Conflict *conflict, bool writes) {
  Run *run = warp_access->warp->worker->run;
  const Access *access = warp_access->access;
  if (!is_new_finding(run, EXIT_RACE, access->number)) return false;
  Fault fault = fault_of(warp_access->warp, 1u << conflict->lane, access->number, EXIT_RACE, "");
  describe_race(&fault, "{access}", writes, conflict->event);
  name_missing_wait(&fault, warp_access->shadow, conflict->cell);
  fault.other = actor_in(run, warp_access->shadow, conflict->cell);
  locate_fault(&fault, run, access, warp_access->shadow, offset_of(warp_access, conflict->lane));
  add_finding(run, &fault);
  return false;
}

/* Returns whether the conflict is in global memory and within one block. Such a read races only if
   its value is used, since Triton has all threads of a block read a scalar that one of them goes on
   to write, and the others then drop the value. */
static bool is_within_block(const WarpAccess *warp_access, const Conflict *conflict) {
  return !warp_access->shadow->is_shared &&
         conflict->event->block == (uint32_t)warp_access->warp->block->number;
}

static bool read_after_write(const WarpAccess *warp_access, const Conflict *conflict,
                             const void *writers) {
  const Event *event = conflict->event;
  bool is_own_warp = precedes_lane(warp_access->warp, event, 0, 0);
  /* The reader may be one of the threads that stored the same value. */
  if (conflict->cell & CELL_AGREED && event->strength != STRENGTH_ATOMIC &&
      (!is_own_warp || event->lanes >> conflict->lane & 1))
    return false;
  if (!is_within_block(warp_access, conflict) || event->is_of_no_thread)
    return report(warp_access, conflict, false);
  ((Cell *)writers)[conflict->lane] = conflict->cell;
  return true;
}

static bool changes_nothing(const WarpAccess *warp_access, const Conflict *conflict,
                            const uint8_t *rows) {
  if (!rows) return false;
  const Shadow *shadow = warp_access->shadow;
  uint64_t offset = conflict->index << shadow->grain;
  uint64_t start = offset_of(warp_access, conflict->lane);
  /* The highest lane's value is the one that stays. */
  uint32_t last = conflict->lane;
  EACH_LANE(lane, warp_access->access->is_warps_sum ? warp_access->mask : 0) {
    if (offset_of(warp_access, lane) == start) last = lane;
  }
  const uint8_t *value = rows + last * warp_access->access->size + (offset - start);
  return !memcmp(value, (const void *)(shadow->base + offset), 1u << shadow->grain);
}

static bool write_after_write(const WarpAccess *warp_access, const Conflict *conflict,
                              const void *rows) {
  return changes_nothing(warp_access, conflict, rows) || report(warp_access, conflict, true);
}

static bool write_after_read(const WarpAccess *warp_access, const Conflict *conflict,
                             const void *rows) {
  if (!warp_access->shadow->is_shared && may_be_dropped(warp_access->warp, conflict->event))
    return false;
  /* Uninitialised shared memory holds the stored value only by chance. */
  bool is_harmless =
      changes_nothing(warp_access, conflict, rows) &&
      !(warp_access->shadow->is_shared && uninitialised_lanes(warp_access) >> conflict->lane & 1);
  return !is_harmless && report(warp_access, conflict, true);
}

/* Fills the cells of a contiguous access. A cell whose value is `below` or more is kept. */
INLINE void fill_run(Cell *cells, uint32_t cells_log2, Cell cell, Cell below) {
  for (uint32_t at = 0; at < (uint32_t)WARP << cells_log2; at++) {
    cells[at] = !~below || cells[at] < below ? cell | at >> cells_log2 : cells[at];
  }
}

/* Fills `count` cells for each lane. A constant count makes one vector operation of them. */
INLINE void fill_lanes(const WarpAccess *warp_access, Cell *cells, uint32_t lanes, Cell cell,
                       Cell below, uint32_t count) {
  uint32_t grain = warp_access->shadow->grain;
  EACH_LANE(lane, lanes) {
    Cell *own = cells + (offset_of(warp_access, lane) >> grain);
    for (uint64_t at = 0; at < count; at++)
      own[at] = !~below || own[at] < below ? cell | lane : own[at];
  }
}

INLINE void fill(const WarpAccess *warp_access, Cell *cells, uint32_t lanes, Cell cell,
                 Cell below) {
  uint32_t grain = warp_access->shadow->grain, cells_log2 = cells_log2_of(warp_access);
  if (is_a_run(warp_access) && lanes == ~0u) {
    cells += warp_access->low >> grain;
    return cells_log2 ? fill_run(cells, cells_log2, cell, below) : fill_run(cells, 0, cell, below);
  }
  const WarpAccess copy = *warp_access;
  if (copy.addresses && !cells_log2 && !~below && !~lanes) {
    uint64_t base = copy.shadow->base;
    UNROLLED for (uint32_t lane = 0; lane < WARP; lane++)
        cells[(copy.addresses[lane] - base) >> grain] = cell | lane;
    return;
  }
  switch (cells_log2) {
    case 0:
      return fill_lanes(&copy, cells, lanes, cell, below, 1);
    case 2:
      return fill_lanes(&copy, cells, lanes, cell, below, 4);
    case 3:
      return fill_lanes(&copy, cells, lanes, cell, below, 8);
  }
  fill_lanes(&copy, cells, lanes, cell, below, 1u << cells_log2);
}

static Cell event_of(const WarpAccess *warp_access, bool writes) {
  Warp *warp = warp_access->warp;
  const Access *access = warp_access->access;
  if (access->is_asynchronous)
    return begin_asynchronous(warp, warp->block, warp_access->mask, access->number, PENDING_COPY,
                              true)
           << EVENT_SHIFT;
  return cell_of_access(warp, access, warp_access->site_cache, warp_access->shadow,
                        warp_access->mask, writes, warp_access->initialises);
}

void check_shared_flag(const WarpAccess *warp_access) {
  if (may_have_conflicts(warp_access, warp_access->shadow->writers, 0))
    find_conflicts(warp_access, warp_access->shadow->writers, false, read_after_write, NULL);
}

void record_read(const WarpAccess *warp_access) {
  Shadow *shadow = warp_access->shadow;
  Cell cell = event_of(warp_access, false), stale = stale_cells_of(shadow->history);
  if (!shadow->has_readers) shadow->has_readers = true;
  fill(warp_access, shadow->first_readers, warp_access->first_lanes, cell, stale);
  fill(warp_access, shadow->last_readers, warp_access->last_lanes, cell, ~0u);
}

uint32_t check_read(const WarpAccess *warp_access, Cell writers[WARP]) {
  const Cell *cells = warp_access->shadow->writers;
  uint32_t racing = 0;
  expand_lanes(warp_access);
  if (may_have_conflicts(warp_access, cells, 0))
    racing = find_conflicts(warp_access, cells, false, read_after_write, writers);
  record_read(warp_access);
  return racing;
}

uint32_t check_write(const WarpAccess *warp_access, const uint8_t *rows) {
  const Shadow *shadow = warp_access->shadow;
  expand_lanes(warp_access);
  if (shadow->is_shared && owner_of(shadow)->deferred.count)
    record_deferred_reads(owner_of(shadow));
  if (shadow->has_readers) {
    if (may_have_conflicts(warp_access, shadow->last_readers, 0))
      find_conflicts(warp_access, shadow->last_readers, false, write_after_read, rows);
    if (may_have_conflicts(warp_access, shadow->first_readers, 0))
      find_conflicts(warp_access, shadow->first_readers, false, write_after_read, rows);
  }
  bool has_conflicts = rows ? may_have_conflicts(warp_access, shadow->writers, 0)
                            : may_have_conflicts(warp_access, shadow->writers, CELL_AGREED);
  return has_conflicts ? find_conflicts(warp_access, shadow->writers, true, write_after_write, rows)
                       : 0;
}

/* Checks the lanes that store to one address in one instruction, of which the highest has left its
   cell there. Returns the highest lane of each such group in which another lane agrees with it. */
static uint32_t check_same_address(const WarpAccess *warp_access, const uint8_t *rows, Cell cell) {
  uint32_t size = warp_access->access->size, agreeing = 0;
  EACH_LANE(lane, warp_access->mask) {
    uint64_t index = offset_of(warp_access, lane) >> warp_access->shadow->grain;
    Cell last = warp_access->shadow->writers[index];
    if (last == (cell | lane) || last >> EVENT_SHIFT != cell >> EVENT_SHIFT) continue;
    if (warp_access->access->is_warps_sum ||
        !memcmp(rows + lane * size, rows + lane_in(last) * size, size)) {
      agreeing |= 1u << lane_in(last);
    } else if (warp_access->access->strength == STRENGTH_PLAIN) {
      report(warp_access, &(Conflict){lane, index, last, event_in(warp_access, last)}, true);
    }
  }
  return agreeing;
}

/* Keeps the cell of a store that an atomic replaces, in the place of a first read. One block may
   clear a sum and add to it in order, before another block adds to it with no happens-before
   order. */
static void keep_stores(const WarpAccess *warp_access) {
  Shadow *shadow = warp_access->shadow;
  EACH_LANE(lane, warp_access->mask) {
    uint64_t index = offset_of(warp_access, lane) >> shadow->grain;
    Cell old = shadow->writers[index];
    if (old & CELL_AGREED || old >> EVENT_SHIFT < shadow->history->oldest) continue;
    shadow->first_readers[index] = old;
    shadow->has_readers = true;
  }
}

void record_write(const WarpAccess *warp_access, const uint8_t *rows, uint32_t agreeing) {
  Cell cell = event_of(warp_access, true), *writers = warp_access->shadow->writers;
  if (!rows && !warp_access->shadow->is_shared) keep_stores(warp_access);
  /* Another worker may read at any time, and must never see an agreeing store without its mark. */
  fill(warp_access, writers, warp_access->last_lanes & ~agreeing, rows ? cell : cell | CELL_AGREED,
       ~0u);
  if (agreeing) fill(warp_access, writers, agreeing, cell | CELL_AGREED, ~0u);
  bool are_distinct =
      warp_access->is_dense || (!warp_access->addresses && warp_access->access->first_lanes == ~0u);
  if (rows && !are_distinct)
    fill(warp_access, writers, check_same_address(warp_access, rows, cell), cell | CELL_AGREED,
         ~0u);
}
