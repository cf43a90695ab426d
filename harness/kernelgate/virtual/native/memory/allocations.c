/* The tree of allocations, and the cap on their sum. */
#include "allocations.h"

#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "device.h"
#include "errors.h"
#include "hook.h"
#include "messages.h"
#include "nvidia.h"
#include "pools.h"
#include "protection.h"
#include "storages.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

typedef struct {
  Region region;
  Allocation allocation;
} Entry;

enum { QUARANTINED = 64 };

static void *entries;
static Region freed[QUARANTINED];
static size_t used[MAX_DEVICES];
/* The size of a device while launches are sampled, which touches little of it, or else zero. */
size_t kernelgate_sparse_memory;

static int exhausted(size_t needed) {
  tell_exhausted((Exhausted){.needed = needed, .test = running_test()}, WAIT);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

int out_of_memory(void) { return exhausted(0); }

int take_memory(int device, size_t size) {
  LOCKED;
  if (!size) return CUDA_SUCCESS;
  if (!is_visible(device)) return CUDA_ERROR_NO_DEVICE;
  size_t in_use = used[number_of(device)];
  size_t total = kernelgate_sparse_memory ? kernelgate_sparse_memory : total_memory();
  if (size > total - in_use) return exhausted(size > SIZE_MAX - in_use ? size : size + in_use);
  used[number_of(device)] += size;
  return CUDA_SUCCESS;
}

void give_back_memory(int device, size_t size) {
  LOCKED;
  if (size) used[number_of(device)] -= size;
}

size_t kernelgate_used_memory(int number) { return number == NO_DEVICE ? 0 : used[number]; }

static Entry *entry_in(Region region) {
  Entry **found = tfind(&region, &entries, compare_regions);
  return found ? *found : NULL;
}

static Entry *entry_at(const void *address) { return entry_in(region_at(address, 1)); }

Allocation allocation_at(const void *address) {
  LOCKED;
  const Entry *entry = entry_at(address);
  return entry ? entry->allocation : (Allocation){.type = cudaMemoryTypeUnregistered};
}

bool overlaps_an_allocation(Region region) {
  LOCKED;
  return entry_in(region);
}

/* The mappings of a reserved range are guarded one by one. */
static void protect(Allocation allocation) {
  Region region = region_at(allocation.start, allocation.size);
  if (allocation.type == cudaMemoryTypeDevice && !allocation.is_reserved)
    guard_device_memory(region);
  if (allocation.type == cudaMemoryTypeHost && allocation.ours) add_pinned_memory(region, true);
}

void add_allocation(Allocation allocation, bool is_written) {
  static long last_id;
  LOCKED;
  allocation.id = ++last_id;
  Region region = region_at(allocation.start, allocation.size);
  /* The program may have unmapped memory that it had registered. */
  for (Entry *stale; (stale = entry_in(region));) release_allocation(stale->allocation.start);
  Entry entry = {region, allocation};
  allocated(tsearch(duplicate(&entry, sizeof entry), &entries, compare_regions));
  protect(allocation);
  mark_computed(region);
  if (!allocation.is_reserved) add_storage(region, is_written);
  if (!is_written) fill_fresh(allocation.start, allocation.size);
}

static void remember(Allocation allocation) {
  allocation.device = current_device();
  /* Uncounted memory starts as written, since the host or another process writes to it with no call
   * that could be seen. */
  add_allocation(allocation, !allocation.counted || kernelgate_captures);
}

void adopt_memory(void *start, size_t size, int type) {
  remember((Allocation){.start = start, .size = size, .type = type});
}

static char *map_zeros(size_t size) {
  return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
              0);
}

int allocate(void **out, size_t size, size_t counted, int type) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = NULL;
  if (!size) return CUDA_SUCCESS;
  if (current_fault()) return current_fault();
  int code = take_memory(current_device(), counted);
  if (code) return code;
  char *start = map_zeros(size);
  if (start == MAP_FAILED) {
    give_back_memory(current_device(), counted);
    return out_of_memory();
  }
  remember(
      (Allocation){.start = start, .size = size, .counted = counted, .type = type, .ours = true});
  *out = start;
  return CUDA_SUCCESS;
}

static char *map_aligned(size_t size, size_t alignment) {
  char *wider = map_zeros(size + alignment);
  if (wider == MAP_FAILED) return MAP_FAILED;
  size_t before = -(uintptr_t)wider % alignment;
  if (before) munmap(wider, before);
  munmap(wider + before + size, alignment - before);
  return wider + before;
}

