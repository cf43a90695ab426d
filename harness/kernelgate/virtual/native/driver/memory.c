/* The driver: allocating and freeing. */
#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "device.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "pools.h"
#include "protection.h"
#include "values.h"

static int allocate_now(void **out, size_t size, size_t counted, int type) {
  int code = size ? check_unsafe_call() : CUDA_SUCCESS;
  return code ? code : allocate(out, size, counted, type);
}

int cuMemAlloc_v2(void **out, size_t size) {
  if (!size && !is_runtime_call()) return CUDA_ERROR_INVALID_VALUE;
  return allocate_now(out, size, size, cudaMemoryTypeDevice);
}

int cuMemAllocManaged(void **out, size_t size, unsigned flags) {
  if (size && flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)
    return CUDA_ERROR_INVALID_VALUE;
  return allocate_now(out, size, UNCOUNTED, cudaMemoryTypeManaged);
}

int cuMemAllocHost_v2(void **out, size_t size) {
  return allocate_now(out, size, UNCOUNTED, cudaMemoryTypeHost);
}

int cuMemHostAlloc(void **out, size_t size, unsigned flags) {
  bool is_invalid = flags >= 2 * CU_MEMHOSTALLOC_WRITECOMBINED && (size || !is_runtime_call());
  return is_invalid ? CUDA_ERROR_INVALID_VALUE : cuMemAllocHost_v2(out, size);
}

int allocate_pitched(void **out, size_t *pitch, size_t width, size_t rows) {
  if (!out || !pitch) return CUDA_ERROR_INVALID_VALUE;
  size_t alignment = device_attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT), size;
  *pitch = rows ? (width + alignment - 1) / alignment * alignment : 0;
  if (__builtin_mul_overflow(*pitch, rows, &size) || (rows && *pitch < width)) size = SIZE_MAX;
  return cuMemAlloc_v2(out, size);
}

int cuMemAllocPitch_v2(void **out, size_t *pitch, size_t width, size_t rows, unsigned element) {
  bool is_valid = width && rows && (element == 4 || element == 8 || element == 16);
  return is_valid ? allocate_pitched(out, pitch, width, rows) : CUDA_ERROR_INVALID_VALUE;
}

int cuMemAllocFromPoolAsync(void **out, size_t size, MemoryPool *pool, void *stream) {
  int code = check_stream(stream);
  if (!code && (!out || !is_usable(pool))) code = CUDA_ERROR_INVALID_VALUE;
  if (code) return code;
  *out = NULL;
  if (!size) return current_fault();
  if (!capture_of(stream)) {
    code = check_unsafe_call();
    if (!code) code = allocate_from(pool, out, size);
    note_stream_ordered(*out, stream, "its allocation");
    return code;
  }
  Work work;
  CUmemAccessDesc rights[MAX_DEVICES];
  CUDA_MEM_ALLOC_NODE_PARAMS request = {pool->properties, rights, .bytesize = size};
  for (int device = 0; device < MAX_DEVICES; device++) {
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    if (pool->access[device] && !belongs_to(pool, location, pool->properties.allocType))
      rights[request.accessDescCount++] = (CUmemAccessDesc){location, pool->access[device]};
  }
  code = allocation_work(&work, &request, true);
  if (!code) capture_work(stream, work);
  *out = request.dptr;
  return code;
}

int cuMemAllocAsync(void **out, size_t size, void *stream) {
  CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device_of_stream(stream)};
  if (!is_visible(location.id)) return CUDA_ERROR_NO_DEVICE;
  MemoryPool *pool = current_pool(location, cudaMemAllocationTypePinned);
  return cuMemAllocFromPoolAsync(out, size, pool, stream);
}

static int free_now(void *start, bool of_host, bool waits) {
  int code = check_unsafe_call();
  if (code || !start) return code;
  if (waits) host_waits_for_all();
  Allocation allocation = allocation_at(start);
  GraphMemory *memory = allocation.ours ? NULL : graph_memory_at(start);
  if (memory && !of_host) return free_graph_memory(memory, start);
  bool fits = allocation.ours && !allocation.is_reserved &&
              (allocation.source ? !of_host : (allocation.type == cudaMemoryTypeHost) == of_host);
  code = fits ? release_allocation(start) : CUDA_ERROR_INVALID_VALUE;
  if (waits) shrink_pools();
  return code;
}

int cuMemFree_v2(void *start) { return free_now(start, false, true); }
int cuMemFreeHost(void *start) { return free_now(start, true, true); }

int cuMemFreeAsync(void *start, void *stream) {
  int code = check_stream(stream);
  if (code) return code;
  if (!capture_of(stream)) {
    note_stream_ordered(start, stream, "a free");
    return free_now(start, false, false);
  }
  if (!start) return CUDA_SUCCESS;
  Work work;
  code = free_work(&work, start, capture_of(stream)->graph, true);
  if (!code) capture_work(stream, work);
  return code;
}

int cuMemHostRegister_v2(void *start, size_t size, unsigned flags) {
  bool is_known = flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY;
  if (!start || !size || !is_known || allocation_at(start).ours) return CUDA_ERROR_INVALID_VALUE;
  if (overlaps_an_allocation(region_at(start, size)))
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  adopt_memory(start, size, cudaMemoryTypeHost);
  /* The pages of read-only memory may be ones that cannot be made writable. */
  if (!(flags & CU_MEMHOSTREGISTER_READ_ONLY)) add_pinned_memory(region_at(start, size), false);
  return CUDA_SUCCESS;
}

int cuMemHostUnregister(void *start) {
  Allocation allocation = allocation_at(start);
  bool registered = allocation.type == cudaMemoryTypeHost && !allocation.ours;
  if (!start || allocation.ours) return CUDA_ERROR_INVALID_VALUE;
  if (!registered) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  host_waits_for_all();
  return release_allocation(start);
}

int cuMemHostGetDevicePointer_v2(void **out, void *host, unsigned flags) {
  if (!flags) ensure_runtime_context();
  int type = allocation_at(host).type;
  bool is_hosts =
      type == cudaMemoryTypeUnregistered ? device_reads_any_memory() : type != cudaMemoryTypeDevice;
  if (flags || !is_hosts) return CUDA_ERROR_INVALID_VALUE;
  *out = host;
  return CUDA_SUCCESS;
}

int cuMemGetInfo_v2(size_t *left, size_t *total) {
  *total = total_memory();
  *left = *total - kernelgate_used_memory(number_of(current_device()));
  return CUDA_SUCCESS;
}
