/* Tracks uninitialised bytes. Loading them is not a fault, but taints the result. Generated code
   propagates the taint, and storing a plain copy leaves the taint in memory. `kg_undefined` is
   called where the value is used. */
#include <string.h>

#include "bitmaps.h"
#include "global_copies.h"
#include "origins.h"
#include "taints.h"

const Taints NO_TAINTS;

void taint_lanes(const WarpAccess *warp_access, uint32_t lanes, bool is_race) {
  const Access *access = warp_access->access;
  const Shadow *shadow = warp_access->shadow;
  Taints *taints = &warp_access->warp->scratch->taints;
  uint32_t element = access->size / access->count;
  EACH_LANE(lane, lanes) {
    uint64_t offset = offset_of(warp_access, lane);
    uint32_t bad = is_race ? ~0u : ~bits_at(shadow->written, offset, access->size);
    uint32_t computed = is_race ? ~0u : 0;
    if (shadow->has_computed) computed = bad & bits_at(shadow->computed, offset, access->size);
    for (uint32_t at = 0; at < access->count; at++) {
      taints->bytes[at][lane] |= bad >> at * element & low_bits(element);
      if (computed >> at * element & low_bits(element)) taints->computed[at] |= 1u << lane;
    }
  }
}

uint32_t tainted_lanes(const Warp *warp, const Access *access, uint32_t mask) {
  const Taints *taints = &warp->scratch->taints;
  uint32_t lanes = 0, count = may_store_taints(warp, access) ? access->count : 0;
  for (uint32_t at = 0; at < count; at++) {
    EACH_LANE(lane, mask) lanes |= (uint32_t)(taints->bytes[at][lane] != 0) << lane;
  }
  return lanes;
}

void mark_uninitialised(Shadow *shadow, uint64_t offset, uint32_t bytes, uint32_t computed) {
  if (computed && !shadow->has_computed) {
    memset(shadow->computed, 0, shadow->region.size / 8 + 1);
    shadow->has_computed = true;
  }
  for (uint64_t at = offset / 8; bytes; at++, bytes >>= 8, computed >>= 8) {
    uint8_t own = bytes << offset % 8;
    __atomic_fetch_and(shadow->written + at, ~own, __ATOMIC_RELAXED);
    if (shadow->has_computed)
      shadow->computed[at] = (shadow->computed[at] & ~own) | computed << offset % 8;
  }
}

/* Stores the taints of `lanes`. Shared memory keeps any taint. `global_copies.c` decides which ones
   global memory keeps, and which are faults. */
static __attribute__((noinline)) void store_tainted(const WarpAccess *warp_access, uint32_t lanes) {
  const Access *access = warp_access->access;
  const Taints *taints = &warp_access->warp->scratch->taints;
  Shadow *shadow = warp_access->shadow;
  uint32_t element = access->size / access->count, results = 0, wholly_uninitialised = 0;
  uint32_t bytes[WARP] = {0}, computed[WARP] = {0};
  EACH_LANE(lane, lanes) {
    for (uint32_t at = 0; at < access->count; at++) {
      uint32_t own = (taints->bytes[at][lane] & low_bits(element)) << at * element;
      bytes[lane] |= own;
      if (taints->computed[at] >> lane & 1) computed[lane] |= own;
    }
    if (computed[lane] && !shadow->is_shared) results |= 1u << lane;
    if (bytes[lane] == low_bits(access->size)) wholly_uninitialised |= 1u << lane;
    if (!bytes[lane]) lanes &= ~(1u << lane);
  }
  bool is_atomic = access->strength == STRENGTH_ATOMIC || access->strength == STRENGTH_SIGNAL;
  bool marks_results =
      results && begin_uninitialised_result(warp_access->warp, shadow, results, access->number,
                                            access->sources, is_atomic);
  lanes &= ~results;
  if (!shadow->is_shared) note_updates(warp_access, lanes & wholly_uninitialised);
  if (lanes && !shadow->is_shared &&
      !begin_uninitialised_copy(warp_access->warp, shadow, lanes, access->number, access->sources))
    lanes = 0;
  if (shadow->written) set_bits(warp_access, shadow->written, !shadow->is_shared);
  EACH_LANE(lane, marks_results ? lanes | results : lanes) {
    mark_uninitialised(shadow, offset_of(warp_access, lane), bytes[lane],
                       shadow->is_shared ? computed[lane] : 0);
  }
}

void store_taints(const WarpAccess *warp_access) {
  const Shadow *shadow = warp_access->shadow;
  uint32_t lanes = tainted_lanes(warp_access->warp, warp_access->access, warp_access->mask);
  if (lanes) return store_tainted(warp_access, lanes);
  if (shadow->written) set_bits(warp_access, shadow->written, !shadow->is_shared);
}
