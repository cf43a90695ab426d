/* Tracks the accesses that a GPU may still be making after an asynchronous instruction. */
#pragma once

#include "state.h"

/* Records a pending asynchronous access. Returns its event in `block`. */
uint32_t begin_asynchronous(Warp *warp, Block *block, uint32_t lanes, uint32_t number,
                            uint32_t kind, bool writes);
/* Makes the mbarrier's current phase complete the event `only`. If `only` is zero, the phase
   completes all accesses of this kind that the warp has begun. */
void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only);
/* Orders the issuing warp's accesses so far before the end of the mbarrier's current phase. */
void release_to_mbarrier(const Issuer *by, Place place);
/* Drops the events before the oldest pending one. It is called at a barrier of the whole block. */
void forget_ended(BlockState *sanitizer);
