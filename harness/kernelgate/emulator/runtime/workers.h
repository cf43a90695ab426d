/* How a grid runs. Each thread of the host is a worker, and runs whole blocks.

   A warp runs on a stack of its own until it has to wait. If some of its lanes must wait while
   others go on, it parts into splits, which take turns on that stack. */
#pragma once

#include <stdatomic.h>

#include "warp.h"

enum { MAX_WARPS = MAX_THREADS / WARP, BARRIERS = 16, LARGEST_CLUSTER = 16 };

/* A launch that is under way. */
typedef struct {
  const Grid *grid;
  GridResult *result;
  Specials specials;
  uint32_t threads, warps, shared_size, cluster_size;
  /* What starting a warp takes from the budget. */
  uint32_t warp_cost;
  uint64_t blocks, blocks_per_claim;
  const uint32_t (*tid)[MAX_THREADS];
  /* The index of the warp that takes each turn. */
  uint8_t turns[MAX_WARPS];
  /* NULL without checks. `is_sanitized` says that all are on, and then each Block has one too. */
  struct RunState *sanitizer;
  bool is_sanitized;
  /* Where cooperative groups keep the barrier of the whole grid. */
  _Alignas(64) uint32_t workspace[16];
  _Alignas(64) atomic_uint_fast64_t claimed, finished;
  atomic_int_fast64_t spent;
  atomic_bool stopped, helpers_called;
} Run;

typedef struct Stack {
  char *bottom, *top;
  /* The split whose frames are on it. */
  struct WarpSplit *owner;
  struct Stack *next_free;
} Stack;

typedef enum { READY, AT_COLLECTIVE, AT_BARRIER, AT_CLUSTER, AT_WARPGROUP } Waiting;

/* The search for a state that a split comes back to. `sanitizer/rt/hangs.c` explains it. */
typedef struct {
  uint64_t anchor, anchored_at, closed_at;
  uint32_t window, samples;
} Cycle;

typedef struct WarpSplit {
  Warp *warp;
  Stack *stack;
  char *pointer;
  /* Its frames, while another split has the stack. */
  char *saved;
  struct WarpSplit *next;
  uint32_t lanes;
  Waiting waiting;
  /* The instruction at which it waits, the kind of meeting or the barrier, and the lanes it names.
   */
  uint32_t number, place, named;
  /* What the wait gave: the lanes that were present, or a barrier's tally. */
  uint32_t answer;
  /* How often it has polled, and how often in a row these lanes alone have. */
  uint32_t polls, lone_polls, lone_lanes;
  Cycle cycle;
  /* The loop in which it last gave way, and the lanes that went round. */
  uint32_t loop, looping;
  /* The mbarrier that it has just tested in vain, and its worker's `signals` then. */
  const char *awaited;
  uint32_t signals;
  uint64_t values[WARP];
} WarpSplit;

typedef struct {
  /* Zero stands for all that have not exited. */
  uint32_t threads;
  uint32_t arrived[MAX_WARPS], votes[MAX_WARPS];
} Barrier;

typedef struct Cluster {
  struct Block *blocks[LARGEST_CLUSTER];
  /* The lanes of each warp of each block that have arrived at its barrier. */
  uint32_t arrived[LARGEST_CLUSTER][MAX_WARPS];
  /* Of its blocks. Each stays resident while any runs. */
  uint32_t running, resident, idle_rounds;
  /* RANK_STRIDE for each block. */
  char *memory;
} Cluster;

typedef struct Block {
  Specials specials;
  struct Block *next;
  struct BlockState *sanitizer;
  uint64_t number;
  /* Its shared memory, and then each warp's local memory. */
  char *memory;
  /* Where that lies, unless it is the cluster's. */
  char *owned;
  size_t capacity;
  Cluster *cluster;
  uint32_t rank;
  /* How many groups of `wgmma` each warp has committed. */
  uint32_t committed[MAX_WARPS];
  /* A bit for each 32 columns that are allocated, and the thread and instruction that last did. */
  uint32_t *tensor_memory, tensor_units, allocator, allocated_at;
  uint32_t started, unfinished;
  /* One bit for each barrier at which threads have arrived. */
  uint32_t barriers_in_use;
  Warp warps[MAX_WARPS];
  Barrier barriers[BARRIERS];
} Block;

