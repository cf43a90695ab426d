/* NVML's view of the devices. NVML has error codes of its own, and ignores CUDA_VISIBLE_DEVICES. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "messages.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "support.h"

enum { KHZ_PER_MHZ = 1000 };

/* A device's handle is the address of its element. */
static const char handles[MAX_DEVICES];
/* How many calls of nvmlInit have had no nvmlShutdown. */
static _Atomic int users;

static int number_in(const char *device) { return device - handles; }

static int check_started(void) { return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED; }

static int check_device(const char *device) {
  bool is_handle = (uintptr_t)device - (uintptr_t)handles < MAX_DEVICES;
  return check_started() ?: is_handle ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

static int copy_text(char *out, unsigned room, const char *text) {
  return (unsigned)snprintf(out, room, "%s", text) < room ? NVML_SUCCESS
                                                          : NVML_ERROR_INSUFFICIENT_SIZE;
}

const char *nvmlErrorString(void) { return "not available on kernelgate's virtual GPU"; }

int nvmlInit_v2(void) {
  users++;
  return NVML_SUCCESS;
}

int nvmlShutdown(void) {
  int code = check_started();
  if (!code) users--;
  return code;
}

int nvmlSystemGetDriverVersion(char *out, unsigned room) {
  return check_started() ?: copy_text(out, room, "580.0.0");
}

int nvmlSystemGetCudaDriverVersion(int *out) {
  *out = CUDA_13_0;
  return check_started();
}

int nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t *out) {
  *out = (nvmlConfComputeSystemState_t){.ccFeature = false};
  return check_started();
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  ask_hello();
  *count = machine_devices();
  return check_started();
}

static int get_handle(unsigned number, const char **out, int error_if_absent) {
  if (number >= (unsigned)machine_devices()) return check_started() ?: error_if_absent;
  *out = &handles[number];
  return check_started();
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char **out) {
  return get_handle(index, out, NVML_ERROR_INVALID_ARGUMENT);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const char **out) {
  char own[UUID_TEXT];
  int number = machine_devices();
  while (number--) {
    format_device_uuid(own, number);
    if (strstr(uuid, own + strlen("GPU-"))) break;
  }
  /* A machine with one device takes the name that CUDA_VISIBLE_DEVICES has for it. */
  if (machine_devices() == 1 && strstr(getenv("CUDA_VISIBLE_DEVICES") ?: "", uuid)) number = 0;
  return get_handle(number, out, NVML_ERROR_NOT_FOUND);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, const char **out) {
  unsigned bus;
  if (sscanf(id, "%*x:%x", &bus) != 1) return check_started() ?: NVML_ERROR_INVALID_ARGUMENT;
  return get_handle(bus, out, NVML_ERROR_NOT_FOUND);
}

int nvmlDeviceGetIndex(const char *device, unsigned *out) {
  int code = check_device(device);
  if (!code) *out = number_in(device);
  return code;
}

/* The devices are connected by PCIe, and have no NVLink. */
int nvmlDeviceGetP2PStatus(const char *device, const char *peer, int ability, int *out) {
  *out = ability == NVML_P2P_CAPS_INDEX_NVLINK ? NVML_P2P_STATUS_NOT_SUPPORTED : NVML_P2P_STATUS_OK;
  return check_device(device) ?: check_device(peer);
}

int nvmlDeviceGetComputeRunningProcesses(const char *device, unsigned *count) {
  *count = 0;
  return check_device(device);
}

int nvmlDeviceGetUtilizationRates(const char *device, nvmlUtilization_t *out) {
  *out = (nvmlUtilization_t){.gpu = 0, .memory = 0};
  return check_device(device);
}

int nvmlDeviceGetName(const char *device, char *out, unsigned room) {
  return check_device(device) ?: copy_text(out, room, ask_device_name().value);
}

int nvmlDeviceGetUUID(const char *device, char *out, unsigned room) {
  char text[UUID_TEXT];
  int code = check_device(device);
  if (code) return code;
  format_device_uuid(text, number_in(device));
  return copy_text(out, room, text);
}

int nvmlDeviceGetCudaComputeCapability(const char *device, int *major, int *minor) {
  *major = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  *minor = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return check_device(device);
}

/* A GPU that shares the host's memory has none of its own to report. */
int nvmlDeviceGetMemoryInfo(const char *device, nvmlMemory_t *out) {
  int code = check_device(device);
  if (code || device_reads_any_memory()) return code ?: NVML_ERROR_NOT_SUPPORTED;
  out->total = total_memory();
  out->used = kernelgate_used_memory(number_in(device));
  out->free = out->total - out->used;
  return NVML_SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const char *device, nvmlMemory_v2_t *out) {
  nvmlMemory_t memory;
  int code = nvmlDeviceGetMemoryInfo(device, &memory);
  if (code || out->version != nvmlMemory_v2) return code ?: NVML_ERROR_FUNCTION_NOT_FOUND;
  *out = (nvmlMemory_v2_t){nvmlMemory_v2, memory.total, .free = memory.free, .used = memory.used};
  return NVML_SUCCESS;
}

/* `busId` has eight digits for the PCI domain, where `busIdLegacy` has four. */
int nvmlDeviceGetPciInfo_v3(const char *device, nvmlPciInfo_t *out) {
  int code = check_device(device);
  if (code) return code;
  unsigned char bus = number_in(device);
  *out = (nvmlPciInfo_t){.bus = bus};
  snprintf(out->busIdLegacy, sizeof out->busIdLegacy, PCI_BUS_ID, bus);
  snprintf(out->busId, sizeof out->busId, "0000" PCI_BUS_ID, bus);
  return NVML_SUCCESS;
}

int nvmlDeviceGetClockInfo(const char *device, unsigned clock, unsigned *out) {
  int attribute = clock == NVML_CLOCK_MEM ? CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE
                                          : CU_DEVICE_ATTRIBUTE_CLOCK_RATE;
  *out = device_attribute(attribute) / KHZ_PER_MHZ;
  return check_device(device)
             ?: clock < NVML_CLOCK_COUNT ? NVML_SUCCESS
                                         : NVML_ERROR_INVALID_ARGUMENT;
}

/* Fills only the fields that all versions of the struct start with. */
int nvmlDeviceGetGpuFabricInfoV(const char *device, nvmlGpuFabricInfo_v2_t *out) {
  memset(out->clusterUuid, 0, sizeof out->clusterUuid);
  out->status = NVML_SUCCESS;
  out->cliqueId = 0;
  out->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
  return check_device(device);
}
