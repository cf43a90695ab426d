/* NVML's view of the devices. NVML has error codes of its own, and ignores CUDA_VISIBLE_DEVICES. */
#include "device.h"

#include <stdio.h>
#include <string.h>

#include "allocations.h"
#include "driver.h"
#include "messages.h"
#include "nvidia.h"
#include "support.h"

enum { KHZ_PER_MHZ = 1000 };

const char *nvmlErrorString(void) { return "not available on kernelgate's virtual GPU"; }

int nvmlSystemGetDriverVersion(char *out, unsigned room) {
  snprintf(out, room, "580.0.0");
  return NVML_SUCCESS;
}

int nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t *out) {
  *out = (nvmlConfComputeSystemState_t){.ccFeature = false};
  return NVML_SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  ask_hello();
  *count = machine_devices();
  return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) {
  if (index >= (unsigned)machine_devices()) return NVML_ERROR_INVALID_ARGUMENT;
  *out = handle_of(index);
  return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **out) {
  char own[UUID_TEXT];
  int number = machine_devices();
  do format_device_uuid(own, --number);
  while (number && !strstr(uuid, own + strlen("GPU-")));
  return nvmlDeviceGetHandleByIndex_v2(number, out);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **out) {
  unsigned bus = 0;
  sscanf(id, "%*x:%x", &bus);
  return nvmlDeviceGetHandleByIndex_v2(bus, out);
}

int nvmlDeviceGetIndex(void *device, unsigned *out) {
  *out = device_of(device);
  return NVML_SUCCESS;
}

/* The devices are connected by PCIe, and have no NVLink. */
int nvmlDeviceGetP2PStatus(UNUSED void *device, UNUSED void *peer, int ability, int *out) {
  *out = ability == NVML_P2P_CAPS_INDEX_NVLINK ? NVML_P2P_STATUS_NOT_SUPPORTED : NVML_P2P_STATUS_OK;
  return NVML_SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(UNUSED void *device, unsigned *count) {
  *count = 0;
  return NVML_SUCCESS;
}

int nvmlDeviceGetUtilizationRates(UNUSED void *device, nvmlUtilization_t *out) {
  *out = (nvmlUtilization_t){.gpu = 0, .memory = 0};
  return NVML_SUCCESS;
}

int nvmlDeviceGetName(UNUSED void *device, char *out, unsigned room) {
  return cuDeviceGetName(out, room);
}

int nvmlDeviceGetUUID(void *device, char *out, unsigned room) {
  char text[UUID_TEXT];
  format_device_uuid(text, device_of(device));
  snprintf(out, room, "%s", text);
  return NVML_SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(UNUSED void *device, int *major, int *minor) {
  return cuDeviceComputeCapability(major, minor);
}

/* A GPU that shares the host's memory has none of its own to report. */
int nvmlDeviceGetMemoryInfo(void *device, nvmlMemory_t *out) {
  if (device_reads_any_memory()) return NVML_ERROR_NOT_SUPPORTED;
  out->total = total_memory();
  out->used = kernelgate_used_memory(device_of(device));
  out->free = out->total - out->used;
  return NVML_SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, nvmlMemory_v2_t *out) {
  if (device_reads_any_memory()) return NVML_ERROR_NOT_SUPPORTED;
  out->total = total_memory();
  out->reserved = 0;
  out->used = kernelgate_used_memory(device_of(device));
  out->free = out->total - out->used;
  return NVML_SUCCESS;
}

/* `busId` has eight digits for the PCI domain, where `busIdLegacy` has four. */
int nvmlDeviceGetPciInfo_v3(void *device, nvmlPciInfo_t *out) {
  unsigned char bus = device_of(device);
  *out = (nvmlPciInfo_t){.bus = bus};
  snprintf(out->busIdLegacy, sizeof out->busIdLegacy, PCI_BUS_ID, bus);
  snprintf(out->busId, sizeof out->busId, "0000" PCI_BUS_ID, bus);
  return NVML_SUCCESS;
}

int nvmlDeviceGetClockInfo(UNUSED void *device, int clock, unsigned *out) {
  int attribute = clock == NVML_CLOCK_MEM ? CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE
                                          : CU_DEVICE_ATTRIBUTE_CLOCK_RATE;
  *out = device_attribute(attribute) / KHZ_PER_MHZ;
  return NVML_SUCCESS;
}

/* Fills only the fields that all versions of the struct start with. */
int nvmlDeviceGetGpuFabricInfoV(UNUSED void *device, nvmlGpuFabricInfo_v2_t *out) {
  memset(out->clusterUuid, 0, sizeof out->clusterUuid);
  out->status = NVML_SUCCESS;
  out->cliqueId = 0;
  out->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
  return NVML_SUCCESS;
}
