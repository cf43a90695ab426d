/* Synchronisation between threads: warp collectives, a block's barriers, and polling loops. */
#include <string.h>

#include "observer.h"

enum {
  POLLS_PER_TURN = 8,
  /* A compare-and-swap loop takes up to one iteration for each lane without waiting for any thread,
     so a split does not diverge that early. */
  POLLS_BEFORE_DIVERGING = 2 * WARP,
};

static bool names(const WarpSplit *other, const WarpSplit *self, uint32_t present, uint32_t named) {
  return other->waiting == AT_COLLECTIVE && other->place == self->place && other->lanes & named &&
         other->named & present && !(other->lanes & present);
}

/* Completes the warp collective at which `self` waits, if all live lanes in its mask wait at a
   collective of the same kind. The splits then exchange their values and become ready. */
static bool run_collective(WarpSplit *self) {
  uint32_t present = self->lanes, named = self->named;
  for (uint32_t before = 0; before != present;) {
    before = present;
    for (WarpSplit *other = self->next; other != self; other = other->next) {
      if (names(other, self, present, named)) {
        present |= other->lanes;
        named |= other->named;
      }
    }
  }
  if (named & self->warp->alive & ~present) return false;
  for (WarpSplit *other = self->next; other != self; other = other->next) {
    EACH_LANE(lane, other->lanes & present) self->values[lane] = other->values[lane];
  }
  WarpSplit *each = self;
  do {
    if (!(each->lanes & present)) continue;
    if (each != self) memcpy(each->values, self->values, sizeof self->values);
    each->waiting = READY;
    each->answer = present;
  } while ((each = each->next) != self);
  return true;
}

/* Returns whether all four warps have committed the awaited group. A `wgmma` is one operation of
   the warpgroup, so it completes for no warp before all have issued it. */
static bool has_warpgroup_committed(const WarpSplit *waiter) {
  const Warp *warp = waiter->warp;
  for (uint32_t index = warp->index & ~3; index <= (warp->index | 3); index++) {
    if (index < warp->worker->run->warps && warp->block->committed[index] < waiter->place)
      return false;
  }
  return true;
}

bool can_go_on(WarpSplit *split) {
  if (split->waiting == AT_CLUSTER) return cluster_has_arrived(split);
  if (split->waiting == AT_WARPGROUP) return has_warpgroup_committed(split);
  return split->waiting == READY || (split->waiting == AT_COLLECTIVE && run_collective(split));
}

WarpSplit *begin_wait(Warp *warp, Waiting waiting, uint32_t place, uint32_t number) {
  WarpSplit *self = warp->worker->current;
  self->lanes = warp->mine;
  self->waiting = waiting;
  self->place = place;
  self->number = number;
  return self;
}

/* Runs a warp collective, and returns the lanes that took part. Each lane's value is in the scratch
   memory, both before and after the call. */
EXPORTED uint32_t kg_warp_sync(Warp *warp, uint32_t mask, uint32_t named, uint32_t collective,
                               uint32_t number) {
  if (diverge(warp, mask)) return 0;
  WarpSplit *self = begin_wait(warp, AT_COLLECTIVE, collective, number);
  self->named = named;
  memcpy(self->values, warp->scratch->data, sizeof self->values);
  if (!run_collective(self)) suspend(warp->worker);
  memcpy(warp->scratch->data, self->values, sizeof self->values);
  if (is_sanitized(warp)) on_warp_collective(self);
  return self->answer;
}

bool converge(Warp *warp, uint32_t mask, uint32_t count, uint32_t number) {
  if (!(warp->alive & ~mask)) return true;
  if (diverge(warp, mask)) return false;
  uint32_t words[count][WARP];
  memcpy(words, warp->scratch->words, sizeof words);
  for (uint32_t at = 0; at < count; at++) {
    uint64_t *values = (uint64_t *)warp->scratch->data;
    for (int lane = 0; lane < WARP; lane++) values[lane] = words[at][lane];
    kg_warp_sync(warp, mask, ~0u, COLLECTIVE_SHUFFLE, number);
    for (int lane = 0; lane < WARP; lane++) words[at][lane] = values[lane];
  }
  memcpy(warp->scratch->words, words, sizeof words);
  return true;
}

EXPORTED void kg_commit_products(Warp *warp, uint32_t mask) {
  if (!speaks_for_warp(warp, mask)) return;
  warp->block->committed[warp->index]++;
  if (is_sanitized(warp)) on_group_commit(warp, PENDING_PRODUCT);
}

EXPORTED void kg_wait_for_products(Warp *warp, uint32_t mask, uint32_t left, uint32_t number) {
  uint32_t committed = warp->block->committed[warp->index];
  if (committed <= left || diverge(warp, mask)) return;
  WarpSplit *self = begin_wait(warp, AT_WARPGROUP, committed - left, number);
  if (!has_warpgroup_committed(self)) suspend(warp->worker);
  self->waiting = READY;
  if (is_sanitized(warp)) on_group_wait(warp, PENDING_PRODUCT, left, false);
}

/* Wakes the warp's splits that wait at barrier `id`. Returns one of them, or NULL if none waits. */
static WarpSplit *release(Warp *warp, uint32_t id, uint32_t vote_counts) {
  WarpSplit *waiter = NULL;
  EACH_SPLIT(each, warp) {
    if (each->waiting != AT_BARRIER || each->place != id) continue;
    each->waiting = READY;
    each->answer = vote_counts;
    waiter = each;
  }
  return waiter;
}

/* Releases barrier `id` if enough warps have arrived. A warp counts as 32 threads, once all its
   live lanes have arrived. */
