/* The memory that a running kernel may reach. Several threads of the emulator ask at once. */
#include <inttypes.h>

#include "allocations.h"
#include "nvidia.h"
#include "running.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

/* For a GPU that shares the host's memory. */
static Region mapping_at(uint64_t address, bool writes) {
  FILE *maps = fopen("/proc/self/maps", "re");
  Region found = {0};
  uint64_t start, end;
  char readable, writable;
  while (maps && fscanf(maps, "%" SCNx64 "-%" SCNx64 " %c%c%*[^\n]", &start, &end, &readable,
                        &writable) == 4) {
    if (address >= start && address < end && readable == 'r' && (!writes || writable == 'w'))
      found = (Region){start, end - start};
  }
  if (maps) fclose(maps);
  return found;
}

/* A capture saves what a kernel may write, and a server's cache is most of the device. */
static Region window_in(Region region, uint64_t address) {
  const uint64_t size = 1 << 20;
  uint64_t start = address / size * size, end = start + size;
  if (start < region.start) start = region.start;
  if (end > region.start + region.size) end = region.start + region.size;
  return (Region){start, end - start};
}

/* A run on unknown values proves nothing. A small one still gives the program something to go on
   with, and a large one only costs time. */
enum { UNCOMPUTED_BUDGET_DIVISOR = 1000 };

Region find_region(void *context, uint64_t address, bool writes) {
  LaunchContext *launch_context = context;
  LOCKED;
  Region region = storage_at(address);
  launch_context->met_others_memory |=
      allocation_at((const void *)address).type != cudaMemoryTypeDevice ||
      mapping_in((Region){address, 1});
  if (!region.size) {
    if (!device_reads_any_memory()) return region;
    /* The host goes on using such memory, so none of it can be undone after a capture. */
    return launch_context->capture && writes ? region : mapping_at(address, writes);
  }
  region = reachable_part(region, address);
  if (!launch_context->met_uncomputed && kernelgate_is_uncomputed(region)) {
    launch_context->met_uncomputed = true;
    *launch_context->budget /= UNCOMPUTED_BUDGET_DIVISOR;
  }
  if (region.size && writes && launch_context->capture) region = window_in(region, address);
  if (writes && !overlaps(&launch_context->written, region)) {
    add_region(&launch_context->written, region);
    if (launch_context->capture)
      save_until_end(launch_context->capture, (void *)region.start, region.size);
  }
  return region;
}