/* Ends the quarantine of these addresses, since the program asks for them. */
static char *map_exactly(char *start, size_t size) {
  LOCKED;
  Region wanted = region_at(start, size);
  for (Region *each = freed; each < freed + QUARANTINED; each++) {
    if (!each->size || compare_regions(each, &wanted)) continue;
    munmap((void *)each->start, each->size);
    *each = (Region){0};
  }
  return mmap(start, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
}

int reserve(void **out, size_t size, size_t alignment, void *wanted) {
  char *start =
      wanted && (uintptr_t)wanted % alignment == 0 ? map_exactly(wanted, size) : MAP_FAILED;
  if (start == MAP_FAILED) start = map_aligned(size, alignment);
  if (start == MAP_FAILED) return out_of_memory();
  *out = start;
  remember((Allocation){.start = *out,
                        .size = size,
                        .type = cudaMemoryTypeDevice,
                        .is_reserved = true,
                        .ours = true});
  return CUDA_SUCCESS;
}

void set_device_of(void *start, int device) {
  LOCKED;
  entry_at(start)->allocation.device = device;
}

char *describe_bad_range(const char *verb, const void *start, size_t size, bool on_device) {
  Allocation allocation = allocation_at(start);
  if (allocation.type == cudaMemoryTypeUnregistered) {
    bool fits =
        start && !freed_at((uintptr_t)start).size && (!on_device || device_reads_any_memory());
    return fits ? NULL : format_text("%s an address that is not in device memory", verb);
  }
  size_t offset = (const char *)start - allocation.start;
  if (size > allocation.size - offset) {
    return format_text("%s %zu bytes at offset %zu of an allocation of %zu", verb, size, offset,
                       allocation.size);
  }
  open_device_memory(region_at(start, size));
  if (reachable_part(region_at(start, size), (uintptr_t)start).size == size) return NULL;
  return format_text("%s reserved addresses that are not mapped, or have no access set", verb);
}

void clear_memory(char *start, size_t size) {
  enum { WORTHWHILE = 1 << 20 };
  size_t head = -(uintptr_t)start % page_size();
  size_t pages = size < WORTHWHILE ? 0 : (size - head) / page_size() * page_size();
  /* MADV_REMOVE frees the pages of a physical allocation. Other pages are replaced, since freeing
   * them could uncover the pattern of fresh memory. */
  LOCKED;
  bool is_freed = pages && allocation_at(start).ours &&
                  (mapping_in(region_at(start, size)) ? !madvise(start + head, pages, MADV_REMOVE)
                                                      : map_zeros_over(start + head, pages));
  if (!is_freed) head = pages = 0;
  memset(start, 0, head);
  memset(start + head + pages, 0, size - head - pages);
}

bool device_reads_any_memory(void) { return device_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED); }

void set_source_of(void *start, MemoryPool *pool) {
  LOCKED;
  entry_at(start)->allocation.source = pool;
}

bool make_pool(const void *address) {
  LOCKED;
  Entry *entry = entry_at(address);
  if (entry) entry->allocation.is_pool = true;
  return entry && entry->allocation.type == cudaMemoryTypeDevice;
}

PoolOwner owner_of_pool(uint64_t address) {
  Allocation allocation = allocation_at((const void *)address);
  if (!allocation.is_pool) return NO_POOL;
  if (allocation.pool_owner) return allocation.pool_owner;
  PoolOwner owner = notify_python(HOOK_POOL_OWNER, address);
  LOCKED;
  Entry *entry = entry_at(allocation.start);
  if (entry && entry->allocation.id == allocation.id) entry->allocation.pool_owner = owner;
  return owner;
}

static void quarantine(Region region) {
  static size_t next;
  Region *oldest = &freed[next++ % QUARANTINED];
  if (oldest->size) munmap((void *)oldest->start, oldest->size);
  *oldest = region;
  mmap((void *)region.start, region.size, PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

Region freed_at(uint64_t address) {
  LOCKED;
  for (const Region *each = freed; each < freed + QUARANTINED; each++) {
    if (address - each->start < each->size) return *each;
  }
  const GraphMemory *memory = graph_memory_at((const void *)address);
  if (!memory || memory->is_accessible) return (Region){0};
  return region_at(memory->request.dptr, memory->request.bytesize);
}

int release_allocation(void *start) {
  LOCKED;
  Entry *entry = entry_at(start);
  if (!entry || entry->allocation.start != start)
    return start ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  Allocation allocation = entry->allocation;
  drop_guards(entry->region);
  if (allocation.type == cudaMemoryTypeHost) remove_pinned_memory(entry->region);
  unmap_physical(entry->region);
  if (allocation.ours) quarantine(entry->region);
  remove_storages(entry->region);
  forget_accesses(entry->region);
  mark_computed(entry->region);
  give_back_memory(allocation.device, allocation.counted);
  if (allocation.source) return_to_pool(allocation.source, allocation.size);
  tdelete(entry, &entries, compare_regions);
  free(entry);
  return CUDA_SUCCESS;
}
