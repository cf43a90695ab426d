/* The driver: allocating and freeing. */
#include "allocations.h"
#include "captures.h"
#include "device.h"
#include "driver.h"
#include "nvidia.h"

static int allocate_now(void **out, size_t size, size_t counted, int type) {
  int code = size ? check_unsafe_call() : CUDA_SUCCESS;
  return code ? code : allocate(out, size, counted, type);
}

int cuMemAlloc_v2(void **out, size_t size) {
  return allocate_now(out, size, size, cudaMemoryTypeDevice);
}

int cuMemAllocManaged(void **out, size_t size) {
  return allocate_now(out, size, UNCOUNTED, cudaMemoryTypeManaged);
}

int cuMemHostAlloc(void **out, size_t size) {
  return allocate_now(out, size, UNCOUNTED, cudaMemoryTypeHost);
}

int cuMemAllocAsync(void **out, size_t size, void *stream) {
  int code = check_stream(stream);
  if (code) return code;
  if (!capture_of(stream)) return cuMemAlloc_v2(out, size);
  code = allocate(out, size, size, cudaMemoryTypeDevice);
  if (!code) give_to_graph(*out);
  return code;
}

static int free_now(void *start, bool of_host, bool waits) {
  int code = check_unsafe_call();
  if (code || !start) return code;
  if (waits) host_waits_for_all();
  Allocation allocation = allocation_at(start);
  bool fits = allocation.ours && !allocation.is_reserved &&
              (allocation.type == cudaMemoryTypeHost) == of_host;
  return fits ? release_allocation(start) : CUDA_ERROR_INVALID_VALUE;
}

int cuMemFree_v2(void *start) { return free_now(start, false, true); }
int cuMemFreeHost(void *start) { return free_now(start, true, true); }

/* A free during a capture releases nothing, since the graph goes on using the memory. */
int cuMemFreeAsync(void *start, void *stream) {
  int code = check_stream(stream);
  if (code) return code;
  if (!capture_of(stream)) return free_now(start, false, false);
  return !start || allocation_at(start).of_a_graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuMemHostRegister_v2(void *start, size_t size) {
  if (allocation_at(start).type != cudaMemoryTypeUnregistered)
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  adopt_memory(start, size, cudaMemoryTypeHost);
  return CUDA_SUCCESS;
}

int cuMemHostUnregister(void *start) {
  Allocation allocation = allocation_at(start);
  bool registered = allocation.type == cudaMemoryTypeHost && !allocation.ours;
  if (!registered) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  host_waits_for_all();
  return release_allocation(start);
}

int cuMemHostGetDevicePointer_v2(void **out, void *host) {
  bool known = allocation_at(host).type != cudaMemoryTypeUnregistered;
  if (!known && !device_reads_any_memory()) return CUDA_ERROR_INVALID_VALUE;
  *out = host;
  return CUDA_SUCCESS;
}

int cuMemGetInfo_v2(size_t *left, size_t *total) {
  *total = total_memory();
  *left = *total - kernelgate_used_memory(number_of(current_device()));
  return CUDA_SUCCESS;
}
