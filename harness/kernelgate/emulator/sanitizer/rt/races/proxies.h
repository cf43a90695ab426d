/* Proxy fences, and the state of a block whose kernel uses the async proxy. */
#pragma once

#include "state.h"

enum { KEPT_FENCES = 4, KEPT_WRITES = 4096, KEPT_LOADS = 1024 };

/* A proxy fence, with the vector clock of the accesses that happen before it. */
typedef struct {
  Event event;
  Clock clock;
} Fence;

/* The latest of the `count` fences of one kind that one warp has run. */
typedef struct {
  uint32_t count;
  Fence latest[KEPT_FENCES];
} Fences;

/* A write to shared memory through the generic proxy. `number` is the number of its event. */
typedef struct {
  uint32_t number;
  Event event;
} GenericWrite;

/* A bulk copy into shared memory, with its mbarrier's index in the block, and the phase there that
   completes it. `number` is the number of its event. */
typedef struct {
  uint32_t number, barrier, phase;
} BulkLoad;

/* The bulk async-groups of a warp's threads, which `bulk_groups.c` tracks. */
typedef struct {
  /* The number of groups that each lane has committed: by now, and by the time of its last wait. */
  uint32_t committed[WARP], committed_at_wait[WARP];
  /* The lanes that have issued a bulk store, and those that began with a wait. */
  uint32_t storing_lanes, early_waiters;
} BulkGroups;

typedef struct {
  BulkGroups bulk;
  /* The block's writes to its own shared memory that are known to be fenced for this warp. */
  Clock fenced;
  Fences fences[FENCE_KINDS];
} ProxyWarp;

/* One warp's acquire fences for the tensor map at `address`. */
typedef struct {
  uint64_t address;
  uint32_t warp;
  Fences fences;
} AcquiredMap;

/* A bulk store's write to global memory that its thread has not waited for. */
typedef struct {
  Event *event;
  uint32_t group;
} RunningStore;

typedef struct ProxyState {
  /* The events of the block's first and last generic write to shared memory. `first_write` is
     UINT32_MAX until there is one. */
  uint32_t first_write, last_write;
  AcquiredMap *maps;
  RunningStore *stores;
  uint32_t map_count, map_room, store_count, store_room;
  ProxyWarp warps[MAX_WARPS];
  /* These are indexed by the low bits of their numbers. The writes outlast the block's History. */
  GenericWrite writes[KEPT_WRITES];
  BulkLoad loads[KEPT_LOADS];
} ProxyState;

/* Returns whether the blocks of the launch have a ProxyState. */
INLINE bool has_proxies(const Run *run) { return run->grid->program->uses_async_proxy; }

INLINE ProxyWarp *proxies_of(const Warp *warp) {
  return &warp->block_sanitizer->proxies->warps[warp->index];
}

/* Returns false if out of memory. */
bool prepare_proxies(const Run *run, BlockState *sanitizer);
void reset_proxies(const Run *run, BlockState *sanitizer);
void free_proxies(BlockState *sanitizer);
void drop_grid_fences(Run *run);

/* Records a generic write to the shared memory of `owner`, whose event there is `number`. */
void note_generic_write(BlockState *owner, uint32_t number, const Event *event);
/* Checks that an access through the async proxy is fenced from the generic writes to its bytes. */
void check_shared_fences(const Issuer *by, Place place, uint32_t size, bool writes);
/* Reports that no `fence.proxy.async` lies between the generic `write` and the thread's access. */
void report_missing_fence(const Issuer *by, const Event *write, const Shadow *shadow,
                          uint64_t offset, bool writes);

/* Returns the generic write that has the event `number`, if it may lack a fence for the warp. */
INLINE const Event *suspect_write(const Warp *warp, const BlockState *owner, uint32_t number) {
  const GenericWrite *write = &owner->proxies->writes[number % KEPT_WRITES];
  if (number < owner->proxies->first_write || write->number != number) return NULL;
  const Event *event = &write->event;
  bool is_local = owner == warp->block_sanitizer && event->block == (uint32_t)warp->block->number;
  return is_local && event->time < proxies_of(warp)->fenced.of[event->warp] ? NULL : event;
}

/* Adds a fence that the warp runs now. */
const Fence *add_fence(Warp *warp, Fences *fences);
/* Returns whether one of the fences happens after the write, and before the warp's next access. */
bool has_fence_between(const Fences *fences, const Event *write, const Warp *warp);
/* Runs a fence of one of the GRID_FENCE_KINDS. */
void fence_global_memory(Warp *warp, FenceKind kind, bool to_the_grid);
/* Returns whether a fence of one of the GRID_FENCE_KINDS lies between the write and the warp. */
bool is_fenced_in_global_memory(const Warp *warp, const Event *write, FenceKind kind);
