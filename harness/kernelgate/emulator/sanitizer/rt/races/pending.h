/* Tracks the accesses that a GPU may still be making after an asynchronous instruction. */
#pragma once

#include "order.h"
#include "proxies.h"

INLINE Event *event_at(const BlockState *sanitizer, uint32_t number) {
  return &sanitizer->history.events[number - sanitizer->history.oldest];
}

/* Returns whether a PENDING_* is a kind of bulk copy, whose groups each thread has for itself. */
INLINE bool is_bulk(uint32_t kind) {
  return kind == PENDING_STORE || kind == PENDING_LOAD || kind == PENDING_SEND;
}

/* Returns the array `items`, with room for one more than its `count` items of `size` bytes. */
void *grown(Warp *warp, void *items, uint32_t count, uint32_t *room, size_t size);
/* Records a pending asynchronous access. Returns its event in `block`. */
uint32_t begin_asynchronous(Warp *warp, Block *block, uint32_t lanes, uint32_t number,
                            uint32_t kind, bool writes);
/* Makes the mbarrier's current phase complete the event `only`. If `only` is zero, the phase
   completes all accesses of this kind that the warp has begun. */
void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only);
/* Returns the name of the wait that would complete a pending event. */
const char *wait_that_completes(const BlockState *sanitizer, uint32_t event);
/* Orders the issuing warp's accesses so far before the end of the mbarrier's current phase. */
void release_to_mbarrier(const Issuer *by, Place place);
/* Returns whether the warp is ordered after a wait for a completed bulk copy into its own block. */
bool has_waited_for_load(const Warp *warp, uint32_t number);
/* Drops the events before the oldest pending one. It is called at a barrier of the whole block. */
void forget_ended(BlockState *sanitizer);

/* Returns whether the accesses of the event in a cell all happen before the warp's next access. */
INLINE bool cell_precedes_warp(const Warp *warp, const Shadow *shadow, Cell cell) {
  uint32_t number = cell >> EVENT_SHIFT;
  const Event *event = &shadow->history->events[number - shadow->history->oldest];
  if (!precedes_warp(warp, event)) return false;
  bool is_a_load = event->is_of_no_thread && event->writes && has_proxies(warp->worker->run);
  return !is_a_load || shadow != &warp->block_sanitizer->shadow ||
         has_waited_for_load(warp, number);
}
