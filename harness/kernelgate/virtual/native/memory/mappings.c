/* Tracks where physical allocations are mapped, and which parts of reserved ranges are
 * inaccessible. */
#include <stdlib.h>
#include <sys/mman.h>

#include "nvidia.h"
#include "protection.h"
#include "storages.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

static Mapping *mappings;
static Regions unreachable;
static bool has_shared;

static uint64_t end_of(Region region) { return region.start + region.size; }

static bool meet(Region one, Region other) {
  return one.size && other.size && one.start < end_of(other) && other.start < end_of(one);
}

const Mapping *mapping_in(Region region) {
  const Mapping *each = mappings;
  while (each && !meet(each->region, region)) each = each->next;
  return each;
}

void set_access(Region region, int device, int flags) {
  LOCKED;
  for (Mapping *each = mappings; each; each = each->next) {
    if (meet(each->region, region)) each->access[device] = flags;
  }
}

int rights_of_any_device(const Mapping *mapping) {
  int rights = cudaMemAccessFlagsProtNone;
  for (int device = 0; device < MAX_DEVICES; device++) rights |= mapping->access[device];
  return rights;
}

bool has_read_only_mapping(Region region) {
  LOCKED;
  for (const Mapping *each = mappings; each; each = each->next) {
    if (meet(each->region, region) && rights_of_any_device(each) == cudaMemAccessFlagsProtRead)
      return true;
  }
  return false;
}

void share_physical(PhysicalAllocation *physical) {
  LOCKED;
  for (const Mapping *each = mappings; each; each = each->next) {
    if (each->physical != physical) continue;
    if (kernelgate_is_uncomputed(each->region)) physical->header->is_uncomputed = true;
    note_written(each->region);
  }
  physical->header->is_shared = has_shared = true;
  kernelgate_any_uncomputed = true;
}

bool map_physical(PhysicalAllocation *physical, Region region) {
  LOCKED;
  if (mmap((void *)region.start, region.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
           physical->file, physical->offset + page_size()) == MAP_FAILED)
    return false;
  if (!physical->header->is_on_host) guard_device_memory(region);
  bool is_shared = physical->header->is_shared;
  for (const Mapping *each = mappings; each; each = each->next)
    is_shared |= each->physical == physical;
  Mapping mapping = {.next = mappings, .region = region, .physical = physical};
  mappings = duplicate(&mapping, sizeof mapping);
  physical->users++;
  if (physical->header->is_uncomputed) kernelgate_mark(region, true);
  if (is_shared) share_physical(physical);
  return true;
}

void unmap_physical(Region region) {
  LOCKED;
  for (Mapping **link = &mappings; *link;) {
    Mapping *each = *link;
    if (each->region.start - region.start >= region.size) {
      link = &each->next;
      continue;
    }
    if (kernelgate_is_uncomputed(each->region)) each->physical->header->is_uncomputed = true;
    mark_computed(each->region);
    drop_guards(each->region);
    mmap((void *)each->region.start, each->region.size, PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    release_physical(each->physical);
    *link = each->next;
    free(each);
  }
}

bool any_is_shared(void) { return has_shared; }

bool shared_is_uncomputed(Region region) {
  for (const Mapping *each = has_shared ? mappings : NULL; each; each = each->next) {
    const PhysicalHeader *header = each->physical->header;
    if (meet(each->region, region) && header->is_shared && header->is_uncomputed) return true;
  }
  return false;
}

void mark_shared_uncomputed(Region region) {
  for (const Mapping *each = has_shared ? mappings : NULL; each; each = each->next) {
    PhysicalHeader *header = each->physical->header;
    if (meet(each->region, region) && header->is_shared) header->is_uncomputed = true;
  }
}

void set_reachable(Region region, bool reachable) {
  LOCKED;
  (reachable ? cut_out : add_region)(&unreachable, region);
}

Region reachable_part(Region region, uint64_t address) {
  LOCKED;
  uint64_t start = region.start, end = end_of(region);
  size_t at = first_after(&unreachable, address);
  if (at < unreachable.count) {
    if (unreachable.each[at].start <= address) return (Region){0};
    if (unreachable.each[at].start < end) end = unreachable.each[at].start;
  }
  if (at && end_of(unreachable.each[at - 1]) > start) start = end_of(unreachable.each[at - 1]);
  return (Region){start, end - start};
}
