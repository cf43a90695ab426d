/* What the runtime calls, and what the checks share. All but `bounds.c` need Run.is_sanitized. */
#pragma once

#include <pthread.h>
#include <string.h>

#include "asynchrony.h"

/* Who last touched some bytes: the number of an Event, the flag below, and a lane. */
typedef uint32_t Cell;
/* The flag is for an atomic, and for a value that several threads have stored alike. */
enum { CELL_AGREED = WARP, EVENT_SHIFT = 6, MAX_EVENTS = 1 << 26 };

/* The time of an asynchronous access that no thread has seen end. */
#define STILL_RUNNING UINT32_MAX

/* One instruction's access by one warp. */
typedef struct {
  uint32_t block, lanes;
  /* Its block's clock, and how many fences the whole grid had made. */
  uint32_t time, fences;
  uint32_t instruction : 23, warp : 5, strength : 2, writes : 1;
  /* The work of a unit that copies or multiplies, which follows no thread's order. */
  uint32_t is_of_no_thread : 1;
} Event;

/* Those before `floor` are ordered before all that is to come, so a cell never needs clearing. */
typedef struct {
  Event *events;
  uint32_t floor;
  /* Those before this are ordered within their block, and kept for the rest of its cluster. */
  uint32_t recent;
} History;

/* What is known of one storage during a launch, or of a block's shared memory. */
typedef struct {
  Region region;
  /* The address of the first bit of `written`, and of the first cell. */
  uint64_t base;
  uint8_t *written;
  /* In shared memory: which of the unwritten bytes hold something computed from such bytes. */
  uint8_t *computed;
  /* In global memory: the Storage's, and whether the launch has called it. */
  Unwrite *unwrite;
  atomic_bool holds_copies;
  /* Whether `note_updates` has found an update in place to an unwritten value. */
  atomic_bool has_unwritten_update;
  /* One of each for 2^grain bytes. NULL until the launch may write here. */
  Cell *_Atomic writers, *first_readers, *last_readers;
  uint32_t grain;
  bool is_shared, has_readers, has_computed;
  const History *history;
} Shadow;

/* What one instruction last reached on one worker, and the event that it made there. */
typedef struct {
  Shadow *shadow;
  uint8_t *footprint;
  Cell cell;
} SiteCache;

/* The lanes of one access that fall into one Shadow. Offsets count from its base. */
typedef struct {
  Warp *warp;
  const Access *access;
  SiteCache *site_cache;
  Shadow *shadow;
  uint32_t mask;
  /* Lane 0's, which the access's own offsets are added to, unless there are `addresses`. */
  uint64_t start;
  const uint64_t *addresses;
  /* No lane reaches outside these. `is_dense` if all lanes are active and follow one another. */
  uint64_t low, high;
  bool is_dense;
  /* The active lanes, but for those whose address a lower one has too, or a higher one. */
  uint32_t first_lanes, last_lanes;
} WarpAccess;

INLINE uint64_t offset_of(const WarpAccess *warp_access, uint32_t lane) {
  if (warp_access->addresses) return warp_access->addresses[lane] - warp_access->shadow->base;
  return warp_access->start + warp_access->access->offsets[lane] * warp_access->access->scale;
}

/* The last time that a load gave values which must not be used. */
typedef struct {
  uint64_t stamp, block;
  uint32_t warp, lanes;
  /* These three are as in the load's Access. */
  uint32_t number, size;
  const Root *roots;
  const Shadow *shadow;
  uint64_t offsets[WARP];
  /* For values that other threads of the block have written, with no order: each lane's writer. */
  bool is_race;
  Cell writers[WARP];
} Origin;

/* A warp's accesses before `of[warp]` are ordered before what its holder does next. So are those
   of other blocks that were followed by one of the grid's first `fences` - 1 fences. */
typedef struct {
  uint32_t of[MAX_WARPS], fences;
} Clock;

