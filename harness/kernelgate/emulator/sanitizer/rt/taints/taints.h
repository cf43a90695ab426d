/* Moves taints between the shadow memory and the Scratch, where generated code has them. */
#pragma once

#include "shadows.h"

extern const Taints NO_TAINTS;

/* Taints the values that `lanes` load. A racing value is tainted whole and counts as computed, so
   that even a plain copy of it to global memory is reported. */
void taint_lanes(const WarpAccess *warp_access, uint32_t lanes, bool is_race);
/* Returns the lanes of `mask` that are about to store a tainted value. */
uint32_t tainted_lanes(const Warp *warp, const Access *access, uint32_t mask);
void store_taints(const WarpAccess *warp_access);
/* Marks bytes as uninitialised. `bytes` and `computed` have a bit for each byte of an aligned
   access at `offset`. */
void mark_uninitialised(Shadow *shadow, uint64_t offset, uint32_t bytes, uint32_t computed);
