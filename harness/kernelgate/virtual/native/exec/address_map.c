/* Finds the memory that a running kernel may access. Several emulator threads ask at once. */
#include <inttypes.h>

#include "allocations.h"
#include "errors.h"
#include "nvidia.h"
#include "protection.h"
#include "reaches.h"
#include "rights.h"
#include "running.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

/* Returns the process's own mapping around `address`, if that allows the access. A GPU that shares
 * the host's memory may use any such mapping. */
static Region mapping_at(uint64_t address, bool writes) {
  FILE *maps = fopen("/proc/self/maps", "re");
  Region found = {0};
  if (!maps) {
    report_internal_error("read /proc/self/maps, which says what host memory a kernel may access");
    return found;
  }
  uint64_t start, end;
  char readable, writable;
  while (fscanf(maps, "%" SCNx64 "-%" SCNx64 " %c%c%*[^\n]", &start, &end, &readable, &writable) ==
         4) {
    if (address >= start && address < end && readable == 'r' && (!writes || writable == 'w'))
      found = (Region){start, end - start};
  }
  fclose(maps);
  return found;
}

/* Returns the aligned 1 MiB window of `region` around `address`. A capture saves all that a kernel
 * may write, and one storage, such as an inference server's cache, can fill most of the device. */
static Region window_in(Region region, uint64_t address) {
  const uint64_t size = 1 << 20;
  uint64_t start = address / size * size, end = start + size;
  if (start < region.start) start = region.start;
  if (end > region.start + region.size) end = region.start + region.size;
  return (Region){start, end - start};
}

/* A run on uncomputed values proves nothing, so it gets a smaller budget. A small run still gives
 * the program values to go on with, and a large one only costs time. */
enum { UNCOMPUTED_BUDGET_DIVISOR = 1000 };

/* Returns whether the launch's device lacks the right to the access, and keeps the first reason. */
static bool is_denied(LaunchContext *launch_context, const Allocation *allocation, uint64_t address,
                      bool writes) {
  AUTO_FREE char *denial =
      describe_denial(launch_context->launch->device, allocation, address, writes);
  if (denial && !launch_context->denial)
    launch_context->denial = format_text("%s %s", writes ? "writes" : "reads", denial);
  return denial;
}

static void note_accessed(AccessedRegions *accessed, Region region) {
  for (size_t at = 0; at < accessed->count; at++) {
    if (accessed->each[at].start == region.start) return;
  }
  if (accessed->count < MOST_ACCESSED) accessed->each[accessed->count++] = region;
}

Region find_region(void *context, uint64_t address, bool writes) {
  LaunchContext *launch_context = context;
  LOCKED;
  Region region = storage_at(address);
  Allocation allocation = allocation_at((const void *)address);
  launch_context->met_others_memory |=
      allocation.type != cudaMemoryTypeDevice || mapping_in((Region){address, 1});
  launch_context->wrote_for_host |= writes && allocation.type != cudaMemoryTypeDevice;
  if (!region.size) {
    if (!device_reads_any_memory()) return region;
    /* The host goes on using its own memory, so a capture could not undo a write to it. */
    return launch_context->capture && writes ? region : mapping_at(address, writes);
  }
  if (is_denied(launch_context, &allocation, address, writes)) return (Region){0};
  note_reach(launch_context, region, address, writes);
  region = reachable_part(region, address);
  open_device_memory(region);
  note_accessed(launch_context->accessed, region);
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
