/* Trials: launches that run with every check, and whose writes are then undone.
 *
 * An autotuner tries each configuration of a kernel in one. Trials belong to the thread that began
 * them, and may be nested. Python calls the functions whose names start with `kernelgate_`. */
#pragma once

#include "running.h"

/* exec/trials.c */

void kernelgate_begin_trial(void);
/* Gives each storage that the trial has saved its old bytes back, and their unwritten state. */
void kernelgate_end_trial(void);

/* A kernel's writes are saved without this. It is for a storage that host code may write. */
void kernelgate_save_for_trial(uint64_t address);
bool kernelgate_trial_has_saved(uint64_t address);

/* The number of blocks along each axis of the trial's last launch. Returns whether all its
 * launches ran to their end. */
bool kernelgate_trial_ran(uint32_t grid[3]);

/* An atomic, and any write under fewer checks than all, shows only as a change. */
enum { TRIAL_CHANGED = 1, TRIAL_STORED = 2 };

/* For each of `count` elements of a saved storage, what the trial did to it. `flags` starts as
 * zeros, and stays so for an element whose value is unwritten. */
void kernelgate_trial_writes(uint64_t start, size_t count, size_t width, uint8_t *flags);

/* As run_launch, as part of this thread's trial if it has one. */
LaunchStatus run_or_try_launch(Launch *launch, Graph *capture);
