/* The data structures that run a grid. Each host thread is a worker, and runs whole blocks.

   A warp runs as a fiber, on a stack of its own, until it has to wait. If some of its lanes must
   wait while others go on, it diverges into warp splits, which take turns on that stack.

   Each field that is named `sanitizer` belongs to the observer of `observer.h`. */
#pragma once

#include <stdatomic.h>

#include "warp.h"

enum { MAX_WARPS = MAX_THREADS / WARP, BARRIERS = 16, LARGEST_CLUSTER = 16 };
/* Tensor memory is allocated in units of this many columns. */
enum { TENSOR_UNIT = 32 };

/* A launch that is under way. */
typedef struct {
  const Grid *grid;
  GridResult *result;
  Specials specials;
  uint32_t threads, warps, shared_size, cluster_size;
  /* The instructions that starting a warp takes from the budget. */
  uint32_t warp_cost;
  uint64_t blocks, blocks_per_claim;
  const uint32_t (*tid)[MAX_THREADS];
  /* The index of the warp that takes each turn. */
  uint8_t turns[MAX_WARPS];
  /* `checks_bounds` is set if any checks are on, and `is_sanitized` if all are. */
  bool checks_bounds, is_sanitized;
  struct RunState *sanitizer;
  /* The memory in which cooperative groups keep the grid-wide barrier. */
  _Alignas(64) uint32_t workspace[16];
  _Alignas(64) atomic_uint_fast64_t claimed, finished;
  atomic_int_fast64_t spent;
  /* The number of blocks that are resident on all workers together. */
  atomic_uint resident;
  atomic_bool stopped, helpers_called;
} Run;

typedef struct Stack {
  char *bottom, *top;
  /* The split whose frames are on the stack now. */
  struct WarpSplit *owner;
  struct Stack *next_free;
} Stack;

typedef enum { READY, AT_COLLECTIVE, AT_BARRIER, AT_CLUSTER, AT_WARPGROUP } Waiting;

typedef struct WarpSplit {
  Warp *warp;
  Stack *stack;
  char *pointer;
  /* A copy of the split's frames, kept while another split has the stack. */
  char *saved;
  struct WarpSplit *next;
  uint32_t lanes;
  Waiting waiting;
  /* `number` is the instruction at which the split waits. `place` is the kind of warp collective,
     the barrier's id, or the count of `wgmma` groups awaited. `named` is a collective's mask. */
  uint32_t number, place, named;
  /* The result of the wait: the lanes that took part in a collective, or a barrier's votes. */
  uint32_t answer;
  /* `polls` counts the split's polls. `lone_polls` counts the consecutive polls that `lone_lanes`
     have made without the split's other lanes, or the consecutive failed tests of an mbarrier. */
  uint32_t polls, lone_polls, lone_lanes;
  /* Room for the sanitizer's state, which starts as zeros. */
  uint64_t sanitizer[6];
  /* The loop in which the split last yielded, and the lanes that were still looping. */
  uint32_t loop, looping;
  /* The mbarrier whose test has just failed, and the worker's `signals` at that time. */
  const char *awaited;
  uint32_t signals;
  /* Whether the split has left a named barrier, and has passed no mbarrier since. */
  bool has_left_barrier;
  uint64_t values[WARP];
} WarpSplit;

/* Visits each split in the ring of a warp's splits. */
#define EACH_SPLIT(split, warp)                                  \
  for (WarpSplit *first_ = (warp)->turn, *split = first_; split; \
       split = split->next == first_ ? NULL : split->next)

/* One instruction's arrival at a barrier. */
typedef struct {
  /* The number of threads that the barrier waits for. Zero means all that have not exited. */
  uint32_t threads;
  uint32_t thread, number;
  bool reduces;
} Arrival;

typedef struct {
  /* The first arrival of the current phase, with which the others must agree. */
  Arrival first;
  /* The number of earlier arrivals in this phase by warps that have since arrived again. */
  uint32_t repeats;
  uint32_t arrived[MAX_WARPS], votes[MAX_WARPS];
} Barrier;

typedef struct Cluster {
  struct Block *blocks[LARGEST_CLUSTER];
  /* The lanes of each warp of each block that have arrived at the cluster barrier. */
  uint32_t arrived[LARGEST_CLUSTER][MAX_WARPS];
  /* `running` and `resident` count the cluster's blocks. All stay resident while any runs. */
  uint32_t running, resident, idle_rounds;
  /* The number of clusters whose launch this one has cancelled. */
  uint32_t cancelled;
  /* The blocks' memory, with RANK_STRIDE bytes for each block. */
  char *memory;
} Cluster;

/* What a block has done with tensor memory, apart from the columns that it holds. */
typedef struct {
  /* The first unit of each allocation, and the columns that the last allocation asked for. */
  uint32_t first_units, last_count;
  /* `cta_group` is zero until an instruction names it. `meetings` counts the allocations and
     deallocations that the block has begun together with its peer. */
  uint32_t cta_group, meetings;
  bool has_relinquished;
  /* Whether the observer has set up its state for tensor memory. */
  bool is_observed;
} TensorUse;

