/* Hang detection, which tells a launch that will never end from one that is slow.

   A worker that has long been running the same blocks opens an observation window, which the next
   change to memory closes. While the window is open, each split's state is sampled whenever it
   yields. A split that returns to an earlier state will loop for ever, unless another split
   releases it. So if every split of every worker is in such a cycle or waiting, in two windows in a
   row, nothing will ever change. */
#include <string.h>

#include "asynchrony.h"
#include "hangs.h"
#include "observer.h"

enum { PATIENCE = 1 << 20 };

/* The state of cycle detection for one split. */
typedef struct {
  uint64_t anchor, anchored_at, closed_at;
  uint32_t window, samples;
} Cycle;

INLINE Cycle *cycle_of(WarpSplit *split) {
  _Static_assert(sizeof(Cycle) <= sizeof split->sanitizer, "WarpSplit needs more room.");
  return (Cycle *)split->sanitizer;
}

void note_change(Run *run) {
  if (suspects_hang(run)) run->sanitizer->window = 0;
}

static void open_window(RunState *sanitizer, bool is_confirming) {
  sanitizer->is_confirming = is_confirming;
  sanitizer->stuck = 0;
  sanitizer->window = ++sanitizer->last_window;
}

void on_fuel_spent(Worker *worker, int64_t spent) {
  RunState *sanitizer = worker->run->sanitizer;
  worker->sanitizer->spent += spent;
  /* A kernel that reads the clock is exempt: a timed loop may keep the time in no register. */
  if (worker->sanitizer->spent < PATIENCE || worker->run->grid->program->reads_clock) return;
  worker->sanitizer->spent = 0;
  pthread_mutex_lock(&sanitizer->lock);
  if (!sanitizer->window && !sanitizer->has_concurrent_writer) open_window(sanitizer, false);
  pthread_mutex_unlock(&sanitizer->lock);
}

static uint64_t hash_into(uint64_t hash, const char *start, size_t size) {
  for (uint64_t at = 0, word; at + sizeof word <= size; at += sizeof word) {
    memcpy(&word, start + at, sizeof word);
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    hash ^= hash >> 29;
  }
  return hash;
}

/* Hashes a split's state. All its registers are on its stack while it has yielded. `lone_polls` is
   part of the state, since the split lets its other lanes run after a number of polls. */
static uint64_t state_digest(const WarpSplit *split) {
  Region local = window(split->warp, SPACE_LOCAL);
  uint64_t hash = (uint64_t)split->lone_polls << 32 | split->lanes;
  hash = hash_into(hash, (const char *)local.start, local.size);
  return hash_into(hash, split->pointer, split->stack->top - split->pointer);
}

/* Takes one step of Brent's cycle detection for the split. `strides` counts the turns of splits
   that are not known to be in a cycle. */
static __attribute__((noinline)) void sample(Worker *worker, WarpSplit *split) {
  WorkerState *sanitizer = worker->sanitizer;
  if (worker->ended) return note_change(worker->run);
  Cycle *cycle = cycle_of(split);
  uint32_t window = worker->run->sanitizer->window;
  uint64_t state = state_digest(split);
  if (cycle->window != window) *cycle = (Cycle){.window = window, .anchor = ~state};
  if (state == cycle->anchor) {
    cycle->closed_at = cycle->anchored_at;
    cycle->anchored_at = sanitizer->strides;
  } else if (!cycle->closed_at) {
    sanitizer->strides++;
    cycle->samples++;
    if (cycle->samples & (cycle->samples - 1)) return;
    cycle->anchor = state;
    cycle->anchored_at = sanitizer->strides;
  }
}

void on_split_yield(Worker *worker, WarpSplit *split) {
  if (suspects_hang(worker->run)) sample(worker, split);
}

/* Ranks a stuck split, and the highest is reported. A loop on flags ranks highest, since it may be
   waiting for the host. A wait for an mbarrier's bytes is next, since other waits follow from
   it. */
static int rank_of(const WarpSplit *split) {
  return !split->awaited ? 2 : awaits_only_bytes(split->awaited);
}

/* Returns a split that is in a cycle, if all the worker's other splits are in cycles or waiting. */
static const WarpSplit *find_stuck(const Worker *worker, uint32_t window) {
  const WarpSplit *found = NULL;
  for (const Block *block = worker->resident; block; block = block->next) {
    if (block->started < worker->run->warps) return NULL;
    for (uint32_t index = worker->run->warps; index--;) {
      EACH_SPLIT(each, &block->warps[index]) {
        const Cycle *cycle = cycle_of(each);
        bool goes_round = cycle->window == window && cycle->closed_at;
        if (goes_round ? cycle->closed_at != worker->sanitizer->strides : each->waiting == READY)
          return NULL;
        if (goes_round && each->looping & each->lanes &&
            (!found || rank_of(each) >= rank_of(found)))
          found = each;
      }
    }
  }
  return found;
}

static void report(Run *run, const WarpSplit *stuck) {
  const Grid *grid = run->grid;
  run->sanitizer->window = 0;
  run->sanitizer->has_concurrent_writer =
      grid->program->polls && !stuck->awaited && grid->hooks->has_concurrent_writer(grid->context);
  if (run->sanitizer->has_concurrent_writer) return;
  Fault fault = fault_of(stuck->warp, stuck->looping & stuck->lanes, stuck->loop, EXIT_HANG,
                         "is in a loop that never ends: no thread changes anything any more");
  if (stuck->awaited) {
    size_t length = sprintf(fault.description, "waits for ever at an mbarrier, which ");
    describe_mbarrier(stuck->awaited, fault.description + length,
                      sizeof fault.description - length);
  }
  blame(run, &fault);
}

static __attribute__((noinline)) void look_for_hang(Worker *worker) {
  Run *run = worker->run;
  RunState *sanitizer = run->sanitizer;
  uint32_t window = sanitizer->window;
  bool awaits_blocks = worker->fruitless_polls && run->claimed < run->blocks && has_room(worker);
  if (awaits_blocks || worker->sanitizer->stuck_in == window) return;
  const WarpSplit *stuck = find_stuck(worker, window);
  if (!stuck) return;
  worker->sanitizer->stuck_in = window;
  pthread_mutex_lock(&sanitizer->lock);
  if (sanitizer->window == window && ++sanitizer->stuck == sanitizer->working) {
    /* A second window confirms the hang, since a worker may have been found stuck just before
       another worker's last store arrived. */
    if (sanitizer->is_confirming) {
      report(run, stuck);
    } else {
      open_window(sanitizer, true);
    }
  }
  pthread_mutex_unlock(&sanitizer->lock);
}

void on_round_end(Worker *worker) {
  if (suspects_hang(worker->run)) look_for_hang(worker);
}
