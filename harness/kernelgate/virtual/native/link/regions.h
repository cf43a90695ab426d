/* A sorted set of regions of memory that do not overlap. The caller holds the lock. */
#pragma once

#include <stddef.h>

#include "emulator.h"

typedef struct {
  Region *each;
  size_t count, room;
} Regions;

/* Return the bytes that are in both regions, and the smallest region that holds both. */
Region intersection(Region one, Region other);
Region hull(Region one, Region other);
/* Orders two structs that start with a Region, for tsearch. Regions that overlap are equal. */
int compare_regions(const void *one, const void *other);

/* Returns the index of the first region that ends after `address`, or else the set's count. */
size_t first_after(const Regions *set, uint64_t address);
bool overlaps(const Regions *set, Region region);

/* Returns whether the set has every byte of `region`. */
bool covers(const Regions *set, Region region);

/* Adds `region`, after cutting it out of the regions that it overlaps. */
void add_region(Regions *set, Region region);
void cut_out(Regions *set, Region region);
