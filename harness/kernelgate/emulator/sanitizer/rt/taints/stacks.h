/* Propagates taints through the threads' stacks. The lanes' addresses are in the Scratch, and an
   address outside the stacks is skipped. */
#pragma once

#include "warp.h"

/* `has_some` and the result say whether the Scratch holds this load's taints yet. */
bool load_stack_taints(Warp *warp, const Access *access, uint32_t lanes, bool has_some);
void store_stack_taints(Warp *warp, const Access *access, uint32_t lanes);
