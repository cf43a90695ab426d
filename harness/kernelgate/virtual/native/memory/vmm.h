/* Physical memory that can be mapped at any address, and by other processes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "regions.h"

/* All processes see the same one. It lies in the page before the memory. */
typedef struct {
  uint64_t magic, size;
  /* It is, or may be, mapped more than once. */
  _Atomic bool is_shared;
  /* Some of it has held values that no kernel computed. */
  _Atomic bool is_uncomputed;
} PhysicalHeader;

typedef struct {
  PhysicalHeader *header;
  /* The header's place. */
  int file;
  off_t offset;
  /* This process's handles and mappings. */
  int users;
  /* What counts towards the cap of the device with this ordinal. */
  size_t counted;
  int device;
  /* Another process may go on using it when this one has let go. */
  bool outlives;
} PhysicalAllocation;

/* memory/vmm.c. Both give NULL where they fail. */

PhysicalAllocation *new_physical(size_t size);
/* It takes over `file`. */
PhysicalAllocation *open_physical(int file, off_t offset);
/* A new descriptor of that process's file, or -1. */
int reopen_file(pid_t pid, int file);
void release_physical(PhysicalAllocation *physical);

/* memory/mappings.c */

typedef struct Mapping {
  struct Mapping *next;
  Region region;
  PhysicalAllocation *physical;
} Mapping;

/* Over memory that is ours already. */
bool map_physical(PhysicalAllocation *physical, Region region);
/* Each mapping that starts in `region`. What is there afterwards reads as zeros. */
void unmap_physical(Region region);
/* The first that overlaps `region`, or NULL. Call it under the lock. */
const Mapping *mapping_in(Region region);
void share_physical(PhysicalAllocation *physical);

/* Whether any mapping is shared, and so may be written where this process does not see it. */
bool any_is_shared(void);
bool shared_is_uncomputed(Region region);
void poison_shared(Region region);

/* A reserved range cannot be reached until it is mapped, and access to it is granted. */
void set_reachable(Region region, bool reachable);
/* The part of `region` around `address` that can. */
Region reachable_part(Region region, uint64_t address);
