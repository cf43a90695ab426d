/* The driver: copying and filling memory. */
#include "calls.h"
#include "driver.h"
#include "support.h"
#include "transfers.h"

int copy_async(void *to, const void *from, size_t size, int kind, void *stream) {
  cudaMemcpy3DParms copy = linear_copy(to, from, size, kind);
  return submit_copy(&copy, stream);
}

int copy_and_wait(void *to, const void *from, size_t size, int kind) {
  cudaMemcpy3DParms copy = linear_copy(to, from, size, kind);
  return submit_copy_and_wait(&copy);
}

int cuMemcpy(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyDefault);
}
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyHostToDevice);
}
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyDeviceToHost);
}
int cuMemcpyDtoD_v2(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyDeviceToDevice);
}

int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDefault, stream);
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyHostToDevice, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDeviceToHost, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

int cuMemcpyPeerAsync(void *to, UNUSED Word to_context, const void *from, UNUSED Word from_context,
                      size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

int cuMemcpyPeer(void *to, Word to_context, const void *from, Word from_context, size_t size) {
  return cuMemcpyPeerAsync(to, to_context, from, from_context, size, NULL);
}

static int kind_of(int to, int from) {
  if (to == CU_MEMORYTYPE_UNIFIED || from == CU_MEMORYTYPE_UNIFIED) return cudaMemcpyDefault;
  if (from == CU_MEMORYTYPE_HOST)
    return to == CU_MEMORYTYPE_HOST ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice;
  return to == CU_MEMORYTYPE_HOST ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

static bool is_memory_type(int type) {
  return type >= CU_MEMORYTYPE_HOST && type <= CU_MEMORYTYPE_UNIFIED;
}

int runtime_copy_of(cudaMemcpy3DParms *out, const CUDA_MEMCPY3D *copy) {
  if (!copy) return CUDA_ERROR_INVALID_VALUE;
  int to = copy->dstMemoryType, from = copy->srcMemoryType;
  if (!is_memory_type(to) || !is_memory_type(from)) return CUDA_ERROR_INVALID_VALUE;
  *out = (cudaMemcpy3DParms){
      .srcArray = from == CU_MEMORYTYPE_ARRAY ? copy->srcArray : NULL,
      .srcPos = {copy->srcXInBytes, copy->srcY, copy->srcZ},
      .srcPtr = {.ptr = from == CU_MEMORYTYPE_HOST ? copy->srcHost : copy->srcDevice,
                 .pitch = copy->srcPitch,
                 .ysize = copy->srcHeight},
      .dstArray = to == CU_MEMORYTYPE_ARRAY ? copy->dstArray : NULL,
      .dstPos = {copy->dstXInBytes, copy->dstY, copy->dstZ},
      .dstPtr = {.ptr = to == CU_MEMORYTYPE_HOST ? copy->dstHost : copy->dstDevice,
                 .pitch = copy->dstPitch,
                 .ysize = copy->dstHeight},
      .extent = {copy->WidthInBytes, copy->Height, copy->Depth},
      .kind = kind_of(to, from),
  };
  return CUDA_SUCCESS;
}

/* `on_host` is the kind that, besides cudaMemcpyHostToHost, puts this side on the host. */
static int memory_type_of(int kind, int on_host) {
  if (kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
  return kind == on_host || kind == cudaMemcpyHostToHost ? CU_MEMORYTYPE_HOST
                                                         : CU_MEMORYTYPE_DEVICE;
}

CUDA_MEMCPY3D driver_copy_of(const cudaMemcpy3DParms *copy) {
  int from = memory_type_of(copy->kind, cudaMemcpyHostToDevice);
  int to = memory_type_of(copy->kind, cudaMemcpyDeviceToHost);
  return (CUDA_MEMCPY3D){
      .srcXInBytes = copy->srcPos.x,
      .srcY = copy->srcPos.y,
      .srcZ = copy->srcPos.z,
      .srcMemoryType = from,
      .srcHost = from == CU_MEMORYTYPE_HOST ? copy->srcPtr.ptr : NULL,
      .srcDevice = from == CU_MEMORYTYPE_HOST ? NULL : copy->srcPtr.ptr,
      .srcPitch = copy->srcPtr.pitch,
      .srcHeight = copy->srcPtr.ysize,
      .dstXInBytes = copy->dstPos.x,
      .dstY = copy->dstPos.y,
      .dstZ = copy->dstPos.z,
      .dstMemoryType = to,
      .dstHost = to == CU_MEMORYTYPE_HOST ? copy->dstPtr.ptr : NULL,
      .dstDevice = to == CU_MEMORYTYPE_HOST ? NULL : copy->dstPtr.ptr,
      .dstPitch = copy->dstPtr.pitch,
      .dstHeight = copy->dstPtr.ysize,
      .WidthInBytes = copy->extent.width,
      .Height = copy->extent.height,
      .Depth = copy->extent.depth,
  };
}

/* A CUDA_MEMCPY3D_PEER is a CUDA_MEMCPY3D with contexts in its reserved fields, so these two
 * functions take both. */
int cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *given, void *stream) {
  cudaMemcpy3DParms copy;
  int code = runtime_copy_of(&copy, given);
  return code ? code : submit_copy(&copy, stream);
}

int cuMemcpy3D_v2(const CUDA_MEMCPY3D *given) {
  cudaMemcpy3DParms copy;
  int code = runtime_copy_of(&copy, given);
  return code ? code : submit_copy_and_wait(&copy);
}

static CUDA_MEMCPY3D with_depth(const CUDA_MEMCPY2D *copy) {
  return (CUDA_MEMCPY3D){
      .srcXInBytes = copy->srcXInBytes,
      .srcY = copy->srcY,
      .srcMemoryType = copy->srcMemoryType,
      .srcHost = copy->srcHost,
      .srcDevice = copy->srcDevice,
      .srcArray = copy->srcArray,
      .srcPitch = copy->srcPitch,
      .dstXInBytes = copy->dstXInBytes,
      .dstY = copy->dstY,
      .dstMemoryType = copy->dstMemoryType,
      .dstHost = copy->dstHost,
      .dstDevice = copy->dstDevice,
      .dstArray = copy->dstArray,
      .dstPitch = copy->dstPitch,
      .WidthInBytes = copy->WidthInBytes,
      .Height = copy->Height,
      .Depth = 1,
  };
}

int cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *given, void *stream) {
  if (!given) return CUDA_ERROR_INVALID_VALUE;
  CUDA_MEMCPY3D copy = with_depth(given);
  return cuMemcpy3DAsync_v2(&copy, stream);
}

int cuMemcpy2D_v2(const CUDA_MEMCPY2D *given) {
  if (!given) return CUDA_ERROR_INVALID_VALUE;
  CUDA_MEMCPY3D copy = with_depth(given);
  return cuMemcpy3D_v2(&copy);
}

int cuMemsetD2D8Async(void *to, size_t pitch, unsigned value, size_t width, size_t height,
                      void *stream) {
  cudaMemsetParams fill = {to, pitch, (uint8_t)value, sizeof(uint8_t), width, height};
  return submit_fill(fill, stream);
}

int cuMemsetD2D8_v2(void *to, size_t pitch, unsigned value, size_t width, size_t height) {
  return cuMemsetD2D8Async(to, pitch, value, width, height, NULL);
}

int cuMemsetD8Async(void *to, unsigned value, size_t count, void *stream) {
  return cuMemsetD2D8Async(to, 0, value, count, 1, stream);
}

int cuMemsetD8_v2(void *to, unsigned value, size_t count) {
  return cuMemsetD8Async(to, value, count, NULL);
}

int cuMemsetD2D16Async(void *to, size_t pitch, unsigned value, size_t width, size_t height,
                       void *stream) {
  cudaMemsetParams fill = {to, pitch, (uint16_t)value, sizeof(uint16_t), width, height};
  return submit_fill(fill, stream);
}

int cuMemsetD2D16_v2(void *to, size_t pitch, unsigned value, size_t width, size_t height) {
  return cuMemsetD2D16Async(to, pitch, value, width, height, NULL);
}

int cuMemsetD16Async(void *to, unsigned value, size_t count, void *stream) {
  return cuMemsetD2D16Async(to, 0, value, count, 1, stream);
}

int cuMemsetD16_v2(void *to, unsigned value, size_t count) {
  return cuMemsetD16Async(to, value, count, NULL);
}

int cuMemsetD2D32Async(void *to, size_t pitch, unsigned value, size_t width, size_t height,
                       void *stream) {
  cudaMemsetParams fill = {to, pitch, value, sizeof(uint32_t), width, height};
  return submit_fill(fill, stream);
}

int cuMemsetD2D32_v2(void *to, size_t pitch, unsigned value, size_t width, size_t height) {
  return cuMemsetD2D32Async(to, pitch, value, width, height, NULL);
}

int cuMemsetD32Async(void *to, unsigned value, size_t count, void *stream) {
  return cuMemsetD2D32Async(to, 0, value, count, 1, stream);
}

int cuMemsetD32_v2(void *to, unsigned value, size_t count) {
  return cuMemsetD32Async(to, value, count, NULL);
}
