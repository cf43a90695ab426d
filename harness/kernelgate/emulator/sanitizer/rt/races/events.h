/* Makes the event of a warp's access, which its cells then refer to. */
#pragma once

#include "pending.h"
#include "proxies.h"
#include "remote_shared.h"
#include "state.h"

/* Returns the lowest cell that a first reader may keep. Any lower one gives way to the next. */
INLINE Cell stale_cells_of(const History *history) {
  return (history->recent > history->oldest ? history->recent : history->oldest) << EVENT_SHIFT;
}

/* Returns the cell for an access that is not asynchronous, with the lane left as zero. The
   instruction's last event is reused if it is the same, as it often is in a loop. */
INLINE Cell cell_of_access(Warp *warp, const Access *access, SiteCache *site_cache, Shadow *shadow,
                           uint32_t lanes, bool writes, bool initialises) {
  const BlockState *block = warp->block_sanitizer;
  const History *past = shadow->history;
  bool is_shared = shadow->is_shared;
  uint32_t number = site_cache->cell >> EVENT_SHIFT;
  if (number >= past->oldest && (!is_shared || number < owner_of(shadow)->next_event)) {
    const Event *last = &past->events[number - past->oldest];
    if (last->warp == warp->index && last->time == block->now && last->lanes == lanes &&
        last->block == (uint32_t)warp->block->number && last->instruction == access->number &&
        last->initialises == initialises)
      return site_cache->cell;
  }
  number = is_shared ? next_shared(warp, owner_of(shadow)) : next_global(warp);
  Event *event = &past->events[number - past->oldest];
  *event = (Event){
      .block = warp->block->number,
      .lanes = lanes,
      .time = block->now,
      .fences = atomic_load_explicit(&warp->worker->run->sanitizer->fences, memory_order_relaxed),
      .instruction = access->number,
      .warp = warp->index,
      .strength = access->strength,
      .writes = writes,
      .initialises = initialises,
  };
  if (is_shared && shadow != &block->shadow) note_remote_access(warp, shadow, event);
  if (is_shared && writes && has_proxies(warp->worker->run))
    note_generic_write(owner_of(shadow), number, event);
  atomic_thread_fence(memory_order_release);
  return site_cache->cell = number << EVENT_SHIFT;
}
