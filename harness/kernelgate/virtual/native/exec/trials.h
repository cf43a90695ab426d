/* Trials: launches that run with every check, and whose writes are then undone.
 *
 * An autotuner tries each configuration of a kernel in a trial. Trials belong to the thread that
 * began them, and may be nested. Python calls the functions whose names start with
 * `kernelgate_`. */
#pragma once

#include "running.h"

/* exec/trials.c */

void kernelgate_begin_trial(void);
/* Ends the trial, and restores each storage that it saved, with its bitmap of written bytes. */
void kernelgate_end_trial(void);

/* Saves the storage at `address`, which host code may write during the trial. A storage that a
 * kernel writes is saved without this call. */
void kernelgate_save_for_trial(uint64_t address);
bool kernelgate_trial_has_saved(uint64_t address);

/* Fills `grid` with the grid size of the trial's last launch. Returns whether all the trial's
 * launches ran to their end. */
bool kernelgate_trial_ran(uint32_t grid[3]);

/* What a trial did to an element. An atomic, or any write by a kernel that is compiled with only
 * some of the checks, shows only as TRIAL_CHANGED. */
enum { TRIAL_CHANGED = 1, TRIAL_STORED = 2 };

/* Sets `flags` to what the trial did to each of `count` elements of a saved storage. The flags
 * start as zeros, and stay zero for an element whose value is uninitialised. */
void kernelgate_trial_writes(uint64_t start, size_t count, size_t width, uint8_t *flags);

/* Calls run_launch, as part of this thread's trial if there is one. */
LaunchStatus run_or_try_launch(Launch *launch, Capture *capture);
