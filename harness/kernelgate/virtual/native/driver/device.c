/* The driver: the devices, their properties and peer access. */
#include "device.h"

#include <stdio.h>

#include "calls.h"
#include "driver.h"
#include "messages.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "rights.h"

int cuDriverGetVersion(int *version) {
  *version = CUDA_13_0;
  return CUDA_SUCCESS;
}

int cuDeviceGetCount(int *count) {
  ask_hello();
  *count = visible_devices();
  return CUDA_SUCCESS;
}

int cuInit(unsigned flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  if (is_inside_real_runtime()) return CUDA_ERROR_NO_DEVICE;
  start_driver();
  int count = 0;
  cuDeviceGetCount(&count);
  return count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int cuDeviceGet(int *out, int ordinal) {
  *out = ordinal;
  return is_visible(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  Number reply = ask_device_attribute((DeviceAttribute){.attribute = attribute});
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) reply.value = number_of(device);
  if (!reply.error) *value = reply.value;
  return reply.error;
}

int cuDeviceGetName(char *out, int room, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  snprintf(out, room, "%s", ask_device_name().value);
  return CUDA_SUCCESS;
}

int cuDeviceGetUuid(void *out, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  copy_device_uuid(out, number_of(device));
  return CUDA_SUCCESS;
}

int cuDeviceGetPCIBusId(char *out, int room, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  bool fits = snprintf(out, room, PCI_BUS_ID, number_of(device)) < room;
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuDeviceComputeCapability(int *major, int *minor, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  *major = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  *minor = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return CUDA_SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *out, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  *out = total_memory();
  return CUDA_SUCCESS;
}

int cuDeviceCanAccessPeer(int *out, int device, int peer) {
  *out = device != peer;
  return is_visible(device) && is_visible(peer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

int enable_peer_access(int peer, unsigned flags) {
  if (!is_visible(peer)) return CUDA_ERROR_INVALID_DEVICE;
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  if (peer == current_device()) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  bool before = exchange_peer_access(current_device(), peer, true);
  return before ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_SUCCESS;
}

int disable_peer_access(int peer) {
  if (!is_visible(peer)) return CUDA_ERROR_INVALID_DEVICE;
  bool before = exchange_peer_access(current_device(), peer, false);
  return before ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}

int cuCtxEnablePeerAccess(const Context *peer, unsigned flags) {
  return peer ? enable_peer_access(peer->device, flags) : CUDA_ERROR_INVALID_CONTEXT;
}

int cuCtxDisablePeerAccess(const Context *peer) {
  return peer ? disable_peer_access(peer->device) : CUDA_ERROR_INVALID_CONTEXT;
}
