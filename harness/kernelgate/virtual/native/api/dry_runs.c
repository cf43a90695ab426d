/* The state of a dry run, and the functions that replace CUDA's during one. */
#include "dry_runs.h"

#include <string.h>

#include "errors.h"
#include "nvidia.h"
#include "support.h"

typedef struct {
  bool is_on, guesses;
  /* Whether a skipped copy was to bring values to the host. */
  bool expects_values;
  int flags, arch;
  const void *captured;
} DryRun;

static __thread DryRun state;

bool is_dry_run(void) { return state.is_on; }

int kernelgate_stop_dry_run(int flags) {
  state.flags |= DRY_RUN_STOPPED | flags;
  return CUDA_ERROR_INVALID_VALUE;
}

void kernelgate_begin_dry_run(int arch, bool guesses, const void *captured) {
  state = (DryRun){.is_on = true, .guesses = guesses, .arch = arch, .captured = captured};
}

int kernelgate_end_dry_run(void) {
  state.is_on = false;
  if (state.flags & DRY_RUN_STOPPED) clear_last_runtime_error();
  return state.flags;
}

static int dry_wait(void) {
  state.flags |= DRY_RUN_WAITED;
  return state.expects_values ? kernelgate_stop_dry_run(0) : cudaSuccess;
}

/* At the first random op of a capture, torch's generator waits for the default stream. It does so
 * in the relaxed mode, which leaves the capture valid. */
int dry_wait_for(const void *stream) {
  return state.captured && stream != state.captured ? cudaSuccess : dry_wait();
}

int dry_copy_async(void *to, UNUSED const void *from, size_t size, int kind) {
  if (state.guesses && kind == cudaMemcpyDeviceToHost && size) {
    *(char *)memset(to, 0, size) = 1;
  } else if (kind != cudaMemcpyHostToDevice && kind != cudaMemcpyDeviceToDevice) {
    state.expects_values = true;
  }
  return cudaSuccess;
}

int dry_copy(void *to, const void *from, size_t size, int kind) {
  dry_copy_async(to, from, size, kind);
  return kind == cudaMemcpyDeviceToDevice ? cudaSuccess : dry_wait();
}

/* Reading torch's device code would take seconds, so each of its kernels is said to be a small one.
 * The host code chooses only a launch's shape by these answers. */
int dry_attributes(cudaFuncAttributes *out) {
  enum { THREADS = 1024, REGISTERS = 32, SHARED_BYTES = 48 << 10 };
  out->sharedSizeBytes = out->constSizeBytes = out->localSizeBytes = 0;
  out->maxThreadsPerBlock = THREADS;
  out->numRegs = REGISTERS;
  out->maxDynamicSharedSizeBytes = SHARED_BYTES;
  out->ptxVersion = out->binaryVersion = state.arch;
  return cudaSuccess;
}

/* torch loads the kernels that it has compiled earlier from a cache. */
int dry_load(void) { return kernelgate_stop_dry_run(DRY_RUN_ACCEPTED); }

int dry_occupancy(int *out) {
  *out = 1;
  return cudaSuccess;
}