typedef struct Block {
  Specials specials;
  struct Block *next;
  struct BlockState *sanitizer;
  uint64_t number;
  /* The block's shared memory, followed by each warp's local memory. */
  char *memory;
  /* The allocation that `memory` points to, unless the block uses its cluster's memory. */
  char *owned;
  size_t capacity;
  Cluster *cluster;
  uint32_t rank;
  /* How many groups of `wgmma` each warp has committed. */
  uint32_t committed[MAX_WARPS];
  /* `tensor_units` has a bit for each 32 allocated columns of tensor memory. `allocator` and
     `allocated_at` are the thread and the instruction of the last allocation. */
  uint32_t *tensor_memory, tensor_units, allocator, allocated_at;
  TensorUse tensor_use;
  uint32_t started, unfinished;
  /* One bit for each barrier at which threads have arrived. */
  uint32_t barriers_in_use;
  /* One bit for each barrier that the block has used with a thread count. */
  uint32_t counted_barriers;
  Warp warps[MAX_WARPS];
  Barrier barriers[BARRIERS];
} Block;

typedef struct Worker {
  Scratch scratch;
  Run *run;
  /* The scheduler's stack pointer, saved while a split runs. */
  char *pointer;
  WarpSplit *current;
  /* The request of the split that has just yielded. `diverging` asks to make these lanes a split of
     their own, and `ended` asks to remove the split. */
  uint32_t diverging;
  bool ended;
  Block *resident, *free_blocks;
  Cluster *free_cluster;
  /* The number of changes to any mbarrier on this worker. */
  uint32_t signals;
  Stack *free_stacks;
  WarpSplit *free_splits;
  uint32_t resident_count, stack_count;
  uint64_t next_block, last_block, finished;
  /* The number of times that a polling loop has yielded since a block last started or ended. */
  uint32_t fruitless_polls;
  int64_t fuel;
  KnownRange *known;
  uint8_t *covered;
  struct WorkerState *sanitizer;
} Worker;

/* Maps a position to its place in the order of `seed`. Odd seeds go backwards, and each pair of
   seeds starts at a different place. */
static inline uint64_t shuffled(uint64_t position, uint64_t count, uint32_t seed) {
  if (!seed) return position;
  return ((seed % 2 ? count - 1 - position : position) + seed / 2 * UINT64_C(2654435761)) % count;
}

/* launch.c */
void account(Worker *worker, int64_t *fuel);
/* Ends the launch. Returns true to the first caller only, which then fills in the result. */
bool stop(Run *run, ExitReason exit_reason);
Actor actor_of(const Run *run, uint64_t block, uint32_t thread, uint32_t number);
/* Returns a fault whose actor is the lowest lane of `mask`. */
Fault fault_of(const Warp *warp, uint32_t mask, uint32_t number, ExitReason kind,
               const char *description);
void blame(Run *run, const Fault *fault);
/* Ends the launch for an exit reason that is not a fault of the kernel. */
_Noreturn void give_up(Warp *warp, ExitReason exit_reason);
_Noreturn void die_of(Warp *warp, const Fault *fault);
_Noreturn void fail(Warp *warp, uint32_t mask, uint32_t number, ExitReason exit_reason,
                    const char *format, ...) __attribute__((format(printf, 5, 6)));

/* pool.c. The calling thread is a worker too. The pool's threads join only after `call_helpers`. */
void work_on(Run *run);
void call_helpers(Run *run);
unsigned worker_count(void);

/* blocks.c */
void run_blocks(Worker *worker, Run *run);
/* Returns whether the target could start another cluster beside the resident ones. */
bool has_room(const Run *run);
/* Takes the next cluster that has not started out of the launch, and gives the %ctaid of its first
   block. Returns false if no cluster is left. */
bool cancel_next_cluster(Worker *worker, uint32_t ctaid[3]);

/* fibers.c */
WarpSplit *new_split(Worker *worker, Warp *warp, void (*body)(Worker *));
void resume(Worker *worker, WarpSplit *split);
void suspend(Worker *worker);
/* Makes `lanes` a split of their own. If the running split has other lanes too, the call returns
   twice, like fork: false in the split of `lanes`, and true in the split of the other lanes. */
bool diverge(Warp *warp, uint32_t lanes);
void drop_splits(Worker *worker, Warp *warp);
void trim_stacks(Worker *worker);

/* sync.c */
WarpSplit *begin_wait(Warp *warp, Waiting waiting, uint32_t place, uint32_t number);
bool can_go_on(WarpSplit *split);
/* Gathers the first `count` of the scratch memory's `words` from the live lanes outside `mask`.
   Returns false in the split of the other lanes, if the call makes the running split diverge. */
bool converge(Warp *warp, uint32_t mask, uint32_t count, uint32_t number);
/* Returns whether `mask` has the warp's lowest live lane. That lane's split does the work that is
   done once for each warp. */
static inline bool speaks_for_warp(const Warp *warp, uint32_t mask) {
  return mask & warp->alive & -warp->alive;
}
bool open_barriers(Block *block, uint32_t warps);

/* clusters.c */
bool cluster_has_arrived(const WarpSplit *waiter);

/* memory.c. Checks one lane's read of a generic address, and returns the host pointer. */
const void *readable(Warp *warp, uint32_t lane, uint32_t number, uint64_t address, size_t size);

/* Returns the region around a generic address that the kernel may access. */
Region region_of(const Warp *warp, uint64_t address, bool writes);

/* heap.c */
Region heap_region(uint64_t address);
void collect_heap(void);
