/* The reads of shared memory that have no cells yet. `accesses/deferred_reads.c` says when that is
 * sound. */
#pragma once

#include "shadows.h"

typedef struct {
  Warp *warp;
  const Access *access;
  /* Lane 0's offset, or with `is_scattered` an index into `scattered`. */
  uint32_t start;
  uint32_t mask, time;
  bool is_scattered;
} DeferredRead;

typedef struct {
  DeferredRead *reads;
  uint32_t (*scattered)[WARP];
  uint32_t count, room, scattered_count, scattered_room;
  /* Offsets that are known to be initialised. It is empty whenever the list is. */
  Region initialised;
  /* Whether the launch may defer reads at all. */
  bool is_allowed;
} DeferredReads;

INLINE void drop_deferred_reads(DeferredReads *all) {
  all->count = all->scattered_count = 0;
  all->initialised.size = 0;
}

/* Gives the block's deferred reads their events and cells. It must run before the block gets any
   other event, and before the cells of its readers are consulted. */
void record_deferred_reads(struct BlockState *block);
