/* The driver: memory and events that another process opens. */
#include <string.h>
#include <unistd.h>

#include "allocations.h"
#include "driver.h"
#include "nvidia.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

/* What a handle holds. It is passed by value, and the words of an ENTRY carry 48 bytes of that. */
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

/* Moves an allocation into a block, at the address that it has. Pages of zeros stay holes. */
static Block *move_to_block(Allocation allocation) {
  Block *block = new_block(allocation.size);
  bool copied = block;
  size_t page = page_size();
  for (size_t at = 0; copied && at < allocation.size; at += page) {
    const char *from = allocation.start + at;
    if (*from || memcmp(from, from + 1, page - 1))
      copied = pwrite(block->file, from, page, block->offset + page + at) == (ssize_t)page;
  }
  bool mapped = copied && map_block(block, region_at(allocation.start, allocation.size));
  if (block) release_block(block);
  return mapped ? block : NULL;
}

int cuIpcGetMemHandle(CUipcMemHandle *out, void *address) {
  LOCKED;
  Allocation allocation = allocation_at(address);
  if (allocation.type != cudaMemoryTypeDevice || !allocation.counted)
    return CUDA_ERROR_INVALID_VALUE;
  const Mapping *known = mapping_in(region_at(allocation.start, 1));
  Block *block = known ? known->block : move_to_block(allocation);
  if (!block) return out_of_memory();
  share_block(block);
  write_handle(out, (Address){getpid(), block->file, block->offset});
  return CUDA_SUCCESS;
}

int cuIpcOpenMemHandle_v2(void **out, CUipcMemHandle handle) {
  Address address;
  int code = read_handle(&handle, &address);
  if (code) return code;
  Block *block = open_block(reopen_file(address.pid, address.file), address.offset);
  if (!block) return CUDA_ERROR_INVALID_HANDLE;
  code = allocate(out, block->header->size, UNCOUNTED, cudaMemoryTypeDevice);
  if (!code && !map_block(block, region_at(*out, block->header->size))) code = out_of_memory();
  release_block(block);
  return code;
}

int cuIpcCloseMemHandle(void *start) {
  LOCKED;
  Allocation allocation = allocation_at(start);
  bool is_opened =
      !allocation.counted && !allocation.is_reserved && mapping_in(region_at(start, 1));
  return is_opened ? release_allocation(start) : CUDA_ERROR_INVALID_VALUE;
}

/* All work is done at once, so whatever the event stands for is over when it is opened. */

int cuIpcGetEventHandle(CUipcMemHandle *out, Event *event) {
  if (!event || !(flags_of(event) & CU_EVENT_INTERPROCESS)) return CUDA_ERROR_INVALID_HANDLE;
  write_handle(out, (Address){.pid = getpid()});
  return CUDA_SUCCESS;
}

int cuIpcOpenEventHandle(Event **out, CUipcMemHandle handle) {
  Address address;
  int code = read_handle(&handle, &address);
  return code ? code : cuEventCreate(out, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
}
