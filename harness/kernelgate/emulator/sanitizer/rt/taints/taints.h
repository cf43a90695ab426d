/* Moves taints between the shadow memory and the Scratch, where generated code has them. */
#pragma once

#include <string.h>

#include "shadows.h"

extern const Taints NO_TAINTS;

/* The taint of one register, in each lane. */
typedef uint8_t LaneTaints[WARP];

/* Returns whether any of the `count` taints that generated code has left in the scratch memory's
   `rows` is set. The taints of the lanes outside `mask` are stale, and are cleared. */
INLINE bool has_handed_taints(Warp *warp, uint32_t mask, uint32_t count) {
  typedef uint64_t Vector __attribute__((vector_size(sizeof(LaneTaints)), aligned(1)));
  LaneTaints *taints = (LaneTaints *)warp->scratch->rows;
  EACH_LANE(lane, ~mask) {
    for (uint32_t at = 0; at < count; at++) taints[at][lane] = 0;
  }
  Vector any = {0};
  for (uint32_t at = 0; at < count; at++) any |= *(const Vector *)taints[at];
  return any[0] | any[1] | any[2] | any[3];
}

/* Returns whether any lane, active or not, has handed a taint to a store. */
INLINE bool may_store_taints(const Warp *warp, const Access *access) {
  uint64_t words[WARP / 8], any = 0;
  for (uint32_t at = 0; access->sources && at < access->count; at++) {
    memcpy(words, warp->scratch->taints.bytes[at], sizeof words);
    any |= words[0] | words[1] | words[2] | words[3];
  }
  return any;
}

/* Taints the values that `lanes` load. A racing value is tainted whole and counts as computed, so
   that even a plain copy of it to global memory is reported. */
void taint_lanes(const WarpAccess *warp_access, uint32_t lanes, bool is_race);
/* Returns the lanes of `mask` that are about to store a tainted value. */
uint32_t tainted_lanes(const Warp *warp, const Access *access, uint32_t mask);
void store_taints(const WarpAccess *warp_access);
/* Marks bytes as uninitialised. `bytes` and `computed` have a bit for each byte of an aligned
   access at `offset`. */
void mark_uninitialised(Shadow *shadow, uint64_t offset, uint32_t bytes, uint32_t computed);
