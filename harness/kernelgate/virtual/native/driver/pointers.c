/* The driver: queries about the allocation that an address belongs to. */
#include <string.h>

#include "allocations.h"
#include "callers.h"
#include "calls.h"
#include "device.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "rights.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

Allocation mapped_allocation_at(const void *address) {
  LOCKED;
  Allocation allocation = allocation_at(address);
  bool is_unmapped = allocation.is_reserved && !mapping_in(region_at(address, 1));
  return is_unmapped ? (Allocation){.type = cudaMemoryTypeUnregistered} : allocation;
}

bool is_reachable(const void *address) {
  return reachable_part(region_at(address, 1), (uintptr_t)address).size;
}

/* Asking is no fault. But Triton's launcher asks about each argument, and then refuses the launch
 * with an error that blames a CPU tensor. */
static bool is_accessible(const Allocation *allocation, const void *address) {
  static const char *const nothing[] = {NULL};
  AUTO_FREE char *denial = describe_denial(current_device(), allocation, (uintptr_t)address, false);
  if (!denial || allocation->device == current_device()) return true;
  AUTO_FREE char *caller = calling_library(nothing, NULL);
  if (strstr(caller, "/cuda_utils.") || strstr(caller, "/__triton_launcher.")) {
    Misused message = {MISUSE_FOREIGN_ARGUMENT, CUDA_ERROR_INVALID_VALUE, .memory = denial};
    report_misuse_here(message, current_call());
  }
  return false;
}

int cuPointerGetAttribute(void *out, int attribute, const void *address) {
  Allocation allocation = mapped_allocation_at(address);
  bool is_known = attribute > 0 && attribute <= CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE;
  if (!is_known || allocation.type == cudaMemoryTypeUnregistered) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      *(void **)out = primary_context(allocation.device);
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *(int *)out =
          allocation.type == cudaMemoryTypeHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      if (check_context()) return check_context();
      if (!is_reachable(address) || !is_accessible(&allocation, address))
        return CUDA_ERROR_INVALID_VALUE;
      *(const void **)out = address;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      if (allocation.type == cudaMemoryTypeDevice) return CUDA_ERROR_INVALID_VALUE;
      *(const void **)out = address;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      *(int *)out = allocation.type == cudaMemoryTypeManaged;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)out = allocation.device;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      *(void **)out = allocation.start;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      *(size_t *)out = allocation.size;
      return CUDA_SUCCESS;
  }
  AUTO_FREE char *name = format_text("cuPointerGetAttribute %d", attribute);
  return unmodelled_in_driver(name);
}

static size_t size_of_attribute(int attribute) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return sizeof(int);
    default:
      return sizeof(void *);
  }
}

/* Unlike cuPointerGetAttribute, this call answers with zeros for memory that CUDA does not know. */
int cuPointerGetAttributes(unsigned count, const int *attributes, void **outs,
                           const void *address) {
  for (unsigned i = 0; i < count; i++) {
    int code = cuPointerGetAttribute(outs[i], attributes[i], address);
    if (code == CUDA_ERROR_NOT_SUPPORTED) return code;
    if (code) memset(outs[i], 0, size_of_attribute(attributes[i]));
  }
  return CUDA_SUCCESS;
}

int cuMemGetAddressRange_v2(void **start, size_t *size, const void *address) {
  LOCKED;
  if (!is_reachable(address)) return CUDA_ERROR_NOT_FOUND;
  Allocation allocation = allocation_at(address);
  Region range = allocation.is_reserved ? mapping_in(region_at(address, 1))->region
                                        : region_at(allocation.start, allocation.size);
  if (start) *start = (void *)range.start;
  if (size) *size = range.size;
  return allocation.type == cudaMemoryTypeUnregistered ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}