typedef struct {
  Clock clock;
  /* How many groups of each kind it has committed. */
  uint32_t groups[PENDING_GROUPS];
  /* Its last store, and the lanes that made it. */
  const Access *last_store;
  uint32_t last_lanes;
  bool has_stack_taints;
  /* The same as a Clock, for each lane. It is set up when only some lanes first meet. */
  bool has_rows;
  uint32_t rows[WARP][WARP];
} WarpState;

typedef struct {
  uint32_t event, warp, kind, group;
} Pending;

/* That phase of that mbarrier ends what is pending of this warp and kind, within these events. */
typedef struct {
  uint32_t offset, phase, warp, kind, first, last;
  /* The block that has the events. Only a PENDING_SEND is another's than the mbarrier's. */
  struct BlockState *owner;
} MbarrierLink;

/* An mbarrier: how many of its phases have completed, and what has arrived. */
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
  /* The last product into each 16 lanes by 8 columns of tensor memory. */
  Cell tensor_writers[TENSOR_LANES / 16][TENSOR_COLUMNS / 8];
  /* All from here on starts as zeros in each block. */
  uint32_t pending_count, link_count, barrier_count;
} Asynchrony;

typedef struct BlockState {
  /* It comes first, for `owner_of`. */
  Shadow shadow;
  Asynchrony asynchrony;
  History history;
  uint32_t first_event, next_event, event_room;
  /* All before `settled` is ordered before all that follows, as are the `fences` of a Clock. */
  uint32_t now, settled, fences;
  /* What fences have released within the block, and what has arrived at each named barrier. */
  Clock fenced, barriers[BARRIERS];
  /* What had been released when its cluster's barrier last completed. */
  Clock met;
  uint32_t barriers_in_use;
  size_t cell_room, bit_room, warp_room, stack_room;
  WarpState *warps;
  uint8_t *stack_taints;
  /* The last access to its memory by another block of the cluster. It has no lanes if none. */
  Event remote_access;
} BlockState;

INLINE BlockState *owner_of(const Shadow *shared) { return (BlockState *)shared; }

typedef struct WorkerState {
  SiteCache *site_caches;
  uint32_t next_event, last_event;
  uint64_t stamp;
  Origin origins[ORIGINS];
  /* For `bulk_taints.c`. */
  uint8_t *marks;
  size_t mark_room;
  /* An event that is known to come before the asynchronous access in hand. */
  uint32_t harmless;
  /* For `hangs.c`. */
  int64_t spent;
  uint64_t strides;
  uint32_t stuck_in;
} WorkerState;

typedef struct RunState {
  pthread_mutex_t lock;
  /* A tree of the storages' Shadows. */
  void *shadows;
  /* For each warp of each block: the time up to which its fences have released its accesses. */
  uint32_t *_Atomic released;
  /* For `bounds.c`: a bit for each parameter that has led into its own storage. */
  uint64_t followed;
  Fault doubted;
  /* For `carrying.c`. */
  struct Overwritten *overwritten;
  /* For `hangs.c`. */
  uint32_t last_window, working, stuck;
  bool is_confirming, has_concurrent_writer;
  _Alignas(64) atomic_uint window;
  _Alignas(64) atomic_uint fences;
} RunState;

INLINE WarpState *state_of(const Warp *warp) { return &warp->block->sanitizer->warps[warp->index]; }

/* state.c. Those that return false are out of memory. */
bool begin_sanitizer(Run *run);
void end_sanitizer(Run *run);
/* Memory that has to grow comes back as zeros, or NULL. */
void *with_room(void *memory, size_t *room, size_t size);
bool prepare_worker(Worker *worker);
void release_worker(Worker *worker);
bool prepare_block(const Run *run, Block *block);
void begin_block(Worker *worker, Block *block);
void free_block_state(Block *block);

/* findings.c */
/* Whether a finding of this kind at this instruction would be kept. */
bool is_news(const Run *run, ExitReason kind, uint32_t number);
void add_finding(Run *run, const Fault *fault);
/* Fills in the memory that a fault is about. */
void locate_fault(Fault *fault, const Run *run, const Access *access, const Shadow *shadow,
                  uint64_t offset);

