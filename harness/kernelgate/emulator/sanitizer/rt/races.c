/* Compares each access with the last write to the same bytes, and with their first and last read.

   Nearly always, all of those are from before the last barrier or launch. One pass over the cells
   shows that, and only otherwise are the lanes looked at one by one. */
#include <string.h>

#include "sanitizer.h"

enum { WIDEST_SWEEP = 4 * WARP };

/* An earlier access that nothing orders before this one. */
typedef struct {
  uint32_t lane;
  uint64_t index;
  Cell cell;
  const Event *event;
} Rival;

INLINE uint32_t lane_in(Cell cell) { return cell % WARP; }

/* The logarithm of the cells that each lane covers. */
INLINE uint32_t spread_of(const Visit *visit) {
  uint32_t size = __builtin_ctz(visit->access->size), grain = visit->shadow->grain;
  return size > grain ? size - grain : 0;
}

/* Whether its cells follow one another, and each is one lane's. */
INLINE bool is_a_run(const Visit *visit) {
  return visit->is_dense && visit->access->size >> visit->shadow->grain;
}

INLINE const Event *event_in(const Visit *visit, Cell cell) {
  const History *history = visit->shadow->history;
  return &history->events[(cell >> EVENT_SHIFT) - history->floor];
}

/* Cells with a bit of `ignored` count as old. */
INLINE Cell newest(const Cell *cells, uint64_t count, Cell ignored) {
  Cell found = 0;
  for (uint64_t at = 0; at < count; at++) {
    Cell cell = cells[at] & ignored ? 0 : cells[at];
    found = cell > found ? cell : found;
  }
  return found;
}

/* As when each thread comes back to its own element. */
static bool is_one_earlier_access(const Visit *visit, const Cell *cells) {
  uint32_t spread = spread_of(visit), differences = 0;
  Cell first = cells[0] & -WARP;
  for (uint32_t at = 0; at < (uint32_t)WARP << spread; at++) {
    differences |= cells[at] ^ (first | at >> spread);
  }
  if (differences >> EVENT_SHIFT || first >> EVENT_SHIFT < visit->shadow->history->floor)
    return false;
  const Event *event = event_in(visit, first);
  return (!differences && precedes_lane(visit->warp, event, 0, 0)) ||
         precedes_warp(visit->warp, event);
}

INLINE bool may_have_rivals(const Visit *visit, const Cell *cells, Cell ignored) {
  uint32_t grain = visit->shadow->grain, spread = spread_of(visit);
  uint64_t first = visit->low >> grain, count = ((visit->high - 1) >> grain) + 1 - first;
  Cell found = 0;
  if (count == WARP) {
    found = newest(cells + first, WARP, ignored);
  } else if (count <= (uint64_t)WIDEST_SWEEP << spread) {
    found = newest(cells + first, count, ignored);
  } else {
    EACH_LANE(lane, visit->first_lanes) {
      const Cell *own = cells + (offset_of(visit, lane) >> grain);
      Cell cell = spread ? newest(own, 1u << spread, ignored) : newest(own, 1, ignored);
      found = cell > found ? cell : found;
    }
  }
  if (found >> EVENT_SHIFT < visit->shadow->history->floor) return false;
  return !is_a_run(visit) || !is_one_earlier_access(visit, cells + first);
}

/* `volatile` keeps a compiler from reordering, and is no synchronisation. Shared memory is where
   code relies on it as one. */
static bool can_race(const Visit *visit, const Event *event, bool both_write) {
  uint32_t own = visit->access->strength, other = event->strength;
  if (own == STRENGTH_PLAIN || other == STRENGTH_PLAIN) return true;
  return visit->shadow->is_shared && !both_write && own == STRENGTH_VOLATILE && own == other;
}

typedef bool Settle(const Visit *visit, const Rival *rival, const void *context);

/* Returns the lanes with a rival for which `settle` says true. */
static uint32_t meet_rivals(const Visit *visit, const Cell *cells, bool both_write, Settle *settle,
                            const void *context) {
  uint32_t floor = visit->shadow->history->floor, harmless = 0, marked = 0;
  uint32_t count = 1u << spread_of(visit);
  EACH_LANE(lane, visit->mask) {
    uint64_t first = offset_of(visit, lane) >> visit->shadow->grain;
    for (uint64_t index = first; index < first + count; index++) {
      Cell cell = __atomic_load_n(cells + index, __ATOMIC_ACQUIRE);
      if (cell >> EVENT_SHIFT < floor || cell >> EVENT_SHIFT == harmless) continue;
      const Event *event = event_in(visit, cell);
      if (precedes_lane(visit->warp, event, lane_in(cell), lane)) continue;
      if (!can_race(visit, event, both_write) || precedes_warp(visit->warp, event)) {
        harmless = cell >> EVENT_SHIFT;
      } else if (settle(visit, &(Rival){lane, index, cell, event}, context)) {
        marked |= 1u << lane;
      }
    }
  }
  return marked;
}

