/* The happens-before relation between threads. */
#pragma once

#include "state.h"

void join(Clock *restrict into, const Clock *restrict from);
/* Releases the warp's vector clock into `into`. The warp's accesses so far, and all that happen
   before them, then happen before any thread that acquires `into`. */
void release_into(Warp *warp, Clock *into);
/* Releases the warp's vector clock to those that wait at the named barrier. */
void release_to_barrier(Warp *warp, uint32_t id);
/* Returns the thread's instruction with a new timestamp. */
Step take_step(const Issuer *by);
/* Returns whether what warp `index` of the same block did at `time` happens before this warp's next
   instruction. */
bool follows(const Warp *warp, uint32_t index, uint32_t time);
INLINE bool follows_step(const Warp *warp, Step step) {
  return follows(warp, step.thread / WARP, step.time);
}
/* Returns the block's row of a table with a timestamp for each warp of the grid. The table is
   allocated on first use, and the result is NULL if memory has run out. */
uint32_t *times_of_block(const Warp *warp, uint32_t *_Atomic *table);
/* Runs a fence, which releases the warp's vector clock to its block or to the whole grid. */
void kg_release(Warp *warp, uint32_t to_the_grid);
/* Orders the warps that a barrier has released. */
void order_by_barrier(Block *block, uint32_t id, uint32_t waiting_warps);
/* Returns whether the accesses of all the event's lanes happen before the warp's next access. */
bool precedes_warp(const Warp *warp, const Event *event);
/* Returns whether the event is an access by this warp's own threads, which they have seen end. */
INLINE bool is_in_program_order(const Warp *warp, const Event *event) {
  return event->block == (uint32_t)warp->block->number && event->warp == warp->index &&
         !event->is_of_no_thread && event->time != STILL_RUNNING;
}
/* Returns whether the event is this warp's, and its access by lane `from` happens before the next
   access by lane `to`. */
bool precedes_lane(const Warp *warp, const Event *event, uint32_t from, uint32_t to);
/* Joins into `clock` all that has been released by now, as `block` sees it. */
void acquire_into(Clock *clock, const Block *block);
