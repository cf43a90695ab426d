/* The driver: reserved ranges of addresses, and the physical memory that is mapped into them. */
#include <fcntl.h>
#include <unistd.h>

#include "allocations.h"
#include "device.h"
#include "nvidia.h"
#include "pools.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

enum { GRANULARITY = 2 << 20 };

static bool is_whole(uintptr_t start, size_t size) {
  return size && (start | size) % GRANULARITY == 0;
}

int cuMemGetAllocationGranularity(size_t *out, UNUSED const void *properties, unsigned option) {
  *out = GRANULARITY;
  return option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

int cuMemAddressReserve(void **out, size_t size, size_t alignment, void *wanted, uint64_t flags) {
  if (!is_whole(0, size) || alignment & (alignment - 1) || flags) return CUDA_ERROR_INVALID_VALUE;
  int code = reserve(out, size, alignment > GRANULARITY ? alignment : GRANULARITY, wanted);
  if (!code) set_reachable(region_at(*out, size), false);
  return code;
}

int cuMemAddressFree(void *start, size_t size) {
  LOCKED;
  Allocation range = allocation_at(start);
  if (!range.is_reserved || range.start != start || range.size != size ||
      mapping_in(region_at(start, size)))
    return CUDA_ERROR_INVALID_VALUE;
  set_reachable(region_at(start, size), true);
  return release_allocation(start);
}

int cuMemCreate(PhysicalAllocation **out, size_t size, const CUmemAllocationProp *properties,
                uint64_t flags) {
  bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  int device = on_device ? properties->location.id : current_device();
  if (!is_whole(0, size) || flags) return CUDA_ERROR_INVALID_VALUE;
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (properties->type != cudaMemAllocationTypePinned ||
      !can_hold_pool(properties->location, properties->type))
    return CUDA_ERROR_INVALID_VALUE;
  if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) return CUDA_ERROR_NOT_PERMITTED;
  size_t counted = on_device ? size : UNCOUNTED;
  int code = take_memory(device, counted);
  if (code) return code;
  if (!(*out = new_physical(size))) {
    give_back_memory(device, counted);
    return out_of_memory();
  }
  (*out)->counted = counted;
  (*out)->device = device;
  (*out)->handle_types = properties->requestedHandleTypes;
  (*out)->header->is_on_host = !on_device;
  return CUDA_SUCCESS;
}

int cuMemRelease(PhysicalAllocation *physical) {
  if (physical) release_physical(physical);
  return physical ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuMemMap(char *start, size_t size, size_t offset, PhysicalAllocation *physical,
             uint64_t flags) {
  if (!physical || flags || !start || !size) return CUDA_ERROR_INVALID_VALUE;
  if (offset || size != physical->header->size) return CUDA_ERROR_NOT_SUPPORTED;
  LOCKED;
  Allocation range = allocation_at(start);
  Region region = region_at(start, size);
  if (!is_whole(region.start, size) || !range.is_reserved ||
      size > range.size - (start - range.start) || mapping_in(region))
    return CUDA_ERROR_INVALID_VALUE;
  set_device_of(range.start, physical->device);
  return map_physical(physical, region) ? CUDA_SUCCESS : out_of_memory();
}

/* Returns whether `region` consists of whole mappings, with no gaps. */
static bool is_mapped(Region region) {
  uint64_t at = region.start, end = at + region.size;
  for (const Mapping *each; at < end && (each = mapping_in((Region){at, 1}));) {
    if (each->region.start != at) return false;
    at += each->region.size;
  }
  return region.size && at == end;
}

static bool is_access(int flags) {
  return flags == cudaMemAccessFlagsProtNone || flags == cudaMemAccessFlagsProtRead ||
         flags == cudaMemAccessFlagsProtReadWrite;
}

static bool has_rights(const void *address) {
  return rights_of_any_device(mapping_in(region_at(address, 1)));
}

int cuMemSetAccess(void *start, size_t size, const CUmemAccessDesc *grants, size_t count) {
  LOCKED;
  if (!count || !is_mapped(region_at(start, size))) return CUDA_ERROR_INVALID_VALUE;
  for (const CUmemAccessDesc *each = grants; each < grants + count; each++) {
    bool is_for_device = each->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (!can_hold_pool(each->location, cudaMemAllocationTypePinned) || !is_access(each->flags))
      return CUDA_ERROR_INVALID_VALUE;
    if (is_for_device) set_access(region_at(start, size), each->location.id, each->flags);
    set_reachable(region_at(start, size), each->flags || has_rights(start));
  }
  return CUDA_SUCCESS;
}

static bool splits_a_mapping(uint64_t address) {
  const Mapping *mapping = mapping_in((Region){address, 1});
  return mapping && mapping->region.start != address;
}

int cuMemUnmap(void *start, size_t size) {
  LOCKED;
  Region region = region_at(start, size);
  if (!size || !allocation_at(start).is_reserved || splits_a_mapping(region.start) ||
      splits_a_mapping(region.start + size))
    return CUDA_ERROR_INVALID_VALUE;
  unmap_physical(region);
  set_reachable(region, false);
  return CUDA_SUCCESS;
}

/* The descriptor's file position tells which physical allocation in the file it stands for. */
int cuMemExportToShareableHandle(int *out, PhysicalAllocation *physical, int type, uint64_t flags) {
  if (!physical || flags || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
      !(physical->handle_types & type))
    return CUDA_ERROR_INVALID_VALUE;
  if ((*out = reopen_file(getpid(), physical->file)) < 0) return CUDA_ERROR_OUT_OF_MEMORY;
  lseek(*out, physical->offset, SEEK_SET);
  physical->outlives = true;
  share_physical(physical);
  return CUDA_SUCCESS;
}

int cuMemImportFromShareableHandle(PhysicalAllocation **out, intptr_t file, int type) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_INVALID_VALUE;
  *out = open_physical(fcntl(file, F_DUPFD_CLOEXEC, 0), lseek(file, 0, SEEK_CUR));
  if (!*out) return CUDA_ERROR_INVALID_VALUE;
  (*out)->device = current_device();
  (*out)->handle_types = type;
  return CUDA_SUCCESS;
}