Actor actor_in(const Run *run, const Shadow *shadow, Cell cell) {
  const Event *event = &shadow->history->events[(cell >> EVENT_SHIFT) - shadow->history->floor];
  return actor_of(run, event->block, event->warp * WARP + lane_in(cell), event->instruction);
}

void word_race(Fault *fault, const char *what, bool writes, const Event *other) {
  const char *own = writes ? "writes" : "reads";
  if (other->time == STILL_RUNNING) {
    snprintf(fault->deed, sizeof fault->deed,
             "%s %s while the asynchronous %s of {other} may still be under way", own, what,
             other->writes || *what != '{' ? "write" : "read");
  } else {
    snprintf(fault->deed, sizeof fault->deed, "%s %s, which {other} %s with no order between them",
             own, what,
             !other->writes && *what == '{' ? "reads"
             : writes                       ? "writes too"
                                            : "writes");
  }
}

static bool report(const Visit *visit, const Rival *rival, bool writes) {
  Run *run = visit->warp->worker->run;
  const Access *access = visit->access;
  if (!is_news(run, ENDING_RACE, access->number)) return false;
  Fault fault = fault_of(visit->warp, 1u << rival->lane, access->number, ENDING_RACE, "");
  word_race(&fault, "{access}", writes, rival->event);
  fault.other = actor_in(run, visit->shadow, rival->cell);
  locate_fault(&fault, run, access, visit->shadow, offset_of(visit, rival->lane));
  add_finding(run, &fault);
  return false;
}

/* Triton has all threads of a block read a scalar that one of them goes on to write, and the others
   then drop it. So within a block, a read of global memory races only if its value is used. */
static bool is_within_block(const Visit *visit, const Rival *rival) {
  return !visit->shadow->is_shared && rival->event->block == (uint32_t)visit->warp->block->number;
}

static bool read_after_write(const Visit *visit, const Rival *rival, const void *writers) {
  const Event *event = rival->event;
  bool is_own_warp = precedes_lane(visit->warp, event, 0, 0);
  /* The reader may have been one of those that stored it. */
  if (rival->cell & CELL_AGREED && event->strength != STRENGTH_ATOMIC &&
      (!is_own_warp || event->lanes >> rival->lane & 1))
    return false;
  if (!is_within_block(visit, rival)) return report(visit, rival, false);
  ((Cell *)writers)[rival->lane] = rival->cell;
  return true;
}

static bool changes_nothing(const Visit *visit, const Rival *rival, const uint8_t *rows) {
  if (!rows) return false;
  const Shadow *shadow = visit->shadow;
  uint64_t offset = rival->index << shadow->grain;
  uint64_t start = offset_of(visit, rival->lane);
  /* The highest lane's value is the one that stays. */
  uint32_t last = rival->lane;
  EACH_LANE(lane, visit->access->is_warps_sum ? visit->mask : 0) {
    if (offset_of(visit, lane) == start) last = lane;
  }
  const uint8_t *value = rows + last * visit->access->size + (offset - start);
  return !memcmp(value, (const void *)(shadow->base + offset), 1u << shadow->grain);
}

static bool write_after_write(const Visit *visit, const Rival *rival, const void *rows) {
  return changes_nothing(visit, rival, rows) || report(visit, rival, true);
}

static bool write_after_read(const Visit *visit, const Rival *rival, const void *rows) {
  if (is_within_block(visit, rival)) return false;
  /* Fresh shared memory holds that value by chance. */
  bool is_harmless = changes_nothing(visit, rival, rows) &&
                     !(visit->shadow->is_shared && unwritten_lanes(visit) >> rival->lane & 1);
  return !is_harmless && report(visit, rival, true);
}

/* Cells from `below` on are left as they are. */
INLINE void fill_run(Cell *cells, uint32_t spread, Cell cell, Cell below) {
  for (uint32_t at = 0; at < (uint32_t)WARP << spread; at++) {
    cells[at] = !~below || cells[at] < below ? cell | at >> spread : cells[at];
  }
}

