/* The sanitizer's interface to the runtime, and the state that its checks share. Every check but
   that of `bounds.c` needs Run.is_sanitized. */
#pragma once

#include <pthread.h>
#include <string.h>

#include "asynchrony.h"

/* A cell of shadow memory, which identifies an access to some bytes. It packs the number of an
   Event, the flag CELL_AGREED, and a lane. */
typedef uint32_t Cell;
/* CELL_AGREED marks an atomic, or a value that several threads have stored alike. */
enum { CELL_AGREED = WARP, EVENT_SHIFT = 6, MAX_EVENTS = 1 << 26 };

/* The timestamp of an asynchronous access that no thread has yet seen complete. */
#define STILL_RUNNING UINT32_MAX

/* One instruction's access by one warp. */
typedef struct {
  uint32_t block, lanes;
  /* `time` is the timestamp on the block's clock. `fences` counts the grid's fences until then. */
  uint32_t time, fences;
  uint32_t instruction : 23, warp : 5, strength : 2, writes : 1;
  /* Whether a copy engine or a tensor core makes the access, outside any thread's program order. */
  uint32_t is_of_no_thread : 1;
} Event;

/* The events that cells refer to. Events numbered below `oldest` happen before all later accesses,
   so a cell never needs clearing. */
typedef struct {
  Event *events;
  uint32_t oldest;
  /* Events below `recent` are ordered within their block, and are kept only for the other blocks of
     the cluster. */
  uint32_t recent;
} History;

/* The shadow memory of one storage during a launch, or of a block's shared memory. */
typedef struct {
  Region region;
  /* The address that the first bit of `written`, and the first cell, stand for. */
  uint64_t base;
  uint8_t *written;
  /* For shared memory, the bitmap of uninitialised bytes that were computed from other such
     bytes. */
  uint8_t *computed;
  /* For global memory, the Storage's `unwrite` hook, and whether the launch has called it. */
  Unwrite *unwrite;
  atomic_bool holds_copies;
  /* Whether `note_updates` has found an in-place update that stores an uninitialised value. */
  atomic_bool has_uninitialised_update;
  /* Each array has one cell for 2^grain bytes. All are NULL until the launch may write here. */
  Cell *_Atomic writers, *first_readers, *last_readers;
  uint32_t grain;
  bool is_shared, has_readers, has_computed;
  const History *history;
} Shadow;

/* A worker's cache for one instruction: the memory that it last accessed, and its event there. */
typedef struct {
  Shadow *shadow;
  uint8_t *footprint;
  Cell cell;
} SiteCache;

/* The lanes of one access that fall into one Shadow. Offsets count from the Shadow's base. */
typedef struct {
  Warp *warp;
  const Access *access;
  SiteCache *site_cache;
  Shadow *shadow;
  uint32_t mask;
  /* Lane 0's offset, to which the Access's offsets are added. It is unused with `addresses`. */
  uint64_t start;
  const uint64_t *addresses;
  /* No lane accesses a byte outside [low, high). `is_dense` says that all lanes are active and
     contiguous. */
  uint64_t low, high;
  bool is_dense;
  /* The active lanes, less those known to share their address with a lower lane (`first_lanes`) or
     with a higher lane (`last_lanes`). */
  uint32_t first_lanes, last_lanes;
} WarpAccess;

INLINE uint64_t offset_of(const WarpAccess *warp_access, uint32_t lane) {
  if (warp_access->addresses) return warp_access->addresses[lane] - warp_access->shadow->base;
  return warp_access->start + warp_access->access->offsets[lane] * warp_access->access->scale;
}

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
} Origin;

/* A vector clock over the warps of a block. A warp's accesses with a timestamp below `of[warp]`
   happen before the next access of the clock's holder. An access by another block happens before it
   too, if one of the grid's first `fences` - 1 fences followed that access. */
typedef struct {
  uint32_t of[MAX_WARPS], fences;
} Clock;

typedef struct {
  Clock clock;
  /* The number of asynchronous groups of each kind that the warp has committed. */
  uint32_t groups[PENDING_GROUPS];
  /* The warp's last store, and the lanes that made it. */
  const Access *last_store;
  uint32_t last_lanes;
  bool has_stack_taints;
  /* `rows` has a vector clock for each lane, over the warp's lanes. It is set up when only some of
     the lanes first take part in a warp collective. */
  bool has_rows;
  uint32_t rows[WARP][WARP];
} WarpState;

