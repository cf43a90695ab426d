/* What orders one thread's accesses before another's.

   Barriers and the meetings of a warp are followed exactly. For flags, a fence releases all that
   its warp knows of, and a thread that reads any flag acquires all that has been released by then.
   That orders more than a GPU does, so it can miss a race, and never makes one up. */
#include <stdlib.h>

#include "sanitizer.h"

INLINE uint32_t later(uint32_t one, uint32_t other) { return one > other ? one : other; }

void join(Clock *restrict into, const Clock *restrict from) {
  for (int at = 0; at < MAX_WARPS; at++) into->of[at] = later(into->of[at], from->of[at]);
  into->fences = later(into->fences, from->fences);
}

void hand_over(Warp *warp, Clock *into) {
  join(into, &watch_of(warp)->clock);
  into->of[warp->index] = ++warp->block->watch->now;
}

void note_arrival(Warp *warp, uint32_t id) {
  BlockWatch *watch = warp->block->watch;
  if (!(watch->barriers_in_use >> id & 1)) watch->barriers[id] = (Clock){0};
  watch->barriers_in_use |= 1u << id;
  hand_over(warp, &watch->barriers[id]);
}

void order_by_barrier(Block *block, uint32_t id, uint32_t waiting_warps) {
  BlockWatch *watch = block->watch;
  const Run *run = block->warps->worker->run;
  if (block->barriers[id].threads) {
    EACH_LANE(index, waiting_warps) join(&watch->warps[index].clock, &watch->barriers[id]);
    return;
  }
  EACH_LANE(index, waiting_warps) {
    watch->fences = later(watch->fences, watch->warps[index].clock.fences);
  }
  watch->settled = ++watch->now;
  if (run->cluster_size > 1) {
    watch->history.recent = watch->next_event;
  } else {
    forget_ended(watch);
  }
  watch->shadow.has_readers &= watch->history.floor < watch->next_event;
}

/* After each meeting within a warp. `strays` have come although their own mask leaves them out. */
EXPORTED void kg_met(Warp *warp, uint32_t lanes, uint32_t strays, uint32_t number) {
  WarpWatch *own = watch_of(warp);
  uint32_t now = ++warp->block->watch->now, row[WARP] = {0};
  if (strays) fail(warp, strays, number, ENDING_DIVERGENCE, "is not in its own mask");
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

static uint32_t *released_by(Run *run, uint64_t block) {
  RunWatch *watch = run->watch;
  if (!watch->released) {
    pthread_mutex_lock(&watch->lock);
    if (!watch->released) watch->released = calloc(run->blocks * run->warps, sizeof(uint32_t));
    pthread_mutex_unlock(&watch->lock);
  }
  return watch->released ? watch->released + block * run->warps : NULL;
}

EXPORTED void kg_release(Warp *warp, uint32_t to_the_grid) {
  Run *run = warp->worker->run;
  BlockWatch *watch = warp->block->watch;
  hand_over(warp, &watch->fenced);
  if (!to_the_grid) return;
  uint32_t *released = released_by(run, warp->block->number);
  if (!released) return (void)stop(run, ENDING_NO_MEMORY);
  for (uint32_t index = 0; index < run->warps; index++) {
    released[index] = later(watch->settled, watch->fenced.of[index]);
  }
  run->watch->fences++;
}

void acquire_into(Clock *clock, const Block *block) {
  join(clock, &block->watch->fenced);
  clock->fences = block->warps->worker->run->watch->fences + 1;
}

EXPORTED void kg_acquire(Warp *warp) { acquire_into(&watch_of(warp)->clock, warp->block); }

/* A warp that has exited counts as arrived. */
void order_by_cluster(const Cluster *cluster, const Run *run) {
  Block *const *blocks = cluster->blocks;
  for (uint32_t rank = 0; rank < run->cluster_size; rank++) {
    for (Warp *warp = blocks[rank]->warps; warp < blocks[rank]->warps + run->warps; warp++) {
      if (!warp->alive) kg_release(warp, true);
    }
  }
  for (uint32_t rank = 0; rank < run->cluster_size; rank++)
    acquire_into(&blocks[rank]->watch->met, blocks[rank]);
}

bool precedes_warp(const Warp *warp, const Event *event) {
  const BlockWatch *watch = warp->block->watch;
  const Clock *clock = &watch_of(warp)->clock;
  if (event->block == (uint32_t)warp->block->number)
    return event->time < later(watch->settled, clock->of[event->warp]);
  const Run *run = warp->worker->run;
  uint32_t fences = later(watch->fences, clock->fences), *released = run->watch->released;
  /* It may be the very flag that was read. */
  if (event->strength != STRENGTH_PLAIN) return event->fences < fences;
  return event->fences + 1 < fences &&
         event->time < released[(uint64_t)event->block * run->warps + event->warp];
}

bool precedes_lane(const Warp *warp, const Event *event, uint32_t from, uint32_t to) {
  const WarpWatch *own = watch_of(warp);
  if (event->block != (uint32_t)warp->block->number || event->warp != warp->index) return false;
  if (event->is_of_no_thread || event->time == STILL_RUNNING) return false;
  return from == to || (own->has_rows && event->time < own->rows[to][from]);
}
