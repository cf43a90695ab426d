/* The list of allocations, and the cap on their sum. */
#include "allocations.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "device.h"
#include "errors.h"
#include "messages.h"
#include "nvidia.h"
#include "support.h"
#include "values.h"

typedef struct Entry {
  struct Entry *next;
  Allocation allocation;
} Entry;

static Entry *entries;
static size_t used;

static int out_of_memory(void) {
  tell_exhausted(WAIT);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

int take_memory(size_t size) {
  LOCKED;
  if (size > total_memory() - used) return out_of_memory();
  used += size;
  return CUDA_SUCCESS;
}

void give_back_memory(size_t size) {
  LOCKED;
  used -= size;
}

size_t used_memory(void) { return used; }

Allocation allocation_at(const void *address) {
  LOCKED;
  for (Entry *entry = entries; entry; entry = entry->next) {
    size_t offset = (uintptr_t)address - (uintptr_t)entry->allocation.start;
    if (offset < entry->allocation.size) return entry->allocation;
  }
  return (Allocation){.type = cudaMemoryTypeUnregistered};
}

static void remember(Allocation allocation) {
  static long last_id;
  LOCKED;
  allocation.id = ++last_id;
  Entry entry = {.next = entries, .allocation = allocation};
  entries = duplicate(&entry, sizeof entry);
  forget_values(region_at(allocation.start, allocation.size));
}

void adopt_memory(void *start, size_t size, int type) {
  remember((Allocation){.start = start, .size = size, .type = type});
}

int allocate(void **out, size_t size, size_t counted, int type) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = NULL;
  if (current_fault() || !size) return current_fault();
  int code = take_memory(counted);
  if (code) return code;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) {
    give_back_memory(counted);
    return out_of_memory();
  }
  remember(
      (Allocation){.start = start, .size = size, .counted = counted, .type = type, .ours = true});
  *out = start;
  return CUDA_SUCCESS;
}

bool device_reads_any_memory(void) { return device_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED); }

void give_to_graph(void *start) {
  LOCKED;
  for (Entry *entry = entries; entry; entry = entry->next) {
    if (entry->allocation.start == start) entry->allocation.of_a_graph = true;
  }
}

int release_allocation(void *start) {
  LOCKED;
  for (Entry **link = &entries; *link; link = &(*link)->next) {
    Entry *entry = *link;
    if (entry->allocation.start != start) continue;
    if (entry->allocation.ours) munmap(start, entry->allocation.size);
    forget_values(region_at(start, entry->allocation.size));
    give_back_memory(entry->allocation.counted);
    *link = entry->next;
    free(entry);
    return CUDA_SUCCESS;
  }
  return start ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
