/* Tracks copies of uninitialised bytes to global memory. */
#pragma once

#include "shadows.h"

/* Prepares for a copy of uninitialised bytes to global memory. Returns whether the bytes can be
   marked as uninitialised there. */
bool begin_uninitialised_copy(Warp *warp, Shadow *to, uint32_t lanes, uint32_t number,
                              uint64_t sources);
/* Notes in-place updates. Call it before `lanes` store wholly uninitialised values to global
   memory. */
void note_updates(const WarpAccess *warp_access, uint32_t lanes);
/* Reports the copies that are faults by themselves, when the launch ends. */
void check_overwritten(Run *run);
