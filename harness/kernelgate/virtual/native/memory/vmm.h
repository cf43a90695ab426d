/* Physical memory that can be mapped at any address, and by other processes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "device.h"
#include "regions.h"

/* The header of a physical allocation, which all processes share. It lies in the page before the
 * allocation's memory. */
typedef struct {
  uint64_t magic, size;
  /* Whether the allocation is, or may be, mapped more than once. */
  _Atomic bool is_shared;
  /* Whether any part of the allocation has held uncomputed values. */
  _Atomic bool is_uncomputed;
  /* Whether the program asked for the host's memory, which the host may then access. */
  bool is_on_host;
} PhysicalHeader;

typedef struct {
  PhysicalHeader *header;
  /* The file that backs the allocation, and the header's offset in that file. */
  int file;
  off_t offset;
  /* The number of handles and mappings that this process has for the allocation. */
  int users;
  /* The bytes that count towards the memory cap of the device with the ordinal `device`. */
  size_t counted;
  int device;
  /* The CUmemAllocationHandleType bits that the allocation may be exported as. */
  int handle_types;
  /* Whether another process may go on using the allocation after this process has released it. */
  bool outlives;
} PhysicalAllocation;

/* memory/vmm.c. new_physical and open_physical return NULL on failure. */

PhysicalAllocation *new_physical(size_t size);
/* Opens the physical allocation whose header is at `offset`, and takes ownership of `file`. */
PhysicalAllocation *open_physical(int file, off_t offset);
/* Returns a new descriptor for the file that process `pid` has open as `file`, or -1. */
int reopen_file(pid_t pid, int file);
void release_physical(PhysicalAllocation *physical);

/* memory/mappings.c */

typedef struct Mapping {
  struct Mapping *next;
  Region region;
  PhysicalAllocation *physical;
  /* The cudaMemAccessFlags of each device, for a mapping in a reserved range. */
  int access[MAX_DEVICES];
} Mapping;

/* Maps `physical` over `region`, which this library must have mapped already. */
bool map_physical(PhysicalAllocation *physical, Region region);
/* Removes each mapping that starts in `region`. The unmapped addresses then read as zeros. */
void unmap_physical(Region region);
/* Returns the first mapping that overlaps `region`, or NULL. The caller holds the lock. */
const Mapping *mapping_in(Region region);
/* Sets the rights of `device` to each mapping in `region`. */
void set_access(Region region, int device, int flags);
/* Returns the union of all devices' cudaMemAccessFlags for a mapping. */
int rights_of_any_device(const Mapping *mapping);
/* Returns whether a mapping in `region` may be read by some device, and written by none. */
bool has_read_only_mapping(Region region);
void share_physical(PhysicalAllocation *physical);

/* Returns whether any mapping has been shared, and so may be written unseen by this process. */
bool any_is_shared(void);
bool shared_is_uncomputed(Region region);
void mark_shared_uncomputed(Region region);

/* Sets whether `region` may be accessed. A reserved range is inaccessible until it is mapped and
 * access to it is granted. */
void set_reachable(Region region, bool reachable);
/* Returns the accessible part of `region` around `address`, or an empty region. */
Region reachable_part(Region region, uint64_t address);
