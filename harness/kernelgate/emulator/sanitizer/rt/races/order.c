/* The happens-before relation between threads, which is tracked with vector clocks.

   Barriers are followed exactly. For flags in memory, a fence releases its warp's whole vector
   clock, and a thread that reads any flag acquires all that its own cluster has released by then.
   The thread acquires another cluster's earlier fence only if `flags.c` has followed that fence to
   this cluster. That orders more than a GPU does, so the sanitizer can miss a race, but never
   reports a false one. */
#include <stdlib.h>

#include "flags.h"
#include "observer.h"
#include "order.h"
#include "pending.h"

INLINE uint32_t later(uint32_t one, uint32_t other) { return one > other ? one : other; }

void join(Clock *restrict into, const Clock *restrict from) {
  for (int at = 0; at < MAX_WARPS; at++) into->of[at] = later(into->of[at], from->of[at]);
  into->fences = later(into->fences, from->fences);
}

void release_into(Warp *warp, Clock *into) {
  join(into, &state_of(warp)->clock);
  into->of[warp->index] = ++warp->block_sanitizer->now;
}

Step take_step(const Issuer *by) {
  return (Step){++by->warp->block_sanitizer->now, by->warp->index * WARP + by->lane, by->number};
}

bool follows(const Warp *warp, uint32_t index, uint32_t time) {
  return index == warp->index ||
         time < later(warp->block_sanitizer->settled, state_of(warp)->clock.of[index]);
}

void release_to_barrier(Warp *warp, uint32_t id) {
  BlockState *sanitizer = warp->block_sanitizer;
  if (!(sanitizer->barriers_in_use >> id & 1)) sanitizer->barriers[id] = (Clock){0};
  sanitizer->barriers_in_use |= 1u << id;
  release_into(warp, &sanitizer->barriers[id]);
}

void order_by_barrier(Block *block, uint32_t id, uint32_t waiting_warps) {
  BlockState *sanitizer = block->sanitizer;
  const Run *run = block->warps->worker->run;
  if (block->barriers[id].first.threads) {
    EACH_LANE(index, waiting_warps) join(&sanitizer->warps[index].clock, &sanitizer->barriers[id]);
    return;
  }
  EACH_LANE(index, waiting_warps) {
    sanitizer->fences = later(sanitizer->fences, sanitizer->warps[index].clock.fences);
  }
  sanitizer->settled = ++sanitizer->now;
  if (run->cluster_size > 1) {
    sanitizer->history.recent = sanitizer->next_event;
  } else {
    drop_deferred_reads(&sanitizer->deferred);
    forget_ended(sanitizer);
  }
  sanitizer->shadow.has_readers &= sanitizer->history.oldest < sanitizer->next_event;
}

EXPORTED void kg_not_in_own_mask(Warp *warp, uint32_t lanes, uint32_t number) {
  fail(warp, lanes, number, EXIT_DIVERGENCE, "is not in its own mask");
}

/* Runs after a shuffle, a vote or their like, whose operand may come from the loads in `sources`.

   Such a collective orders no memory. But a load is over once its value has reached other lanes, so
   those lanes may overwrite what it read, as reductions through shared memory commonly do. */
EXPORTED void kg_loads_exchanged(Warp *warp, uint64_t sources) {
  WarpState *own = state_of(warp);
  own->exchanged_at = ++warp->block_sanitizer->now;
  own->exchanged_loads |= sources;
}

/* Orders `lanes` after `bar.warp.sync`, or after an access that the whole warp makes together.
   `strays` are the lanes that took part although their own mask leaves them out. */
EXPORTED void kg_warp_synced(Warp *warp, uint32_t lanes, uint32_t strays, uint32_t number) {
  WarpState *own = state_of(warp);
  uint32_t now = ++warp->block_sanitizer->now, row[WARP] = {0};
  if (strays) kg_not_in_own_mask(warp, strays, number);
  if (!~lanes) {
    own->clock.of[warp->index] = now;
    own->has_rows = false;
    return;
  }
  EACH_LANE(lane, own->has_rows ? lanes : 0) {
    for (int at = 0; at < WARP; at++) row[at] = later(row[at], own->rows[lane][at]);
  }
  EACH_LANE(lane, lanes) row[lane] = now;
  EACH_LANE(lane, own->has_rows ? lanes : ~0u) {
    for (int at = 0; at < WARP; at++) own->rows[lane][at] = lanes >> lane & 1 ? row[at] : 0;
  }
  own->has_rows = true;
}

uint32_t *times_of_block(const Warp *warp, uint32_t *_Atomic *table) {
  Run *run = warp->worker->run;
  if (!*table) {
    pthread_mutex_lock(&run->sanitizer->lock);
    if (!*table) *table = calloc(run->blocks * run->warps, sizeof(uint32_t));
    pthread_mutex_unlock(&run->sanitizer->lock);
  }
  return *table ? *table + warp->block->number * run->warps : NULL;
}

EXPORTED void kg_release(Warp *warp, uint32_t to_the_grid) {
  Run *run = warp->worker->run;
  BlockState *sanitizer = warp->block_sanitizer;
  release_into(warp, &sanitizer->fenced);
  if (!to_the_grid) return;
  uint32_t *released = times_of_block(warp, &run->sanitizer->released);
  if (!released) {
    stop(run, EXIT_NO_MEMORY);
    return;
  }
  for (uint32_t index = 0; index < run->warps; index++) {
    released[index] = later(sanitizer->settled, sanitizer->fenced.of[index]);
  }
  note_fence(warp->block, ++run->sanitizer->fences);
}

void acquire_into(Clock *clock, const Block *block) {
  join(clock, &block->sanitizer->fenced);
  clock->fences = block->warps->worker->run->sanitizer->fences + 1;
}

EXPORTED void kg_acquire(Warp *warp) {
  acquire_flags(warp);
  acquire_into(&state_of(warp)->clock, warp->block);
}

/* Orders the blocks when the cluster barrier completes. Exited warps count as arrived. */
void on_cluster_barrier_open(const Cluster *cluster, const Run *run) {
  Block *const *blocks = cluster->blocks;
  for (uint32_t rank = 0; rank < run->cluster_size; rank++) {
    for (Warp *warp = blocks[rank]->warps; warp < blocks[rank]->warps + run->warps; warp++) {
      if (!warp->alive) kg_release(warp, true);
    }
  }
  for (uint32_t rank = 0; rank < run->cluster_size; rank++)
    acquire_into(&blocks[rank]->sanitizer->met, blocks[rank]);
}

bool precedes_warp(const Warp *warp, const Event *event) {
  const BlockState *sanitizer = warp->block_sanitizer;
  const Clock *clock = &state_of(warp)->clock;
  if (event->block == (uint32_t)warp->block->number)
    return event->time < later(sanitizer->settled, clock->of[event->warp]);
  const Run *run = warp->worker->run;
  uint32_t fences = later(sanitizer->fences, clock->fences), *released = run->sanitizer->released;
  if (may_be_a_known_flag(warp->block, event)) return event->fences < fences;
  return event->fences + 1 < fences && knows_later_fence(warp->block, event) &&
         event->time < released[(uint64_t)event->block * run->warps + event->warp];
}

bool precedes_lane(const Warp *warp, const Event *event, uint32_t from, uint32_t to) {
  const WarpState *own = state_of(warp);
  if (!is_in_program_order(warp, event)) return false;
  if (from == to || (own->has_rows && event->time < own->rows[to][from])) return true;
  return !event->writes && event->time < own->exchanged_at &&
         own->exchanged_loads >> event->instruction % ORIGINS & 1;
}