/* bounds.c. Returns the part of `reachable` in which this instruction need not ask again. */
Region check_bounds(Warp *warp, uint32_t lane, const Access *access, Region reachable, bool writes);
void settle_doubt(Run *run);
uint64_t parameter_at(const Run *run, int32_t offset);

/* shadows.c */
/* NULL for memory that is not watched. */
Shadow *shadow_at(Warp *warp, uint64_t address, bool writes);
bool begin_history(void);
void drop_shadows(Run *run);
uint32_t next_shared(Warp *warp, BlockState *sanitizer);
/* The cell for this access, less its lane. */
Cell event_of(const WarpAccess *warp_access, bool writes);

/* accesses.c. `start` is what whole_warp gave. */
const Taints *kg_sanitize_load(ACCESS);
void store_sanitized(ACCESS, char *start, const uint8_t *rows);

/* races.c. `rows` has the values of a store, and is NULL for an atomic. */
/* Returns the lanes whose values are a race only if they are used, and gives each one's writer. */
uint32_t check_read(const WarpAccess *warp_access, Cell writers[WARP]);
/* The thread that a cell of this memory names. */
Actor actor_in(const Run *run, const Shadow *shadow, Cell cell);
/* Returns the lanes that store what another thread has stored there. */
uint32_t check_write(const WarpAccess *warp_access, const uint8_t *rows);
void record_write(const WarpAccess *warp_access, const uint8_t *rows, uint32_t agreeing);

/* Fills in the deed. `what` is that which both have touched. */
void word_race(Fault *fault, const char *what, bool writes, const Event *other);

/* order.c */
void join(Clock *restrict into, const Clock *restrict from);
/* All that this warp has done, or knows of, comes before whoever takes that clock. */
void release_into(Warp *warp, Clock *into);
void kg_release(Warp *warp, uint32_t to_the_grid);
void note_arrival(Warp *warp, uint32_t id);
void order_by_barrier(Block *block, uint32_t id, uint32_t waiting_warps);
/* Whether all lanes of this event come before all of this warp, and whether these two lanes do. */
bool precedes_warp(const Warp *warp, const Event *event);
bool precedes_lane(const Warp *warp, const Event *event, uint32_t from, uint32_t to);
/* Adds all that has been released by now, as this block sees it. */
void acquire_into(Clock *clock, const Block *block);
void kg_acquire(Warp *warp);
void order_by_cluster(const Cluster *cluster, const Run *run);

/* remote_shared.c. A block's shared memory must outlast all that the rest of its cluster does to
 * it. */
void note_remote_access(Warp *warp, const Shadow *shared, const Event *event);
void check_last_remote_access(Block *block);

/* unwritten.c. Taints are those of the Scratch. */
extern const Taints NO_TAINTS;
/* For a whole warp's adjacent accesses of `size` bytes each, from a multiple of 8. One loop of
   4-byte stores would do, but it makes all checks about 4% slower. */
INLINE void set_run(uint8_t *bits, uint64_t offset, uint32_t size) {
  uint8_t *start = bits + offset / 8;
  if (size < 4) {
    memset(start, 0xFF, 4);
    memset(start + 4 * size - 4, 0xFF, 4);
  }
  for (uint32_t at = 0; at < size / 4; at++) memset(start + 16 * at, 0xFF, 16);
}
void set_bits(const WarpAccess *warp_access, uint8_t *bits, bool atomically);
/* The lanes that read a byte which nothing has written. */
uint32_t unwritten_lanes(const WarpAccess *warp_access);
/* A racing value is tainted whole, and counts as computed, so that not even a copy may keep it. */
void taint_lanes(const WarpAccess *warp_access, uint32_t lanes, bool is_race);
/* Those of `mask` whose values are about to be stored with a taint. */
uint32_t tainted_lanes(const Warp *warp, const Access *access, uint32_t mask);
void store_taints(const WarpAccess *warp_access);
/* `bytes` and `computed` have a bit for each byte of an aligned access at that offset. */
void mark_unwritten(Shadow *shadow, uint64_t offset, uint32_t bytes, uint32_t computed);

