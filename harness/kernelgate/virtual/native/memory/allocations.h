/* The allocations that CUDA knows of. Device memory is backed by host memory, up to a cap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "emulator.h"

/* Whose pool a segment of torch's allocator belongs to. A private pool is a graph's, or the
 * program's own. `guest/pytorch/answers.py` has the same values. */
typedef enum { UNKNOWN_POOL, ORDINARY_POOL, PRIVATE_POOL, NO_POOL } PoolOwner;

typedef struct {
  /* A unique id, which is never reused. */
  long id;
  char *start;
  size_t size;
  /* The number of bytes that count towards the device's memory cap. */
  size_t counted;
  /* A cudaMemoryType. */
  int type;
  /* The device's ordinal. */
  int device;
  /* Whether this is a reserved address range, into which physical allocations are mapped. */
  bool is_reserved;
  /* Whether this library mapped the memory, and so must unmap it. */
  bool ours;
  /* The CUDA memory pool that the allocation came from, or NULL. */
  struct MemoryPool *source;
  /* Whether torch's allocator divides this allocation into tensor storages. */
  bool is_pool;
  PoolOwner pool_owner;
} Allocation;

/* Returns the allocation that contains `address`. If there is none, the result is all zeros, and so
 * has the type cudaMemoryTypeUnregistered. */
Allocation allocation_at(const void *address);
bool overlaps_an_allocation(Region region);

enum { UNCOUNTED = 0 };

/* Maps new memory, of which `counted` bytes count towards the cap. */
int allocate(void **out, size_t size, size_t counted, int type);
/* Reserves the addresses from `wanted` on if they are free, and otherwise any. */
int reserve(void **out, size_t size, size_t alignment, void *wanted);
void set_device_of(void *start, int device);
/* Registers memory that someone else owns as an allocation. */
void adopt_memory(void *start, size_t size, int type);
/* Registers mapped memory, whose `counted` bytes the caller has taken, on the device that
 * `allocation` names. */
void add_allocation(Allocation allocation, bool is_written);
/* Makes the allocation at `start` one of this pool's. */
void set_source_of(void *start, struct MemoryPool *pool);
/* Marks the allocation that contains `address` as a pool. Returns whether it is device memory. */
bool make_pool(const void *address);
/* Returns the owner of the pool around `address`. This asks Python once for each allocation, so the
 * lock must not be held. */
PoolOwner owner_of_pool(uint64_t address);
int release_allocation(void *start);
/* Returns the freed allocation that contains `address`, or an empty region. The most recently freed
 * allocations are quarantined, so their addresses are not reused. */
Region freed_at(uint64_t address);

/* Returns whether the GPU is integrated. Such a GPU shares the host's memory, and may take any
 * pointer where another GPU needs memory that CUDA knows of. */
bool device_reads_any_memory(void);

/* Returns why an access to these bytes is invalid, or NULL if it is valid. The caller frees the
 * string. Device memory is opened for the access. */
char *describe_bad_range(const char *verb, const void *start, size_t size, bool on_device);
/* Zeroes memory. The whole pages of a large range go back to the system, since an inference server
 * clears a cache as large as the device. */
void clear_memory(char *start, size_t size);

/* Count bytes towards the memory cap, or stop counting them, and map nothing. The cap holds for
 * each device in each process. `device` is an ordinal. */
int take_memory(int device, size_t size);
void give_back_memory(int device, size_t size);
/* Returns the bytes in use on the device with this number. Python calls this too. */
size_t kernelgate_used_memory(int number);
/* Reports that the host has run out of memory, and returns CUDA_ERROR_OUT_OF_MEMORY. */
int out_of_memory(void);

/* memory/tensors.c. Returns the id of the storage that torch has allocated last, or zero. */
long newest_tensor(void);
