/* Race detection for a warp's accesses. `rows` has the values of a store, and is NULL for an
 * atomic. */
#pragma once

#include "shadows.h"

/* Checks and records a read. Returns the lanes whose values are a race only if they are used, and
   puts the conflicting write of each such lane in `writers`. */
uint32_t check_read(const WarpAccess *warp_access, Cell writers[WARP]);
/* Records a read that is known to race with no earlier write. */
void record_read(const WarpAccess *warp_access);
/* Checks a read of a flag in shared memory. It may come before any write but the flag's first. */
void check_shared_flag(const WarpAccess *warp_access);
/* Checks a write. Returns the lanes that store the value that another thread has stored there. */
uint32_t check_write(const WarpAccess *warp_access, const uint8_t *rows);
void record_write(const WarpAccess *warp_access, const uint8_t *rows, uint32_t agreeing);

/* Writes the description of a race into `fault`. `what` names the memory that both sides access. */
void describe_race(Fault *fault, const char *what, bool writes, const Event *other);
/* Adds to that description which wait is missing, if the access in `cell` is still under way. */
void name_missing_wait(Fault *fault, const Shadow *shadow, Cell cell);