typedef struct {
  uint32_t event, warp, kind, group;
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
} Phases;

typedef struct {
  Pending *pending;
  MbarrierLink *links;
  Phases *barriers;
  uint32_t pending_room, link_room, barrier_room;
  /* The last `tcgen05.mma` to write each tile of tensor memory, of 16 lanes by 8 columns. */
  Cell tensor_writers[TENSOR_LANES / 16][TENSOR_COLUMNS / 8];
  /* The fields from here on are zeroed when a block starts. */
  uint32_t pending_count, link_count, barrier_count;
} Asynchrony;

typedef struct BlockState {
  /* `shadow` must be the first field, since `owner_of` casts a pointer to it. */
  Shadow shadow;
  Asynchrony asynchrony;
  History history;
  uint32_t first_event, next_event, event_room;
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
  /* The last access to this block's shared memory by another block. `lanes` is zero if none. */
  Event remote_access;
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
} WorkerState;

typedef struct RunState {
  pthread_mutex_t lock;
  /* A tree of the storages' Shadows. */
  void *shadows;
  /* For each warp of each block, the timestamp up to which fences have released its accesses. */
  uint32_t *_Atomic released;
  /* The state of `bounds.c`. `followed` has a bit for each parameter through which the launch has
     accessed that parameter's own storage. */
  uint64_t followed;
  Fault deferred;
  /* The list of storages that `global_copies.c` checks when the launch ends. */
  struct Overwritten *overwritten;
  /* The launch's state for hang detection, in `hangs.c`. */
  uint32_t last_window, working, stuck;
  bool is_confirming, has_concurrent_writer;
  _Alignas(64) atomic_uint window;
  _Alignas(64) atomic_uint fences;
} RunState;

INLINE WarpState *state_of(const Warp *warp) { return &warp->block->sanitizer->warps[warp->index]; }

/* state.c. A result of false means that memory has run out. */
bool begin_sanitizer(Run *run);
void end_sanitizer(Run *run);
/* Returns `memory` if it has room for `size` bytes. Otherwise frees it, and returns a new zeroed
   allocation, or NULL. */
void *with_room(void *memory, size_t *room, size_t size);
bool prepare_worker(Worker *worker);
void release_worker(Worker *worker);
bool prepare_block(const Run *run, Block *block);
void begin_block(Worker *worker, Block *block);
void free_block_state(Block *block);

/* findings.c */
/* Returns whether a finding of this kind at this instruction would be kept. */
bool is_new_finding(const Run *run, ExitReason kind, uint32_t number);
void add_finding(Run *run, const Fault *fault);
/* Fills in the memory that a fault is about. */
void locate_fault(Fault *fault, const Run *run, const Access *access, const Shadow *shadow,
                  uint64_t offset);

/* bounds.c. Checks one lane's address. Returns the part of `reachable` in which this instruction
   needs no further bounds check. */
Region check_bounds(Warp *warp, uint32_t lane, const Access *access, Region reachable, bool writes);
void report_deferred(Run *run);
uint64_t parameter_at(const Run *run, int32_t offset);

/* shadows.c */
/* Returns the Shadow for an address, or NULL if the memory is not sanitized. */
Shadow *shadow_at(Warp *warp, uint64_t address, bool writes);
bool begin_history(void);
void drop_shadows(Run *run);
uint32_t next_shared(Warp *warp, BlockState *sanitizer);
/* Returns the cell for this access, with the lane left as zero. */
Cell event_of(const WarpAccess *warp_access, bool writes);

/* accesses.c. `start` is the result of whole_warp. */
const Taints *kg_sanitize_load(ACCESS);
void store_sanitized(ACCESS, char *start, const uint8_t *rows);

/* races.c. `rows` has the values of a store, and is NULL for an atomic. */
/* Checks and records a read. Returns the lanes whose values are a race only if they are used, and
   puts the conflicting write of each such lane in `writers`. */
uint32_t check_read(const WarpAccess *warp_access, Cell writers[WARP]);
/* Returns the thread and the instruction that a cell of `shadow` identifies. */
Actor actor_in(const Run *run, const Shadow *shadow, Cell cell);
/* Checks a write. Returns the lanes that store the value that another thread has stored there. */
uint32_t check_write(const WarpAccess *warp_access, const uint8_t *rows);
void record_write(const WarpAccess *warp_access, const uint8_t *rows, uint32_t agreeing);

