/* What the runtime calls, and what the checks share. All but `bounds.c` need Run.is_watched. */
#pragma once

#include <pthread.h>

#include "addresses.h"

/* Who last touched some bytes: the number of an Event, the flag below, and a lane. */
typedef uint32_t Cell;
/* The flag is for an atomic, and for a value that several threads have stored alike. */
enum { CELL_AGREED = WARP, EVENT_SHIFT = 6, MOST_EVENTS = 1 << 26 };

/* One instruction's access by one warp. */
typedef struct {
  uint32_t block, lanes;
  /* Its block's clock, and how many fences the whole grid had made. */
  uint32_t time, fences;
  uint32_t instruction : 24, warp : 5, strength : 2, writes : 1;
} Event;

/* Those before `floor` are ordered before all that is to come, so a cell never needs clearing. */
typedef struct {
  Event *events;
  uint32_t floor;
} History;

/* What is known of one storage during a launch, or of a block's shared memory. */
typedef struct {
  Region region;
  /* The address of the first bit of `written`, and of the first cell. */
  uint64_t base;
  uint8_t *written;
  /* One of each for 2^grain bytes. NULL until the launch may write here. */
  Cell *_Atomic writers, *first_readers, *last_readers;
  uint32_t grain;
  bool is_shared, has_readers;
  const History *history;
} Shadow;

/* What one instruction last reached on one worker, and the event that it made there. */
typedef struct {
  Shadow *shadow;
  uint8_t *footprint;
  Cell cell;
} Spot;

/* The lanes of one access that fall into one Shadow. Offsets count from its base. */
typedef struct {
  Warp *warp;
  const Access *access;
  Spot *spot;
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
} Visit;

INLINE uint64_t offset_of(const Visit *visit, uint32_t lane) {
  if (visit->addresses) return visit->addresses[lane] - visit->shadow->base;
  return visit->start + visit->access->offsets[lane] * visit->access->scale;
}

/* The last time that a load gave values which must not be used. */
typedef struct {
  uint64_t stamp, block;
  uint32_t warp, lanes;
  const Access *access;
  const Shadow *shadow;
  uint64_t offsets[WARP];
  /* For values that another thread of the block has written, with no order: that thread. */
  bool is_race;
  Actor writer;
} Origin;

/* A warp's accesses before `of[warp]` are ordered before what its holder does next. So are those
   of other blocks that were followed by one of the grid's first `fences` - 1 fences. */
typedef struct {
  uint32_t of[MAX_WARPS], fences;
} Clock;

typedef struct {
  Clock clock;
  /* Its last store, and the lanes that made it. */
  const Access *last_store;
  uint32_t last_lanes;
  /* The same as a Clock, for each lane. It is set up when only some lanes first meet. */
  bool has_rows;
  uint32_t rows[WARP][WARP];
} WarpWatch;

typedef struct BlockWatch {
  Shadow shadow;
  History history;
  uint32_t first_event, next_event, event_room;
  /* All before `settled` is ordered before all that follows, as are the `fences` of a Clock. */
  uint32_t now, settled, fences;
  /* What fences have released within the block, and what has arrived at each named barrier. */
  Clock fenced, barriers[BARRIERS];
  uint32_t barriers_in_use;
  size_t cell_room, bit_room, warp_room;
  WarpWatch *warps;
} BlockWatch;

typedef struct WorkerWatch {
  Spot *spots;
  uint32_t next_event, last_event;
  uint64_t stamp;
  Origin origins[ORIGINS];
  /* For `hangs.c`. */
  int64_t spent;
  uint64_t strides;
  uint32_t stuck_in;
} WorkerWatch;

typedef struct RunWatch {
  pthread_mutex_t lock;
  /* A tree of the storages' Shadows. */
  void *shadows;
  /* For each warp of each block: the time up to which its fences have released its accesses. */
  uint32_t *_Atomic released;
  /* For `bounds.c`: a bit for each parameter that has led into its own storage. */
  uint64_t followed;
  Fault *doubted;
  /* For `hangs.c`. */
  uint32_t last_window, working, stuck;
  bool is_confirming, has_company;
  _Alignas(64) atomic_uint window;
  _Alignas(64) atomic_uint fences;
} RunWatch;

INLINE WarpWatch *watch_of(const Warp *warp) { return &warp->block->watch->warps[warp->index]; }

/* watches.c. Those that return false are out of memory. */
bool begin_watch(Run *run);
void end_watch(Run *run);
bool watch_worker(Worker *worker);
void release_worker(Worker *worker);
bool watch_block(const Run *run, Block *block);
void begin_block(Worker *worker, Block *block);
void free_block_watch(Block *block);

/* findings.c */
/* Whether a finding of this kind at this instruction would be kept. */
bool is_news(const Run *run, Ending kind, uint32_t number);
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
/* The cell for this access, less its lane. */
Cell event_of(const Visit *visit, bool writes);

/* accesses.c. `start` is what whole_warp gave. */
void store_watched(ACCESS, char *start, const uint8_t *rows);

/* races.c. `rows` has the values of a store, and is NULL for an atomic. */
/* Returns the lanes whose values are a race only if they are used, and one of their writers. */
uint32_t check_read(const Visit *visit, Actor *writer);
/* Returns the lanes that store what another thread has stored there. */
uint32_t check_write(const Visit *visit, const uint8_t *rows);
void record_write(const Visit *visit, const uint8_t *rows, uint32_t agreeing);

/* order.c */
void note_arrival(Warp *warp, uint32_t id);
void order_by_barrier(Block *block, uint32_t id, uint32_t waiting_warps);
/* Whether all lanes of this event come before all of this warp, and whether these two lanes do. */
bool precedes_warp(const Warp *warp, const Event *event);
bool precedes_lane(const Warp *warp, const Event *event, uint32_t from, uint32_t to);
void kg_acquire(Warp *warp);

/* unwritten.c. Taints are those of the Scratch. */
void set_bits(const Visit *visit, uint8_t *bits, bool atomically);
/* The lanes that read a byte which nothing has written. */
uint32_t unwritten_lanes(const Visit *visit);
void taint_lanes(const Visit *visit, uint32_t lanes, bool wholly);
/* With a `writer`, it is a race. */
void note_origin(const Visit *visit, uint32_t lanes, const Actor *writer);
void store_taints(const Visit *visit);
void kg_undefined(Warp *warp, uint32_t lanes, uint32_t number, uint32_t use, uint64_t sources);

/* waits.c */
void check_absent_lanes(const Fragment *waiter);
void check_absent_threads(const Fragment *waiter);

/* hangs.c */
INLINE bool suspects_hang(const Run *run) {
  return atomic_load_explicit(&run->watch->window, memory_order_relaxed);
}
void note_change(Run *run);
void note_spent(Worker *worker, int64_t spent);
void observe(Worker *worker, Fragment *fragment);
void look_for_hang(Worker *worker);
