/* Which memory belongs together, and which holds values that no kernel computed. */
#pragma once

#include "emulator.h"

static inline Region region_at(const void *start, size_t size) {
  return (Region){(uintptr_t)start, size};
}

/* memory/storages.c */

/* The tensor's storage that holds this address. Where torch has none there, all of its allocation
 * up to the next storages. Empty outside the allocations. */
Region storage_at(uint64_t address);

/* memory/uncomputed.c. Python calls these too. */

/* Whether any memory is unknown. */
extern int kernelgate_any_uncomputed;

bool kernelgate_is_uncomputed(Region region);
void kernelgate_mark(Region region, bool uncomputed);
/* For memory that is handed out anew, or given back. */
void unpoison(Region region);

/* For what a kernel that did not run to its end may have written. */
void poison(Region region);
/* The same for all that these bytes point to, also by way of a small table of pointers. */
void poison_behind(const void *bytes, size_t size);
