/* The runtime: the calls about memory that differ from the driver's, but for copies and fills. */
#include "allocations.h"
#include "calls.h"
#include "captures.h"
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
  int type = allocation_at(address).type;
  bool known = type != cudaMemoryTypeUnregistered;
  out->type = type;
  out->device = known ? allocation_at(address).device : cudaInvalidDeviceId;
  out->devicePointer = known ? address : NULL;
  out->hostPointer = type == cudaMemoryTypeDevice ? NULL : address;
  return cudaSuccess;
}

/* From CUDA 13 on, cudaMemPrefetchAsync takes a location and flags in place of the device. */
int rtMemPrefetchAsync_v2(UNUSED void *start, UNUSED size_t size, UNUSED Word location,
                          UNUSED unsigned flags, void *stream) {
  return check_not_captured(stream);
}

int rtMemPrefetchAsync(UNUSED void *start, UNUSED size_t size, UNUSED Word location,
                       void *before_13, void *stream) {
  return check_not_captured(runtime_version() < CUDA_13_0 ? before_13 : stream);
}