/* Writes the description of a race into `fault`. `what` names the memory that both sides access. */
void describe_race(Fault *fault, const char *what, bool writes, const Event *other);

/* order.c */
void join(Clock *restrict into, const Clock *restrict from);
/* Releases the warp's vector clock into `into`. The warp's accesses so far, and all that happen
   before them, then happen before any thread that acquires `into`. */
void release_into(Warp *warp, Clock *into);
void kg_release(Warp *warp, uint32_t to_the_grid);
void note_arrival(Warp *warp, uint32_t id);
void order_by_barrier(Block *block, uint32_t id, uint32_t waiting_warps);
/* Returns whether the accesses of all the event's lanes happen before the warp's next access. */
bool precedes_warp(const Warp *warp, const Event *event);
/* Returns whether the event is this warp's, and its access by lane `from` happens before the next
   access by lane `to`. */
bool precedes_lane(const Warp *warp, const Event *event, uint32_t from, uint32_t to);
/* Joins into `clock` all that has been released by now, as `block` sees it. */
void acquire_into(Clock *clock, const Block *block);
void kg_acquire(Warp *warp);
void order_by_cluster(const Cluster *cluster, const Run *run);

/* remote_shared.c. A block must outlast all accesses that the other blocks of its cluster make to
   its shared memory. */
void note_remote_access(Warp *warp, const Shadow *shared, const Event *event);
void check_last_remote_access(Block *block);

/* taints.c. These functions read and write the taints in the Scratch. */
extern const Taints NO_TAINTS;
/* Sets the bits for a whole warp's contiguous accesses of `size` bytes each. `offset` is a multiple
   of 8. One loop of 4-byte stores would do, but it makes all checks about 4% slower. */
INLINE void set_run(uint8_t *bits, uint64_t offset, uint32_t size) {
  uint8_t *start = bits + offset / 8;
  if (size < 4) {
    memset(start, 0xFF, 4);
    memset(start + 4 * size - 4, 0xFF, 4);
  }
  for (uint32_t at = 0; at < size / 4; at++) memset(start + 16 * at, 0xFF, 16);
}
void set_bits(const WarpAccess *warp_access, uint8_t *bits, bool atomically);
/* Returns the lanes that read an uninitialised byte. */
uint32_t uninitialised_lanes(const WarpAccess *warp_access);
/* Taints the values that `lanes` load. A racing value is tainted whole and counts as computed, so
   that even a plain copy of it to global memory is reported. */
void taint_lanes(const WarpAccess *warp_access, uint32_t lanes, bool is_race);
/* Returns the lanes of `mask` that are about to store a tainted value. */
uint32_t tainted_lanes(const Warp *warp, const Access *access, uint32_t mask);
void store_taints(const WarpAccess *warp_access);
/* Marks bytes as uninitialised. `bytes` and `computed` have a bit for each byte of an aligned
   access at `offset`. */
void mark_uninitialised(Shadow *shadow, uint64_t offset, uint32_t bytes, uint32_t computed);

/* origins.c. `sources` is as in an Access. */
/* Records a load that returned tainted values. `writers` is NULL unless the cause is a race. */
void note_origin(const WarpAccess *warp_access, uint32_t lanes, const Cell *writers);
/* Records that a bulk copy has read the uninitialised byte at `offset`. */
void note_bulk_origin(const Issuer *by, const Shadow *shadow, uint64_t offset);
/* Returns a fault for a tainted value, with an empty description. Its actor is the load that the
   value came from. Its `other` is instruction `number`, or in a race the conflicting write. */
Fault trace_value(Warp *warp, uint32_t lanes, uint32_t number, uint64_t sources);
/* Returns the memory that a tainted value was loaded from, or NULL if that is not known. */
const Shadow *source_of_value(const Warp *warp, uint64_t sources);
void kg_undefined(Warp *warp, uint32_t lanes, uint32_t number, uint32_t use, uint64_t sources);

/* global_copies.c */
/* Prepares for a copy of uninitialised bytes to global memory. Returns whether the bytes can be
   marked as uninitialised there. */
