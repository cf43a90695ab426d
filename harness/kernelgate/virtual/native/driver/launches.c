/* The driver: launches, and how many of their blocks fit at once. */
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

int cuLaunchKernelEx(const CUlaunchConfig *given, const void *key, void **arguments, void **extra) {
  cudaLaunchConfig_t config = runtime_form(given);
  return launch(key, &config, (Arguments){arguments, extra}, THROUGH_DRIVER);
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