typedef struct Worker {
  Scratch scratch;
  Run *run;
  /* Where its scheduler's stack stands while a split runs. */
  char *pointer;
  WarpSplit *current;
  /* What the split that has just stopped asks for: to part with these lanes, or to be removed.
   */
  uint32_t parting;
  bool ended;
  Block *resident, *free_blocks;
  Cluster *free_cluster;
  /* How often an mbarrier has changed. */
  uint32_t signals;
  Stack *free_stacks;
  WarpSplit *free_splits;
  uint32_t resident_count, stack_count;
  uint64_t next_block, last_block, finished;
  /* Since a block last started or ended. */
  uint32_t fruitless_polls;
  int64_t fuel;
  KnownRange *known;
  uint8_t *covered;
  struct WorkerState *sanitizer;
} Worker;

/* Odd seeds go backwards, and each pair of seeds starts somewhere else. */
static inline uint64_t shuffled(uint64_t position, uint64_t count, uint32_t seed) {
  if (!seed) return position;
  return ((seed % 2 ? count - 1 - position : position) + seed / 2 * UINT64_C(2654435761)) % count;
}

/* launch.c */
void account(Worker *worker, int64_t *fuel);
/* Ends the launch. True for the first to do so, who then fills in the result. */
bool stop(Run *run, ExitReason exit_reason);
Actor actor_of(const Run *run, uint64_t block, uint32_t thread, uint32_t number);
/* By the lowest of these lanes. */
Fault fault_of(const Warp *warp, uint32_t mask, uint32_t number, ExitReason kind,
               const char *description);
void blame(Run *run, const Fault *fault);
/* For an ending that is no fault. */
_Noreturn void give_up(Warp *warp, ExitReason exit_reason);
_Noreturn void die_of(Warp *warp, const Fault *fault);
_Noreturn void fail(Warp *warp, uint32_t mask, uint32_t number, ExitReason exit_reason,
                    const char *format, ...) __attribute__((format(printf, 5, 6)));

/* pool.c. The caller works too, and the helpers join only once they are called. */
void work_on(Run *run);
void call_helpers(Run *run);
unsigned worker_count(void);

/* blocks.c */
void run_blocks(Worker *worker, Run *run);
/* Whether a GPU could start another block beside those that it has. */
bool has_room(const Worker *worker);

/* fibers.c */
WarpSplit *new_split(Worker *worker, Warp *warp, void (*body)(Worker *));
void resume(Worker *worker, WarpSplit *split);
void suspend(Worker *worker);
/* Returns twice: false with these lanes, and true with the others. */
bool diverge(Warp *warp, uint32_t lanes);
void drop_splits(Worker *worker, Warp *warp);
void trim_stacks(Worker *worker);

/* sync.c */
WarpSplit *begin_wait(Warp *warp, Waiting waiting, uint32_t place, uint32_t number);
bool can_go_on(WarpSplit *split);
/* Fetches so many of the scratch memory's `words` from the lanes that are not here. It returns
   false in a split that was parted from this one, as `part` does. */
bool converge(Warp *warp, uint32_t mask, uint32_t count, uint32_t number);
/* For what is done once, by whichever split has the lowest lane. */
static inline bool speaks_for_warp(const Warp *warp, uint32_t mask) {
  return mask & warp->alive & -warp->alive;
}
bool open_barriers(Block *block, uint32_t warps);

/* memory.c. The host's pointer for a generic address that one lane reads. */
const void *readable(Warp *warp, uint32_t lane, uint32_t number, uint64_t address, size_t size);

/* The memory around a generic address that the kernel may reach. */
Region region_of(const Warp *warp, uint64_t address, bool writes);

/* heap.c */
Region heap_region(uint64_t address);
void collect_heap(void);
