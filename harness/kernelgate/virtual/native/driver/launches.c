/* The driver: launches and occupancy queries. */
#include <string.h>

#include "device.h"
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

/* The value of a programmatic event's attribute. That of a launch completion event starts alike. */
typedef struct {
  Event *event;
  int flags, triggerAtBlockStart;
} LaunchEventValue;

/* Records the event of each launch attribute with this `id`. */
static void record_events(const cudaLaunchConfig_t *config, int id) {
  for (unsigned at = 0; at < config->numAttrs; at++) {
    LaunchEventValue value;
    memcpy(&value, &config->attrs[at].val, sizeof value);
    if (config->attrs[at].id != id || !value.event) continue;
    CUgraphEdgeData edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER};
    if (id == cudaLaunchAttributeProgrammaticEvent) {
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      if (!value.triggerAtBlockStart) edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    }
    record_launch_event(value.event, config->stream, edge);
  }
}

/* A launch completion event fires once the kernel has begun, so it orders only the work before it.
 * In a capture, both kinds of event stand for a port of the kernel's node. */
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
  OccupancyReply reply;
  int code = query_occupancy(key, threads, shared, &reply);
  *out = reply.blocks;
  return code;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *key, int threads,
                                                         size_t shared, unsigned flags) {
  if (flags > CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE) return CUDA_ERROR_INVALID_VALUE;
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(out, key, threads, shared);
}

typedef size_t SharedForBlock(int threads);

/* Tries each number of warps from the largest down, and keeps the first block size that has the
 * most resident threads. */
int cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, const void *key,
                                              SharedForBlock *shared_for, size_t shared, int limit,
                                              unsigned flags) {
  if (!grid || !block || limit < 0 || flags > CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE)
    return CUDA_ERROR_INVALID_VALUE;
  FunctionAttributes kernel;
  int code = query_attributes(key, &kernel);
  if (code) return code;
  if (!limit || limit > kernel.max_threads_per_block) limit = kernel.max_threads_per_block;
  int warp = device_attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE), best_blocks = 0, best_threads = 0;
  for (int threads = limit; threads > 0; threads = (threads - 1) / warp * warp) {
    OccupancyReply reply;
    code = query_occupancy(key, threads, shared_for ? shared_for(threads) : shared, &reply);
    if (code) return code;
    int blocks = reply.most_blocks;
    if (blocks * threads <= best_blocks * best_threads) continue;
    best_blocks = blocks;
    best_threads = threads;
  }
  *grid = best_blocks * device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  *block = best_threads;
  return CUDA_SUCCESS;
}

int cuOccupancyMaxPotentialBlockSize(int *grid, int *block, const void *key,
                                     SharedForBlock *shared_for, size_t shared, int limit) {
  return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, key, shared_for, shared, limit, 0);
}

/* Like a real GPU's, the answer does not allow for the shared memory that the driver reserves in
 * each block. */
int cuOccupancyAvailableDynamicSMemPerBlock(size_t *out, const void *key, int blocks, int threads) {
  enum { SHARED_UNIT = 128 };
  FunctionAttributes kernel;
  OccupancyReply reply;
  int code = query_attributes(key, &kernel);
  if (!code) code = query_occupancy(key, threads, 0, &reply);
  if (code) return code;
  if (!out || blocks <= 0 || blocks > reply.blocks) return CUDA_ERROR_INVALID_VALUE;
  long room = reply.shared_on_sm / blocks / SHARED_UNIT * SHARED_UNIT - kernel.shared_size_bytes;
  *out = room < kernel.max_dynamic_shared_size_bytes ? room : kernel.max_dynamic_shared_size_bytes;
  return CUDA_SUCCESS;
}

int cuOccupancyMaxActiveClusters(int *out, const void *key, const CUlaunchConfig *given) {
  cudaLaunchConfig_t config = runtime_form(given);
  return query_active_clusters(key, &config, out);
}

int cuOccupancyMaxPotentialClusterSize(int *out, const void *key, const CUlaunchConfig *given) {
  cudaLaunchConfig_t config = runtime_form(given);
  return query_largest_cluster(key, &config, out);
}