/* origins.c. `sources` is as in an Access. */
/* With `writers`, it is a race. */
void note_origin(const WarpAccess *warp_access, uint32_t lanes, const Cell *writers);
/* For a bulk copy that reads the unwritten byte at this offset. */
void note_bulk_origin(const Issuer *by, const Shadow *shadow, uint64_t offset);
/* With no deed. Its actor is the load that the value came from, and `other` is this instruction. */
Fault trace_value(Warp *warp, uint32_t lanes, uint32_t number, uint64_t sources);
/* The memory that a tainted value was loaded from, or NULL if that is not known. */
const Shadow *source_of_value(const Warp *warp, uint64_t sources);
void kg_undefined(Warp *warp, uint32_t lanes, uint32_t number, uint32_t use, uint64_t sources);

/* carrying.c */
/* Before unwritten bytes are copied to global memory. Returns whether they can be marked there. */
bool begin_carrying(Warp *warp, Shadow *to, uint32_t lanes, uint32_t number, uint64_t sources);
/* Call this before these lanes store values with no written byte to global memory. */
void note_updates(const WarpAccess *warp_access, uint32_t lanes);
void check_overwritten(Run *run);

/* The taint of one byte, where each byte has a byte for it. */
enum { MARK_UNWRITTEN = 1, MARK_COMPUTED = 2 };

/* bulk_taints.c. Each array has a mark for each byte. */
/* Zeros, in memory that lasts until the next call. */
uint8_t *new_marks(Warp *warp, size_t size);
void load_global_marks(const Stretch *from, uint64_t address, size_t size, uint8_t *marks);
/* NULL if all are written, or nothing is watched. */
const uint8_t *load_shared_marks(const Issuer *by, Place from, uint32_t size);
/* These two come after the bytes have been noted as written. */
void store_shared_marks(Place to, Cargo cargo);
void store_global_marks(const Stretch *to, uint64_t address, size_t size, const uint8_t *marks,
                        bool reduces);

/* stacks.c. The lanes' addresses are in the Scratch, and any outside the stacks is passed over.
   `has_some` and the result say whether the Scratch holds this load's taints yet. */
bool load_stack_taints(Warp *warp, const Access *access, uint32_t lanes, bool has_some);
void store_stack_taints(Warp *warp, const Access *access, uint32_t lanes);

/* pending.c. The first three do nothing unless all checks are on. */
/* Returns its event in that block, or else zero. */
uint32_t begin_asynchronous(Warp *warp, Block *block, uint32_t lanes, uint32_t number,
                            uint32_t kind, bool writes);
/* Its current phase ends this event, or with zero all of this kind that the warp has begun. */
void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only);
void kg_wait_group(Warp *warp, uint32_t kind, uint32_t left, uint32_t takes_all);
void kg_commit_group(Warp *warp, uint32_t kind);
void note_new_mbarrier(const Issuer *by, Place place);
void note_signal(const Issuer *by, Place place);
void note_phase(const Issuer *by, Place place);
void note_phase_seen(const Issuer *by, Place place);
/* At a barrier of all threads. */
void forget_ended(BlockState *sanitizer);

/* ranges.c */
/* Whether the bits from `from` up to `to` are all set, or with false all clear. */
bool are_all(bool set, const uint8_t *bits, uint64_t from, uint64_t to);
void sanitize_stretch(Stretch *stretch, uint64_t address, uint64_t size);
void mark_shared(Place place, uint32_t size);
void read_range(Warp *warp, uint32_t reader, uint32_t offset, uint32_t size);
/* Tiles are written whole, so a matrix instruction has only the first cell of each 16 bytes
 * watched. */
void read_piece(Warp *warp, uint32_t reader, uint32_t offset);
void write_asynchronously(const Issuer *by, Place to, uint32_t size, Place barrier);
/* These two watch some columns of the group of 16 lanes that `lane` is in. */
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
