/* The driver: memory and events that another process opens. */
#include <string.h>
#include <unistd.h>

#include "allocations.h"
#include "calls.h"
#include "driver.h"
#include "nvidia.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

/* The contents of an IPC handle. A handle is passed by value, and the words that an ENTRY forwards
 * carry only its first 48 bytes. */
typedef struct {
  pid_t pid;
  int file;
  off_t offset;
} Address;

static void write_handle(CUipcMemHandle *out, Address address) {
  *out = (CUipcMemHandle){{0}};
  memcpy(out, &address, sizeof address);
}

static int read_handle(const CUipcMemHandle *handle, Address *out) {
  memcpy(out, handle, sizeof *out);
  if (!out->pid) return CUDA_ERROR_INVALID_VALUE;
  return out->pid == getpid() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

/* Moves an allocation's contents into a physical allocation, which is mapped at the same address.
 * Fresh pages and pages of zeros become holes in the file. */
static PhysicalAllocation *move_to_physical(Allocation allocation) {
  PhysicalAllocation *physical = new_physical(allocation.size);
  bool copied = physical;
  size_t page = page_size();
  for (size_t at = 0; copied && at < allocation.size; at += page) {
    const char *from = allocation.start + at;
    if ((*from || memcmp(from, from + 1, page - 1)) && !is_fresh(from, page))
      copied = pwrite(physical->file, from, page, physical->offset + page + at) == (ssize_t)page;
  }
  bool mapped = copied && map_physical(physical, region_at(allocation.start, allocation.size));
  if (physical) release_physical(physical);
  return mapped ? physical : NULL;
}

int cuIpcGetMemHandle(CUipcMemHandle *out, void *address) {
  int code = address ? require_context() : CUDA_ERROR_INVALID_VALUE;
  if (code) return code;
  LOCKED;
  Allocation allocation = allocation_at(address);
  if (allocation.type != cudaMemoryTypeDevice || !allocation.counted || allocation.source)
    return CUDA_ERROR_INVALID_VALUE;
  const Mapping *known = mapping_in(region_at(allocation.start, 1));
  PhysicalAllocation *physical = known ? known->physical : move_to_physical(allocation);
  if (!physical) return out_of_memory();
  share_physical(physical);
  write_handle(out, (Address){getpid(), physical->file, physical->offset});
  return CUDA_SUCCESS;
}

int cuIpcOpenMemHandle_v2(void **out, CUipcMemHandle handle) {
  Address address;
  int code = read_handle(&handle, &address);
  if (code) return code;
  PhysicalAllocation *physical =
      open_physical(reopen_file(address.pid, address.file), address.offset);
  if (!physical) return CUDA_ERROR_INVALID_HANDLE;
  code = allocate(out, physical->header->size, UNCOUNTED, cudaMemoryTypeDevice);
  if (!code && !map_physical(physical, region_at(*out, physical->header->size)))
    code = out_of_memory();
  release_physical(physical);
  return code;
}

int cuIpcCloseMemHandle(void *start) {
  LOCKED;
  Allocation allocation = allocation_at(start);
  bool is_opened =
      !allocation.counted && !allocation.is_reserved && mapping_in(region_at(start, 1));
  return is_opened ? release_allocation(start) : CUDA_ERROR_INVALID_VALUE;
}

/* The handle holds no state of the event: all work runs synchronously, so the work that the event
 * stands for is over when the handle is opened. */

int cuIpcGetEventHandle(CUipcMemHandle *out, Event *event) {
  if (!event) return CUDA_ERROR_INVALID_VALUE;
  if (!(flags_of(event) & CU_EVENT_INTERPROCESS)) return CUDA_ERROR_INVALID_HANDLE;
  write_handle(out, (Address){.pid = getpid()});
  return CUDA_SUCCESS;
}

int cuIpcOpenEventHandle(Event **out, CUipcMemHandle handle) {
  Address address;
  int code = read_handle(&handle, &address);
  return code ? code : cuEventCreate(out, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
}
