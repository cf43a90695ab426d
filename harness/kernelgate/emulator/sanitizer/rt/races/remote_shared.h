/* Checks that a block outlasts all accesses that the other blocks of its cluster make to its
   shared memory. */
#pragma once

#include "shadows.h"

void note_remote_access(Warp *warp, const Shadow *shared, const Event *event);
