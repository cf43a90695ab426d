/* The runtime: the calls about memory that differ from the driver's, but for copies and fills. */
#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "device.h"
#include "driver.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "support.h"

int rtMallocPitch(void **out, size_t *pitch, size_t width, size_t height) {
  return allocate_pitched(out, pitch, width, height);
}

int rtMalloc3D(cudaPitchedPtr *out, cudaExtent extent) {
  size_t rows;
  if (!out) return cudaErrorInvalidValue;
  if (__builtin_mul_overflow(extent.height, extent.depth, &rows)) rows = SIZE_MAX;
  *out = (cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
  return allocate_pitched((void **)&out->ptr, &out->pitch, extent.width, rows);
}

int rtPointerGetAttributes(cudaPointerAttributes *out, const void *address) {
  Allocation allocation = mapped_allocation_at(address);
  bool known = allocation.type != cudaMemoryTypeUnregistered;
  out->type = allocation.type;
  out->device = known ? allocation.device : cudaInvalidDeviceId;
  out->devicePointer = known && current_context() && is_reachable(address) ? address : NULL;
  out->hostPointer = allocation.type == cudaMemoryTypeDevice ? NULL : address;
  return cudaSuccess;
}

/* Only memory that can migrate takes a prefetch or advice, neither of which changes a value. */
static int check_migrates(const void *start, size_t size) {
  int type = allocation_at(start).type;
  bool is_pageable =
      type != cudaMemoryTypeDevice && device_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
  bool migrates = type == cudaMemoryTypeManaged || is_pageable;
  return start && size && migrates ? cudaSuccess : cudaErrorInvalidValue;
}

int rtMemAdvise(const void *start, size_t size, int advice) {
  bool is_known =
      advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY;
  return is_known ? check_migrates(start, size) : cudaErrorInvalidValue;
}

/* From CUDA 13 on, cudaMemPrefetchAsync takes a location and flags in place of the device. */
int rtMemPrefetchAsync_v2(void *start, size_t size, UNUSED Word location, unsigned flags,
                          void *stream) {
  return check_not_captured(stream) ?: flags ? cudaErrorInvalidValue : check_migrates(start, size);
}

int rtMemPrefetchAsync(void *start, size_t size, Word location, Word fourth, void *fifth) {
  if (runtime_version() < CUDA_13_0)
    return rtMemPrefetchAsync_v2(start, size, location, 0, (void *)fourth);
  return rtMemPrefetchAsync_v2(start, size, location, fourth, fifth);
}
