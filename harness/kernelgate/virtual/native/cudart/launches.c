/* The runtime: launches and occupancy queries. */
#include "driver.h"
#include "errors.h"
#include "kernels.h"
#include "real_runtime.h"
#include "support.h"

static cudaLaunchConfig_t config_of(dim3 grid, dim3 block, size_t shared, void *stream) {
  return (cudaLaunchConfig_t){
      .gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared, .stream = stream};
}

int rtLaunchKernelExC(const cudaLaunchConfig_t *config, const void *key, void **arguments) {
  int major = runtime_version() / VERSION_PER_MAJOR;
  return launch_with_events(key, config, (Arguments){.each = arguments}, major);
}

int rtLaunchKernel(const void *key, dim3 grid, dim3 block, void **arguments, size_t shared,
                   void *stream) {
  cudaLaunchConfig_t config = config_of(grid, block, shared, stream);
  return rtLaunchKernelExC(&config, key, arguments);
}

int rtLaunchCooperativeKernel(const void *key, dim3 grid, dim3 block, void **arguments,
                              size_t shared, void *stream) {
  cudaLaunchConfig_t config = as_cooperative(config_of(grid, block, shared, stream));
  return rtLaunchKernelExC(&config, key, arguments);
}

/* Launch configurations form a stack: `<<<>>>` pushes its configuration before it evaluates the
 * kernel's arguments, which may launch kernels too. */
enum { DEEPEST_NESTING = 16 };
static __thread cudaLaunchConfig_t pushed[DEEPEST_NESTING];
static __thread unsigned depth;

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  pushed[depth++ % DEEPEST_NESTING] = config_of(grid, block, shared, stream);
  return cudaSuccess;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  if (!depth) return runtime_result(cudaErrorMissingConfiguration);
  const cudaLaunchConfig_t *config = &pushed[--depth % DEEPEST_NESTING];
  *grid = config->gridDim;
  *block = config->blockDim;
  *shared = config->dynamicSmemBytes;
  *stream = config->stream;
  return cudaSuccess;
}

/* The body of a kernel that --fast has left out. `builder/wrapper/fast.py` writes the call. */
void kernelgate_left_out(void) {
  if (depth) depth--;
  report_unregistered();
}

int rtOccupancyMaxActiveClusters(int *out, const void *key, const cudaLaunchConfig_t *config) {
  return query_active_clusters(key, config, out);
}

int rtOccupancyMaxPotentialClusterSize(int *out, const void *key,
                                       const cudaLaunchConfig_t *config) {
  return query_largest_cluster(key, config, out);
}
