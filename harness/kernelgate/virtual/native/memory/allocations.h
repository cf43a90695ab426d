/* The memory that CUDA knows of. Device memory is host memory, up to a cap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "emulator.h"

typedef struct {
  /* No other has had it. */
  long id;
  char *start;
  size_t size;
  /* How much of it counts towards the cap. */
  size_t counted;
  /* A cudaMemoryType. */
  int type;
  /* An ordinal. */
  int device;
  /* It is a range of addresses, into which blocks are mapped. */
  bool is_reserved;
  /* Whether we mapped it, and so unmap it. */
  bool ours;
  /* It was allocated in a capture, where only such memory may be freed. */
  bool of_a_graph;
  /* torch cuts storages from it. */
  bool is_pool;
} Allocation;

/* All zeros, and so of type cudaMemoryTypeUnregistered, where there is none. */
Allocation allocation_at(const void *address);

enum { UNCOUNTED = 0 };

/* Maps new memory, of which `counted` bytes count towards the cap. */
int allocate(void **out, size_t size, size_t counted, int type);
int reserve(void **out, size_t size, size_t alignment);
void set_device_of(void *start, int device);
/* Takes note of memory that someone else owns. */
void adopt_memory(void *start, size_t size, int type);
void give_to_graph(void *start);
/* For the allocation around this address. Returns whether it is the device's own memory. */
bool make_pool(const void *address);
int release_allocation(void *start);
/* The addresses of the last few that were released are not used again. Empty if it is in none. */
Region freed_at(uint64_t address);

/* A GPU that shares the host's memory may take any pointer where another needs CUDA's own. */
bool device_reads_any_memory(void);

/* What is wrong with these bytes, for the caller to free, or NULL. */
char *describe_bad_range(const char *verb, const void *start, size_t size, bool on_device);
/* Whole pages go back to the system, since a server clears a cache as large as the device. */
void clear_memory(char *start, size_t size);

/* The cap alone, which holds for each device in each process. `device` is an ordinal. */
int take_memory(int device, size_t size);
void give_back_memory(int device, size_t size);
/* By the device's number. Python calls this too. */
size_t kernelgate_used_memory(int number);
/* Puts that on record, and returns CUDA's error. */
int out_of_memory(void);
