/* Dry runs, in which a thread executes the host code of one of aten's CUDA kernels and the device
 * does no work. `guest/pytorch/dry_runs.py` says what they are for.
 *
 * `[in_dry_run]` in exports.toml names the function that replaces each call. Any other call runs as
 * usual. A dry run stops where its host code needs something that only real work gives. The call at
 * that place fails, and Python discards the exception that torch makes of the failure. */
#pragma once

#include <stdbool.h>

/* What a dry run has done. `guest/pytorch/dry_runs.py` has the same values. With DRY_RUN_ACCEPTED,
 * it has stopped only where the host code compiles the kernel that it has chosen. */
enum { DRY_RUN_STOPPED = 1, DRY_RUN_WAITED = 2, DRY_RUN_ACCEPTED = 4 };

bool is_dry_run(void);
/* Marks the dry run as stopped and with `flags`. Returns a number that is an error in each of
 * NVIDIA's APIs. */
int kernelgate_stop_dry_run(int flags);

/* `arch` is that of the device code which torch would run, such as 120 on an SM121. With
 * `guesses`, whatever the host reads from the device is the number one, and the run goes on.
 * `captured` is the op's stream if that is being captured, and otherwise NULL. */
void kernelgate_begin_dry_run(int arch, bool guesses, const void *captured);
/* Returns the dry run's DRY_RUN_* flags. */
int kernelgate_end_dry_run(void);
