/* Expands the summaries of `summaries.h`. */
#include "summaries.h"

#include <sched.h>

/* An access that spans more summaries than this expands only those of its lanes. */
enum { WIDEST_RANGE = 4 };

static void spread(Cell *cells, Cell cell, Cell oldest) {
  for (uint32_t lane = 0; cell >= oldest && lane < WARP; lane++) cells[lane] = cell | lane;
}

/* One worker fills the cells, and any other waits for it, so that no later cell is overwritten. */
void expand_summary(const Shadow *shadow, uint64_t number) {
  Summary *summary = &shadow->summaries[number];
  Cell mark = expanded_mark(shadow->history), under_way = mark + 1, oldest = mark - CELL_AGREED;
  Cell writer = __atomic_load_n(&summary->writer, __ATOMIC_ACQUIRE);
  if (writer < oldest && summary->last_reader < oldest) {
    __atomic_store_n(&summary->writer, mark, __ATOMIC_RELEASE);
    return;
  }
  while (writer != mark) {
    if (writer == under_way) {
      sched_yield();
      writer = __atomic_load_n(&summary->writer, __ATOMIC_ACQUIRE);
    } else if (__atomic_compare_exchange_n(&summary->writer, &writer, under_way, false,
                                           __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
      spread(shadow->writers + number * WARP, writer, oldest);
      spread(shadow->first_readers + number * WARP, summary->first_reader, oldest);
      spread(shadow->last_readers + number * WARP, summary->last_reader, oldest);
      __atomic_store_n(&summary->writer, mark, __ATOMIC_RELEASE);
      return;
    }
  }
}

void expand_lanes(const WarpAccess *warp_access) {
  const WarpAccess copy = *warp_access;
  if (copy.shadow->is_shared) return;
  if ((copy.high - copy.low) >> copy.shadow->grain <= WIDEST_RANGE * WARP)
    return expand_range(copy.shadow, copy.low, copy.high);
  EACH_LANE(lane, copy.first_lanes) {
    uint64_t offset = offset_of(&copy, lane);
    expand_range(copy.shadow, offset, offset + 1);
  }
}
