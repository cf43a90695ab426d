/* The driver: launches and occupancy queries. */
#include <string.h>

#include "driver.h"
#include "kernels.h"

_Static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute) &&
                   offsetof(CUlaunchAttribute, value) == offsetof(cudaLaunchAttribute, val),
               "The driver's launch attributes are read as the runtime's.");

static cudaLaunchConfig_t runtime_form(const CUlaunchConfig *config) {
  return (cudaLaunchConfig_t){
      .gridDim = {config->gridDimX, config->gridDimY, config->gridDimZ},
      .blockDim = {config->blockDimX, config->blockDimY, config->blockDimZ},
      .dynamicSmemBytes = config->sharedMemBytes,
      .stream = config->hStream,
      .attrs = (const cudaLaunchAttribute *)config->attrs,
      .numAttrs = config->numAttrs,
  };
}

/* Records the event of each launch attribute with this `id`. The values of both kinds of event
 * attribute start with the event. */
static void record_events(const cudaLaunchConfig_t *config, int id) {
  for (unsigned at = 0; at < config->numAttrs; at++) {
    Event *event;
    memcpy(&event, &config->attrs[at].val, sizeof event);
    if (config->attrs[at].id == id && event) cuEventRecord(event, config->stream);
  }
}

/* A launch completion event fires once the kernel has begun, so it orders only the work before it.
 * In a capture it stands for the kernel's node. A programmatic event counts as the kernel's end,
 * which the dependent kernel waits for with cudaGridDependencySynchronize. */
int launch_with_events(const void *key, const cudaLaunchConfig_t *config, Arguments arguments,
                       int runtime) {
  bool is_captured = capture_of(config->stream);
  if (!is_captured) record_events(config, cudaLaunchAttributeLaunchCompletionEvent);
  int code = launch(key, config, arguments, runtime);
  if (code) return code;
  if (is_captured) record_events(config, cudaLaunchAttributeLaunchCompletionEvent);
  record_events(config, cudaLaunchAttributeProgrammaticEvent);
  return CUDA_SUCCESS;
}

int cuLaunchKernelEx(const CUlaunchConfig *given, const void *key, void **arguments, void **extra) {
  cudaLaunchConfig_t config = runtime_form(given);
  return launch_with_events(key, &config, (Arguments){arguments, extra}, THROUGH_DRIVER);
}

int cuLaunchKernel(const void *key, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   void *stream, void **arguments, void **extra) {
  cudaLaunchConfig_t config = {
      .gridDim = {grid_x, grid_y, grid_z},
      .blockDim = {block_x, block_y, block_z},
      .dynamicSmemBytes = shared,
      .stream = stream,
  };
  return launch(key, &config, (Arguments){arguments, extra}, THROUGH_DRIVER);
}

int cuLaunchCooperativeKernel(const void *key, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                              unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                              void *stream, void **arguments) {
  cudaLaunchConfig_t config = as_cooperative((cudaLaunchConfig_t){
      .gridDim = {grid_x, grid_y, grid_z},
      .blockDim = {block_x, block_y, block_z},
      .dynamicSmemBytes = shared,
      .stream = stream,
  });
  return launch(key, &config, (Arguments){.each = arguments}, THROUGH_DRIVER);
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out, const void *key, int threads,
                                                size_t shared) {
  return query_occupancy(key, threads, shared, out);
}

int cuOccupancyMaxActiveClusters(int *out, const void *key, const CUlaunchConfig *given) {
  cudaLaunchConfig_t config = runtime_form(given);
  return query_active_clusters(key, &config, out);
}

int cuOccupancyMaxPotentialClusterSize(int *out, const void *key, const CUlaunchConfig *given) {
  cudaLaunchConfig_t config = runtime_form(given);
  return query_largest_cluster(key, &config, out);
}
