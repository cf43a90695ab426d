/* The runtime: copies and fills of pitched memory, and copies between devices. */
#include "device.h"
#include "driver.h"
#include "runtime.h"
#include "transfers.h"

static int check_pitch(cudaPitchedPtr memory, cudaExtent extent) {
  if (!extent.width || !extent.height || !extent.depth) return cudaSuccess;
  if ((extent.height > 1 || extent.depth > 1) && extent.width > memory.pitch)
    return refuse_pitch(cudaErrorInvalidPitchValue, extent.width, memory.pitch);
  if (extent.depth > 1 && extent.height > memory.ysize)
    return refuse_height(cudaErrorInvalidPitchValue, extent.height, memory.ysize);
  return cudaSuccess;
}

int check_pitches(const cudaMemcpy3DParms *copy) {
  if (!copy) return cudaErrorInvalidValue;
  if (copy->srcArray || copy->dstArray) return cudaSuccess;
  int code = check_pitch(copy->dstPtr, copy->extent);
  return code ? code : check_pitch(copy->srcPtr, copy->extent);
}

int rtMemcpy3DAsync(const cudaMemcpy3DParms *copy, void *stream) {
  int code = check_pitches(copy);
  return code ? code : submit_copy(copy, stream);
}

int rtMemcpy3D(const cudaMemcpy3DParms *copy) {
  int code = check_pitches(copy);
  return code ? code : submit_copy_and_wait(copy);
}

static cudaMemcpy3DParms plane_of(char *to, size_t to_pitch, char *from, size_t from_pitch,
                                  size_t width, size_t height, int kind) {
  return (cudaMemcpy3DParms){.srcPtr = {from, from_pitch, width, height},
                             .dstPtr = {to, to_pitch, width, height},
                             .extent = {width, height, 1},
                             .kind = kind};
}

int rtMemcpy2DAsync(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width,
                    size_t height, int kind, void *stream) {
  cudaMemcpy3DParms copy = plane_of(to, to_pitch, from, from_pitch, width, height, kind);
  return rtMemcpy3DAsync(&copy, stream);
}

int rtMemcpy2D(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width,
               size_t height, int kind) {
  cudaMemcpy3DParms copy = plane_of(to, to_pitch, from, from_pitch, width, height, kind);
  return rtMemcpy3D(&copy);
}

/* A copy between devices does not make the host wait, so the calls without "Async" only put it on
 * the default stream. */
int rtMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms *peers, void *stream) {
  if (!peers) return cudaErrorInvalidValue;
  if (!is_visible(peers->srcDevice) || !is_visible(peers->dstDevice)) return cudaErrorInvalidDevice;
  cudaMemcpy3DParms copy = {
      .srcArray = peers->srcArray,
      .srcPos = peers->srcPos,
      .srcPtr = peers->srcPtr,
      .dstArray = peers->dstArray,
      .dstPos = peers->dstPos,
      .dstPtr = peers->dstPtr,
      .extent = peers->extent,
      .kind = cudaMemcpyDeviceToDevice,
  };
  return rtMemcpy3DAsync(&copy, stream);
}

int rtMemcpy3DPeer(const cudaMemcpy3DPeerParms *peers) { return rtMemcpy3DPeerAsync(peers, NULL); }

int rtMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                      void *stream) {
  if (size && (!is_visible(to_device) || !is_visible(from_device))) return cudaErrorInvalidDevice;
  return copy_async(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

int rtMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t size) {
  return rtMemcpyPeerAsync(to, to_device, from, from_device, size, NULL);
}

/* Slices that follow each other with no gap are one fill, and otherwise each slice is a fill. */
int rtMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent extent, void *stream) {
  if (!extent.width || !extent.height || !extent.depth) return cudaSuccess;
  if (to.ysize && extent.height > to.ysize)
    return refuse_height(cudaErrorInvalidValue, extent.height, to.ysize);
  cudaMemsetParams fill = {to.ptr, to.pitch, (uint8_t)value, 1, extent.width, extent.height};
  if (!to.ysize || extent.height == to.ysize) {
    fill.height = span_of(extent.depth, extent.height, 0);
    return submit_fill(fill, stream);
  }
  int code = cudaSuccess;
  for (size_t slice = 0; slice < extent.depth && !code; slice++) {
    fill.dst = to.ptr + slice * to.ysize * to.pitch;
    code = submit_fill(fill, stream);
  }
  return code;
}

int rtMemset3D(cudaPitchedPtr to, int value, cudaExtent extent) {
  return rtMemset3DAsync(to, value, extent, NULL);
}
