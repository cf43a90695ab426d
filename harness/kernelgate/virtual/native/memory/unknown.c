/* The memory whose values no kernel computed. It spreads with each copy and each computation. */
#include <string.h>

#include "allocations.h"
#include "hook.h"
#include "nvidia.h"
#include "regions.h"
#include "storages.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

enum { LARGEST_TABLE = 1 << 14 };

static Regions unknown;
int kernelgate_any_unknown;

bool kernelgate_is_unknown(Region region) {
  if (!kernelgate_any_unknown) return false;
  LOCKED;
  return overlaps(&unknown, region) || shared_is_unknown(region);
}

void forget_values(Region region) {
  LOCKED;
  cut_out(&unknown, region);
  kernelgate_any_unknown = unknown.count > 0 || any_is_shared();
}

void kernelgate_mark(Region region, bool is_unknown) {
  LOCKED;
  if (is_unknown) {
    note_written(region);
    add_region(&unknown, region);
    lose_shared_values(region);
    kernelgate_any_unknown |= unknown.count > 0;
  } else if (!kernelgate_captures) {
    /* What is written during a capture is undone at its end. */
    forget_values(region);
  }
}

void lose_values(Region region) {
  int type = allocation_at((const void *)region.start).type;
  kernelgate_mark(region, true);
  /* The host reads such memory with no call that could be seen. */
  if (type != cudaMemoryTypeDevice) notify_python(HOOK_READ, true);
}

static void lose_behind(const char *bytes, size_t size, bool follows_tables) {
  for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
    uint64_t address;
    memcpy(&address, bytes + at, sizeof address);
    Region storage = address ? storage_at(address) : (Region){0};
    if (!storage.size) continue;
    lose_values(storage);
    if (follows_tables && storage.size <= LARGEST_TABLE)
      lose_behind((const char *)storage.start, storage.size, false);
  }
}

void lose_values_behind(const void *bytes, size_t size) { lose_behind(bytes, size, true); }
