/* Summaries, each of which stands for 32 cells of global memory in all three arrays.

   While only whole warps have accessed those bytes, with lane i at cell i, the summary holds their
   events and the cells are left untouched. That saves most of the shadow memory and its traffic.
   Any other access first expands the summary into the cells, for the rest of the launch. */
#pragma once

#include "shadows.h"

/* Returns the `writer` of a summary that has been expanded. No warp's own cell has the flag. */
INLINE Cell expanded_mark(const History *history) {
  return history->oldest << EVENT_SHIFT | CELL_AGREED;
}

void expand_summary(const Shadow *shadow, uint64_t number);

/* Makes the cells of the bytes in [low, high) valid. */
INLINE void expand_range(const Shadow *shadow, uint64_t low, uint64_t high) {
  Cell mark = expanded_mark(shadow->history);
  for (uint64_t at = (low >> shadow->grain) / WARP; at * WARP << shadow->grain < high; at++) {
    if (__atomic_load_n(&shadow->summaries[at].writer, __ATOMIC_ACQUIRE) != mark)
      expand_summary(shadow, at);
  }
}

/* Makes the cells of an access valid. Those of shared memory always are. */
void expand_lanes(const WarpAccess *warp_access);
