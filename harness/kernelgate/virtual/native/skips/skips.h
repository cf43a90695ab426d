/* Leaves out the launches whose values nobody needs. The device server has judged their limits. */
#pragma once

#include "running.h"

/* skips/repeats.c: a timing loop, which repeats one launch on the same bytes. */

/* Returns whether the launch is known to change nothing, and has been put on record as if it had
 * run. Otherwise the launch must be run, and `note_run` must follow. */
bool skip_repeat(LaunchContext *launch_context);
/* `is_clean` says that the launch has run to its end with no finding. Its footprints must still be
 * in the context. */
void note_run(const LaunchContext *launch_context, const GridResult *result, bool is_clean);

/* skips/captured_products.c: a matrix product that a capture repeats on other tensors. */

/* Returns whether zeros now stand for the launch's results, until its capture ends. */
bool skip_captured_product(const Launch *launch, Capture *capture);
/* Takes note of a launch that has run to its end during a capture. */
void note_captured_run(const LaunchContext *launch_context);

/* skips/uncomputed_products.c: a matrix product that is repeated on uncomputed values. */

/* Returns whether an argument of the launch points into a storage with uncomputed values. */
bool points_to_uncomputed(const Launch *launch);
/* Returns whether the launch need not run, in which case its results are marked as uncomputed. */
bool skip_uncomputed_product(const Launch *launch);
/* Takes note of a launch that has run to its end on uncomputed values. */
void note_uncomputed_run(const LaunchContext *launch_context, const GridResult *result);