static bool open_barrier(Block *block, uint32_t warps, uint32_t id) {
  Barrier *barrier = &block->barriers[id];
  uint32_t threads = barrier->first.threads, whole = 0, partial = 0, yes = 0, all = 0;
  for (uint32_t index = 0; index < warps; index++) {
    uint32_t arrived = barrier->arrived[index], alive = block->warps[index].alive;
    if (!arrived) continue;
    if (alive & ~arrived || !(alive || threads)) {
      partial |= 1u << index;
      continue;
    }
    whole |= 1u << index;
    yes += __builtin_popcount(barrier->votes[index]);
    all += __builtin_popcount(arrived);
  }
  uint32_t needed = threads ? (threads + WARP - 1) / WARP : block->unfinished;
  if (__builtin_popcount(whole) + barrier->repeats < needed) return false;
  WarpSplit *waiter = NULL;
  uint32_t waited = 0;
  EACH_LANE(index, whole) {
    WarpSplit *released = release(&block->warps[index], id, yes | (all - yes) << 16);
    if (released) {
      waiter = released;
      waited |= 1u << index;
    }
    barrier->arrived[index] = barrier->votes[index] = 0;
  }
  barrier->repeats = 0;
  if (is_sanitized(block->warps)) on_barrier_open(block, id, waited, waiter);
  if (!partial) block->barriers_in_use &= ~(1u << id);
  return true;
}

bool open_barriers(Block *block, uint32_t warps) {
  bool opened = false;
  EACH_LANE(id, block->barriers_in_use) opened |= open_barrier(block, warps, id);
  return opened;
}

/* Checks that a warp reaches an aligned barrier at one instruction. Otherwise a GPU hangs. */
static void check_aligned(const WarpSplit *self) {
  for (const WarpSplit *other = self->next; other != self; other = other->next) {
    if (other->waiting != AT_BARRIER || other->number == self->number) continue;
    Fault fault = fault_of(other->warp, other->lanes, other->number, EXIT_DIVERGENCE,
                           "waits at a barrier, and {other} of the same warp at another");
    fault.other = fault_of(self->warp, self->lanes, self->number, EXIT_DIVERGENCE, "").actor;
    die_of(self->warp, &fault);
  }
}

static uint32_t awaited_threads(const Run *run, const Arrival *arrival) {
  return arrival->threads ? arrival->threads : run->warps * WARP;
}

/* Adds the lanes to the barrier's current phase. A warp that arrives again counts again, as on a
   GPU: FlashAttention's epilogue has all warps arrive, and one of them then wait in that phase. */
static void arrive_at_barrier(Warp *warp, uint32_t mask, uint32_t id, const Arrival *arrival) {
  Block *block = warp->block;
  const Run *run = warp->worker->run;
  Barrier *barrier = &block->barriers[id];
  if (!(block->barriers_in_use >> id & 1)) barrier->first = *arrival;
  block->barriers_in_use |= 1u << id;
  if (arrival->threads) block->counted_barriers |= 1u << id;
  bool agrees = arrival->reduces == barrier->first.reduces &&
                awaited_threads(run, arrival) == awaited_threads(run, &barrier->first);
  if (!agrees && run->is_sanitized) on_barrier_mismatch(warp, id, arrival);
  if (block->counted_barriers >> id & 1 && run->is_sanitized) on_barrier_arrival(warp, id, arrival);
  uint32_t *arrived = &barrier->arrived[warp->index];
  if (*arrived & mask && !(warp->alive & ~*arrived)) {
    barrier->repeats++;
    *arrived = 0;
  }
  *arrived |= mask;
}

/* Arrives at a barrier, and with `waits` waits there. The result's lower half counts the threads
   that voted true, and its upper half those that voted false. */
EXPORTED uint32_t kg_barrier(Warp *warp, uint32_t mask, uint32_t id, uint32_t threads,
                             uint32_t votes, uint32_t reduces, uint32_t waits, uint32_t is_aligned,
                             uint32_t number) {
  if (id >= BARRIERS)
    fail(warp, mask, number, EXIT_TRAP, "names barrier %u, and the last is 15", id);
  if (waits && diverge(warp, mask)) return 0;
  Barrier *barrier = &warp->block->barriers[id];
  Arrival arrival = {threads, warp->index * WARP + __builtin_ctz(mask), number, reduces};
  arrive_at_barrier(warp, mask, id, &arrival);
  barrier->votes[warp->index] |= votes & mask;
  WarpSplit *self = begin_wait(warp, waits ? AT_BARRIER : READY, id, number);
  if (waits && is_aligned) check_aligned(self);
  /* The scheduler releases a barrier of the whole block, at the end of its round. */
  if (barrier->first.threads) open_barrier(warp->block, warp->worker->run->warps, id);
  suspend(warp->worker);
  self->has_left_barrier |= waits && threads;
  return self->answer;
}

/* Runs at the end of each iteration of a loop that may be waiting for another thread, and yields
   every few iterations. */
EXPORTED void kg_poll(Warp *warp, uint32_t mask, uint32_t number) {
  Worker *worker = warp->worker;
  WarpSplit *self = worker->current;
  self->lone_polls = mask != warp->mine && mask == self->lone_lanes ? self->lone_polls + 1 : 0;
  self->lone_lanes = mask;
  if (self->lone_polls == POLLS_BEFORE_DIVERGING && diverge(warp, mask)) return;
  if (++self->polls % POLLS_PER_TURN) return;
  self->loop = number;
  self->looping = mask;
  worker->fruitless_polls++;
  suspend(worker);
}
