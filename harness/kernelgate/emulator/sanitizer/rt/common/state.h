/* The state that the checks keep for a launch, for each worker, for each block and for each warp.
   Only the RunState exists unless Run.is_sanitized is set. */
#pragma once

#include <pthread.h>

#include "async_state.h"
#include "deferred_reads.h"
#include "shadows.h"
#include "synchronisation.h"

/* The last execution of a load that returned tainted values, which must not be used. */
typedef struct {
  uint64_t stamp, block;
  uint32_t warp, lanes;
  /* `number`, `size` and `roots` are copied from the load's Access. */
  uint32_t number, size;
  const Root *roots;
  const Shadow *shadow;
  uint64_t offsets[WARP];
  /* `is_race` says that other threads of the block wrote the values, with no happens-before order.
     `writers` then has the cell of each lane's writer. */
  bool is_race;
  Cell writers[WARP];
  /* An origin with no `shadow` is a sparse product, and these are its invalid bits of metadata. */
  uint32_t metadata;
  /* For any other instruction whose result PTX leaves undefined, what the thread did, and the kind
     of the fault. `cause` is NULL for the rest. */
  const char *cause;
  ExitReason kind;
} Origin;

/* The bits of a taint mark, which is one byte that holds the taint of one byte of data. */
enum { MARK_UNINITIALISED = 1, MARK_COMPUTED = 2 };

/* A vector clock over the warps of a block. A warp's accesses with a timestamp below `of[warp]`
   happen before the next access of the clock's holder. An access by another block happens before it
   too, if one of the grid's first `fences` - 1 fences followed that access. */
typedef struct {
  uint32_t of[MAX_WARPS], fences;
} Clock;

typedef struct WarpState {
  Clock clock;
  /* The number of asynchronous groups of each kind that the warp has committed. */
  uint32_t groups[PENDING_GROUPS];
  /* The warp's last store, and the lanes that made it. */
  const Access *last_store;
  uint32_t last_lanes;
  bool has_stack_taints;
  /* The loads, as in Access.sources, whose values the lanes have exchanged in warp collectives, and
     the timestamp of the latest exchange. */
  uint64_t exchanged_loads;
  uint32_t exchanged_at;
  /* `rows` has a vector clock for each lane, over the warp's lanes. It is set up when only some of
     the lanes first take part in a warp collective. */
  bool has_rows;
  uint32_t rows[WARP][WARP];
} WarpState;

typedef struct {
  uint32_t event, warp, kind, group;
  /* The event of a bulk copy's read of global memory, or NULL. */
  Event *global;
} Pending;

/* Links asynchronous accesses to the mbarrier at `offset`. Its phase `phase` completes the pending
   accesses of `warp` and `kind` whose events lie from `first` to `last`. */
typedef struct {
  uint32_t offset, phase, warp, kind, first, last;
  /* The block that holds the events. It differs from the mbarrier's block only for PENDING_SEND. */
  struct BlockState *owner;
} MbarrierLink;

/* The sanitizer's state for one mbarrier: the count of completed phases, and the vector clocks of
   all arrivals so far (`gathering`) and of the completed phases (`completed`). */
typedef struct {
  uint32_t offset, count;
  Clock gathering, completed;
  bool hears_others;
  MbarrierUses uses;
} Phases;

typedef struct {
  Pending *pending;
  MbarrierLink *links;
  Phases *barriers;
  uint32_t pending_room, link_room, barrier_room;
  /* The fields from here on are zeroed when a block starts. */
  uint32_t pending_count, link_count, barrier_count;
} Asynchrony;

typedef struct BlockState {
  /* `shadow` must be the first field, since `owner_of` casts a pointer to it. */
  Shadow shadow;
  Asynchrony asynchrony;
  History history;
  DeferredReads deferred;
  /* The state of `proxies.h`, which is valid only if the kernel uses the async proxy. */
  struct ProxyState *proxies;
  uint32_t first_event, next_event, event_room;
  /* While `next_event` has this value, all the events in the history are atomics. */
  uint32_t end_of_atomics;
  /* `now` is the block's clock. Accesses with a timestamp below `settled` happen before all later
     accesses of the block. `fences` works as a Clock's does, for all warps of the block. */
  uint32_t now, settled, fences;
  /* The vector clocks of what fences have released in the block, and of each named barrier. */
  Clock fenced, barriers[BARRIERS];
  /* The vector clock of what had been released when the cluster barrier last completed. */
  Clock met;
  uint32_t barriers_in_use;
  size_t cell_room, bit_room, warp_room, stack_room;
  WarpState *warps;
  uint8_t *stack_taints;
  struct BlockFootprints *footprints;
  /* The last access to this block's shared memory by another block. `lanes` is zero if none. */
  Event remote_access;
  Synchronisation synchronisation;
  /* NULL until the Block first uses tensor memory. */
  struct TensorState *tensor;
} BlockState;

INLINE BlockState *owner_of(const Shadow *shared) { return (BlockState *)shared; }

typedef struct WorkerState {
  SiteCache *site_caches;
  uint32_t next_event, last_event;
  uint64_t stamp;
  Origin origins[ORIGINS];
  /* The buffer of taint marks that `bulk_taints.c` uses. */
  uint8_t *marks;
  size_t mark_room;
  /* An event that is known to happen before the asynchronous access being checked. */
  uint32_t harmless;
  /* The worker's state for hang detection, in `hangs.c`. */
  int64_t spent;
  uint64_t strides;
  uint32_t stuck_in;
  FlagRead flag_read;
} WorkerState;

typedef struct RunState {
  pthread_mutex_t lock;
  /* A tree of the storages' Shadows. */
  void *shadows;
  /* For each warp of each block, the timestamp up to which fences have released its accesses. */
  uint32_t *_Atomic released;
  GridFences grid_fences[GRID_FENCE_KINDS];
  /* The state of `bounds.c`: the flags of each pointer parameter and variable, and the findings
   * that wait for the launch's end. */
  uint8_t *root_flags;
  struct Deferred *deferred;
  /* The list of storages that `global_copies.c` checks when the launch ends. */
  struct Overwritten *overwritten;
  /* The list of `tainted_addresses.c`. */
  struct TaintedAddress *_Atomic tainted_addresses;
  /* The launch's state for hang detection, in `hangs.c`. */
  uint32_t last_window, working, stuck;
  bool is_confirming, has_concurrent_writer;
  _Alignas(64) atomic_uint window;
  _Alignas(64) atomic_uint fences;
} RunState;

INLINE WarpState *state_of(const Warp *warp) { return warp->sanitizer; }

/* Returns the number of a new event in global memory. */
INLINE uint32_t next_global(Warp *warp) {
  WorkerState *sanitizer = warp->worker->sanitizer;
  if (sanitizer->next_event == sanitizer->last_event) claim_events(warp);
  return sanitizer->next_event++;
}

/* Returns `memory` if it has room for `size` bytes. Otherwise frees it, and returns a new zeroed
   allocation, or NULL. */
void *with_room(void *memory, size_t *room, size_t size);
/* Returns the 64-bit parameter at `offset`, or from FIRST_VARIABLE on a variable's address. */
uint64_t parameter_at(const Run *run, int32_t offset);
