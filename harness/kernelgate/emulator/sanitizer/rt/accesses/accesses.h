/* The checks of a load or a store with any addresses. `runs.c` and `deferred_reads.c` take the
   commonest accesses first, and leave the same shadow memory as these functions would. */
#pragma once

#include "state.h"

/* Checks a load, and returns the taints of its result. */
const Taints *check_load(ACCESS);
/* Does the same, and more quickly if the load is a run. */
const Taints *sanitize_load(ACCESS);
/* Checks and performs a store. */
void check_store(ACCESS, const uint8_t *rows);

INLINE SiteCache *site_cache_of(const Warp *warp, const Access *access) {
  return &warp->site_caches[access->slot];
}

/* Fills in where an access lies whose Access has offsets, from its mask and lane 0's offset. */
INLINE void place_regularly(WarpAccess *warp_access, uint64_t start) {
  const Access *access = warp_access->access;
  uint32_t mask = warp_access->mask;
  warp_access->addresses = NULL;
  warp_access->start = start;
  warp_access->low = start + access->low;
  warp_access->high = warp_access->low + access->span;
  warp_access->is_dense = access->contiguous && !~mask;
  warp_access->first_lanes = ~mask ? mask : access->first_lanes;
  warp_access->last_lanes = ~mask ? mask : access->last_lanes;
}

INLINE bool has_no_events(const BlockState *block) {
  return block->next_event == block->history.oldest;
}

INLINE void note_store(Warp *warp, const Access *access, uint32_t mask) {
  state_of(warp)->last_store = access;
  state_of(warp)->last_lanes = mask;
}
