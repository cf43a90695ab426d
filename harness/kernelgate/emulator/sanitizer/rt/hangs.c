/* Hang detection, which tells a launch that will never end from one that is slow.

   A worker that has long been running the same blocks opens an observation window, which the next
   change to memory closes. While the window is open, each split's state is sampled whenever it
   yields. A split that returns to an earlier state will loop for ever, unless another split
   releases it. So if every split of every worker is in such a cycle or waiting, in two windows in a
   row, nothing will ever change.

   A spin wait that counts its turns or reads the clock never returns to an earlier state. But if
   only a change to memory can end it (see `analysis/spin_waits.py`), it counts as a cycle too. */
#include <string.h>

#include "asynchrony.h"
#include "hangs.h"
#include "observer.h"

enum {
  PATIENCE = 1 << 20,
  /* A spin wait tests a value within this many iterations of loading it. */
  SPINS_TO_SETTLE = 16,
};

/* The state of cycle detection for one split. */
typedef struct {
  uint64_t anchor, anchored_at, closed_at;
  uint32_t window, samples;
  /* The turns since the split was last in the state `anchor`. */
  uint32_t turns_away;
  /* The consecutive iterations of the spin wait `spin_wait` within the window `spin_window`. */
  uint32_t spins, spin_wait, spin_window;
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
  if (worker->sanitizer->spent < PATIENCE) return;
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

/* Runs at the end of each iteration of a polling loop that is not part of a spin wait's back-off.
   Lanes of the split that are outside the loop have yet to run, and may change memory. */
EXPORTED void kg_note_iteration(Warp *warp, uint32_t mask, uint32_t number, uint32_t is_spin_wait) {
  uint32_t window =
      atomic_load_explicit(&warp->worker->run->sanitizer->window, memory_order_relaxed);
  if (!window) return;
  Cycle *cycle = cycle_of(warp->worker->current);
  bool goes_on = is_spin_wait && mask == warp->mine && cycle->spin_wait == number &&
                 cycle->spin_window == window;
  if (!goes_on) cycle->spins = 0;
  /* Cycle detection starts afresh when the split's state ceases to be its registers. */
  if (goes_on && cycle->spins < SPINS_TO_SETTLE && ++cycle->spins == SPINS_TO_SETTLE)
    cycle->window = 0;
  cycle->spin_wait = number;
  cycle->spin_window = window;
}

/* Returns a value that repeats only if the split is in a cycle. The registers of a kernel that
   reads the clock do not show that, since a timed loop may keep the time in none of them. */
static uint64_t state_of_split(const Worker *worker, WarpSplit *split, uint32_t window) {
  const Cycle *cycle = cycle_of(split);
  if (cycle->spin_window == window && cycle->spins == SPINS_TO_SETTLE) return cycle->spin_wait;
  return worker->run->grid->program->reads_clock ? ~worker->sanitizer->strides
                                                 : state_digest(split);
}

/* Takes one step of Brent's cycle detection for the split. `strides` counts the turns of splits
   that are not known to be in a cycle. */
static __attribute__((noinline)) void sample(Worker *worker, WarpSplit *split) {
  WorkerState *sanitizer = worker->sanitizer;
  if (worker->ended) return note_change(worker->run);
  Cycle *cycle = cycle_of(split);
  uint32_t window = worker->run->sanitizer->window;
  uint64_t state = state_of_split(worker, split, window);
  /* A rare call, such as a refuel, leaves other bytes in the dead slots of the split's stack. Its
     cycle then has new states, and must be found again. A cycle has at most `samples` states. */
  cycle->turns_away = state == cycle->anchor ? 0 : cycle->turns_away + 1;
  bool has_left_cycle = cycle->closed_at && cycle->closed_at != sanitizer->strides &&
                        cycle->turns_away > 2 * cycle->samples;
  if (cycle->window != window || has_left_cycle) {
    cycle->window = window;
    cycle->anchor = ~state;
    cycle->anchored_at = cycle->closed_at = cycle->samples = 0;
  }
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

/* Returns whether the worker's latest poll read a storage that the launch itself may write. */
static bool polls_own_flags(const Worker *worker) {
  const Shadow *polled = worker->sanitizer->flag_read.latest_storage;
  return polled && polled->writers;
}

static void report(Worker *worker, const WarpSplit *stuck) {
  Run *run = worker->run;
  const Grid *grid = run->grid;
  bool polls = grid->program->polls && !stuck->awaited;
  bool lacks_room = polls && stuck->polls && run->claimed < run->blocks && !has_room(run);
  run->sanitizer->window = 0;
  /* No later kernel of another stream starts while blocks of this one wait for room, and a copy is
     not likely to write flags that this kernel writes. */
  bool counts_streams = !lacks_room || !polls_own_flags(worker);
  run->sanitizer->has_concurrent_writer =
      polls && grid->hooks->has_concurrent_writer(grid->context, counts_streams);
  if (run->sanitizer->has_concurrent_writer) return;
  Fault fault = fault_of(stuck->warp, stuck->looping & stuck->lanes, stuck->loop, EXIT_HANG,
                         "is in a loop that never ends: no thread changes anything any more");
  if (stuck->awaited) {
    size_t length = sprintf(fault.description, "waits for ever at an mbarrier, which ");
    describe_mbarrier(stuck->awaited, fault.description + length,
                      sizeof fault.description - length);
  } else if (lacks_room) {
    snprintf(fault.description, sizeof fault.description,
             "waits for ever in a loop, and the blocks that have not started never will: the grid "
             "has %llu blocks, and only %u fit on this GPU's %u SMs at once. A block may wait for "
             "a later one only in a grid that fits, so size the grid with "
             "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
             (unsigned long long)run->blocks, grid->resident_blocks, grid->sms);
  }
  blame(run, &fault);
}

static __attribute__((noinline)) void look_for_hang(Worker *worker) {
  Run *run = worker->run;
  RunState *sanitizer = run->sanitizer;
  uint32_t window = sanitizer->window;
  bool awaits_blocks = worker->fruitless_polls && run->claimed < run->blocks && has_room(run);
  if (!window || awaits_blocks || worker->sanitizer->stuck_in == window) return;
  const WarpSplit *stuck = find_stuck(worker, window);
  if (!stuck) return;
  worker->sanitizer->stuck_in = window;
  pthread_mutex_lock(&sanitizer->lock);
  if (sanitizer->window == window && ++sanitizer->stuck == sanitizer->working) {
    /* A second window confirms the hang, since a worker may have been found stuck just before
       another worker's last store arrived. */
    if (sanitizer->is_confirming) {
      report(worker, stuck);
    } else {
      open_window(sanitizer, true);
    }
  }
  pthread_mutex_unlock(&sanitizer->lock);
}

void on_round_end(Worker *worker) {
  if (suspects_hang(worker->run)) look_for_hang(worker);
}
