/* A sorted set of regions of memory that do not overlap. The caller holds the lock. */
#pragma once

#include <stddef.h>

#include "emulator.h"

typedef struct {
  Region *each;
  size_t count, room;
} Regions;

/* Returns the index of the first region that ends after `address`, or else the set's count. */
size_t first_after(const Regions *set, uint64_t address);
bool overlaps(const Regions *set, Region region);

/* Adds `region`, after cutting it out of the regions that it overlaps. */
void add_region(Regions *set, Region region);
void cut_out(Regions *set, Region region);
