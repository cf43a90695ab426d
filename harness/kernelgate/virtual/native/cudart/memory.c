/* The runtime: allocating, copying and filling. */
#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "device.h"
#include "driver.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "support.h"

/* torch's cudaMallocAsync allocator needs this call. */
int rtDeviceGetDefaultMemPool(void **out, int device) {
  if (!is_visible(device)) return cudaErrorInvalidDevice;
  *out = handle_of(device);
  return cudaSuccess;
}

/* The attributes before cudaMemPoolAttrReleaseThreshold are flags, and the rest are byte counts. */
int rtMemPoolGetAttribute(void *pool, int attribute, void *out) {
  if (attribute < cudaMemPoolAttrReleaseThreshold) {
    *(int *)out = true;
  } else {
    *(uint64_t *)out = kernelgate_used_memory(number_of(device_of(pool)));
  }
  return cudaSuccess;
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

int rtMemcpy2DAsync(char *to, size_t to_pitch, const char *from, size_t from_pitch, size_t width,
                    size_t height, int kind, void *stream) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
  Rows rows = {.width = width, .count = height, .to_pitch = to_pitch, .from_pitch = from_pitch};
  return copy_rows(to, from, rows, kind, stream);
}

int rtMemcpy2D(char *to, size_t to_pitch, const char *from, size_t from_pitch, size_t width,
               size_t height, int kind) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
  Rows rows = {.width = width, .count = height, .to_pitch = to_pitch, .from_pitch = from_pitch};
  return copy_rows_and_wait(to, from, rows, kind);
}
