/* Keeps a dry run out of NVIDIA's libraries that the virtual GPU does not model.
 *
 * Such a library fails to start at its first call, and remembers that. A project that used it after
 * a dry run had would get that failure with no finding that explains it.
 *
 * A dry run stops where it asks for a handle. torch needs so few of cuFFT's functions that a dry
 * run passes them instead, with a plan that the real library never sees. */
#include <stdint.h>

#include "compilers.h"
#include "dry_runs.h"
#include "nvidia.h"

static int pass_on(const Original *original, ARGUMENTS) {
  int (*function)(ARGUMENTS) = original->function;
  return function(SAME_ARGUMENTS);
}

int stop_if_dry(const Original *original, ARGUMENTS) {
  return is_dry_run() ? kernelgate_stop_dry_run(0) : pass_on(original, SAME_ARGUMENTS);
}

/* Among the dense ops, only those that use MAGMA ask for a handle of cuSPARSE, and MAGMA waits. */
int create_sparse_handle(const Original *original, ARGUMENTS) {
  return is_dry_run() ? kernelgate_stop_dry_run(DRY_RUN_WAITED) : pass_on(original, SAME_ARGUMENTS);
}

int skip_if_dry(const Original *original, ARGUMENTS) {
  return is_dry_run() ? CUDA_SUCCESS : pass_on(original, SAME_ARGUMENTS);
}

/* No plan of the real library has this handle. */
enum { DRY_PLAN = INT32_MAX };

int create_plan(const Original *original, ARGUMENTS) {
  if (is_dry_run()) *(int *)a = DRY_PLAN;
  return skip_if_dry(original, SAME_ARGUMENTS);
}

int make_plan(const Original *original, ARGUMENTS) {
  size_t *workspace_size = (size_t *)m;
  if (is_dry_run()) *workspace_size = 0;
  return skip_if_dry(original, SAME_ARGUMENTS);
}

int destroy_plan(const Original *original, ARGUMENTS) {
  return (int)a == DRY_PLAN ? CUDA_SUCCESS : pass_on(original, SAME_ARGUMENTS);
}