bool begin_uninitialised_copy(Warp *warp, Shadow *to, uint32_t lanes, uint32_t number,
                              uint64_t sources);
/* Notes in-place updates. Call it before `lanes` store wholly uninitialised values to global
   memory. */
void note_updates(const WarpAccess *warp_access, uint32_t lanes);
void check_overwritten(Run *run);

/* The bits of a taint mark, which is one byte that holds the taint of one byte of data. */
enum { MARK_UNINITIALISED = 1, MARK_COMPUTED = 2 };

/* bulk_taints.c. Each `marks` array has a taint mark for each byte of a copy. */
/* Returns `size` zeroed marks, in a buffer that is valid until the next call. */
uint8_t *new_marks(Warp *warp, size_t size);
void load_global_marks(const BulkGlobal *from, uint64_t address, size_t size, uint8_t *marks);
/* Returns the marks of a range, or NULL if all its bytes are initialised or it is not sanitized. */
const uint8_t *load_shared_marks(const Issuer *by, Place from, uint32_t size);
/* Call `store_shared_marks` and `store_global_marks` after the bytes have been noted as written. */
void store_shared_marks(Place to, BulkLayout layout);
void store_global_marks(const BulkGlobal *to, uint64_t address, size_t size, const uint8_t *marks,
                        bool reduces);

/* stacks.c. The lanes' addresses are in the Scratch, and an address outside the stacks is skipped.
   `has_some` and the result say whether the Scratch holds this load's taints yet. */
bool load_stack_taints(Warp *warp, const Access *access, uint32_t lanes, bool has_some);
void store_stack_taints(Warp *warp, const Access *access, uint32_t lanes);

/* pending.c. `begin_asynchronous`, `end_at_mbarrier` and `kg_wait_group` do nothing unless all
   checks are on. */
/* Records a pending asynchronous access. Returns its event in `block`, or zero if not sanitized. */
uint32_t begin_asynchronous(Warp *warp, Block *block, uint32_t lanes, uint32_t number,
                            uint32_t kind, bool writes);
/* Makes the mbarrier's current phase complete the event `only`. If `only` is zero, the phase
   completes all accesses of this kind that the warp has begun. */
void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only);
void kg_wait_group(Warp *warp, uint32_t kind, uint32_t left, uint32_t takes_all);
void kg_commit_group(Warp *warp, uint32_t kind);
void note_new_mbarrier(const Issuer *by, Place place);
void note_signal(const Issuer *by, Place place);
void note_phase(const Issuer *by, Place place);
void note_phase_seen(const Issuer *by, Place place);
/* Drops the events before the oldest pending one. It is called at a barrier of the whole block. */
void forget_ended(BlockState *sanitizer);

/* ranges.c */
/* Returns whether all bits in [from, to) have the value `set`. */
bool are_all(bool set, const uint8_t *bits, uint64_t from, uint64_t to);
void check_bulk_global(BulkGlobal *global, uint64_t address, uint64_t size);
void mark_shared(Place place, uint32_t size);
void read_range(Warp *warp, uint32_t reader, uint32_t offset, uint32_t size);
/* Checks and records a matrix instruction's read of 16 bytes. Tiles are written whole, so only the
   first cell of the 16 bytes is sanitized. */
void read_piece(Warp *warp, uint32_t reader, uint32_t offset);
void write_asynchronously(const Issuer *by, Place to, uint32_t size, Place barrier);
/* `write_tensor_columns` records a write, and `read_tensor_columns` checks a read, of some columns
   of tensor memory. Both cover the group of 16 lanes that `lane` is in. */
void write_tensor_columns(Block *block, uint32_t writer, uint32_t lane, uint32_t first,
                          uint32_t count);
void read_tensor_columns(const Issuer *by, uint32_t lane, uint32_t first, uint32_t count);

/* waits.c */
void check_absent_lanes(const WarpSplit *waiter);
void check_absent_threads(const WarpSplit *waiter);

/* hangs.c */
INLINE bool suspects_hang(const Run *run) {
  return atomic_load_explicit(&run->sanitizer->window, memory_order_relaxed);
}
void note_change(Run *run);
void note_spent(Worker *worker, int64_t spent);
void observe(Worker *worker, WarpSplit *split);
void look_for_hang(Worker *worker);