INLINE void fill(const Visit *visit, Cell *cells, uint32_t lanes, Cell cell, Cell below) {
  uint32_t grain = visit->shadow->grain, spread = spread_of(visit);
  if (is_a_run(visit) && lanes == ~0u) {
    cells += visit->low >> grain;
    return spread ? fill_run(cells, spread, cell, below) : fill_run(cells, 0, cell, below);
  }
  const Visit copy = *visit;
  EACH_LANE(lane, lanes) {
    Cell *own = cells + (offset_of(&copy, lane) >> grain);
    if (!~below || *own < below) *own = cell | lane;
    for (uint32_t at = 1; at < 1u << spread; at++) {
      if (!~below || own[at] < below) own[at] = cell | lane;
    }
  }
}

uint32_t check_read(const Visit *visit, Cell writers[WARP]) {
  Shadow *shadow = visit->shadow;
  uint32_t doubtful = 0;
  if (may_have_rivals(visit, shadow->writers, 0))
    doubtful = meet_rivals(visit, shadow->writers, false, read_after_write, writers);
  Cell cell = event_of(visit, false);
  if (!shadow->has_readers) shadow->has_readers = true;
  const History *past = shadow->history;
  uint32_t stale = past->recent > past->floor ? past->recent : past->floor;
  fill(visit, shadow->first_readers, visit->first_lanes, cell, stale << EVENT_SHIFT);
  fill(visit, shadow->last_readers, visit->last_lanes, cell, ~0u);
  return doubtful;
}

uint32_t check_write(const Visit *visit, const uint8_t *rows) {
  const Shadow *shadow = visit->shadow;
  if (shadow->has_readers) {
    if (may_have_rivals(visit, shadow->last_readers, 0))
      meet_rivals(visit, shadow->last_readers, false, write_after_read, rows);
    if (may_have_rivals(visit, shadow->first_readers, 0))
      meet_rivals(visit, shadow->first_readers, false, write_after_read, rows);
  }
  bool has_rivals = rows ? may_have_rivals(visit, shadow->writers, 0)
                         : may_have_rivals(visit, shadow->writers, CELL_AGREED);
  return has_rivals ? meet_rivals(visit, shadow->writers, true, write_after_write, rows) : 0;
}

/* Lanes that store to one address in one instruction. The highest has left its cell there. */
static uint32_t check_twins(const Visit *visit, const uint8_t *rows, Cell cell) {
  uint32_t size = visit->access->size, agreeing = 0;
  EACH_LANE(lane, visit->mask) {
    uint64_t index = offset_of(visit, lane) >> visit->shadow->grain;
    Cell last = visit->shadow->writers[index];
    if (last == (cell | lane) || last >> EVENT_SHIFT != cell >> EVENT_SHIFT) continue;
    if (visit->access->is_warps_sum ||
        !memcmp(rows + lane * size, rows + lane_in(last) * size, size)) {
      agreeing |= 1u << lane_in(last);
    } else if (visit->access->strength == STRENGTH_PLAIN) {
      report(visit, &(Rival){lane, index, last, event_in(visit, last)}, true);
    }
  }
  return agreeing;
}

/* One block may clear a sum and add to it in good order, before another adds to it in none. So the
   cell of a store that an atomic replaces is kept, in the place of a read's. */
static void keep_stores(const Visit *visit) {
  Shadow *shadow = visit->shadow;
  EACH_LANE(lane, visit->mask) {
    uint64_t index = offset_of(visit, lane) >> shadow->grain;
    Cell old = shadow->writers[index];
    if (old & CELL_AGREED || old >> EVENT_SHIFT < shadow->history->floor) continue;
    shadow->first_readers[index] = old;
    shadow->has_readers = true;
  }
}

void record_write(const Visit *visit, const uint8_t *rows, uint32_t agreeing) {
  Cell cell = event_of(visit, true), *writers = visit->shadow->writers;
  if (!rows && !visit->shadow->is_shared) keep_stores(visit);
  fill(visit, writers, visit->last_lanes, rows ? cell : cell | CELL_AGREED, ~0u);
  bool are_distinct = visit->is_dense || (!visit->addresses && visit->access->first_lanes == ~0u);
  if (rows && !are_distinct) agreeing |= check_twins(visit, rows, cell);
  if (agreeing) fill(visit, writers, agreeing, cell | CELL_AGREED, ~0u);
}
