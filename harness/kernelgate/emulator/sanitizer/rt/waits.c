/* Threads that went past a barrier or a `_sync` instruction, at which others then waited.

   A GPU waits for no thread that has exited, and kernels rely on that when their spare threads
   return early. So only one that has run the code after the wait, and stored there, is a fault. */
#include "sanitizer.h"

static void check_warp(const Fragment *waiter, const Warp *warp, uint32_t lanes, const char *deed) {
  const WarpWatch *watch = watch_of(warp);
  Run *run = warp->worker->run;
  lanes &= watch->last_lanes & ~warp->alive;
  for (const int32_t *wait = lanes ? watch->last_store->beyond : NULL; wait && *wait >= 0; wait++) {
    if ((uint32_t)*wait != waiter->number) continue;
    Fault fault = fault_of(waiter->warp, waiter->lanes, waiter->number, ENDING_DIVERGENCE, deed);
    fault.other = fault_of(warp, lanes, watch->last_store->number, ENDING_DIVERGENCE, "").actor;
    add_finding(run, &fault);
  }
}

void check_absent_lanes(const Fragment *waiter) {
  check_warp(waiter, waiter->warp, waiter->named & ~waiter->answer,
             "names a lane in its mask that has gone past it: {other}");
}

void check_absent_threads(const Fragment *waiter) {
  const Warp *warps = waiter->warp->block->warps;
  for (uint32_t index = 0; index < warps->worker->run->warps; index++) {
    check_warp(waiter, warps + index, ~0u, "waits at a barrier that {other} has gone past");
  }
}
