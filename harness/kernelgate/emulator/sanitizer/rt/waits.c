/* Finds threads that bypassed a barrier or a `_sync` instruction at which others then waited.

   A GPU waits for no thread that has exited, and kernels rely on that when their spare threads
   return early. So a thread is at fault only if it has run the code after the wait, and made a
   store there. */
#include "sanitizer.h"

static void check_warp(const WarpSplit *waiter, const Warp *warp, uint32_t lanes,
                       const char *description) {
  const WarpState *sanitizer = state_of(warp);
  Run *run = warp->worker->run;
  lanes &= sanitizer->last_lanes & ~warp->alive;
  for (const int32_t *wait = lanes ? sanitizer->last_store->beyond : NULL; wait && *wait >= 0;
       wait++) {
    if ((uint32_t)*wait != waiter->number) continue;
    Fault fault =
        fault_of(waiter->warp, waiter->lanes, waiter->number, EXIT_DIVERGENCE, description);
    fault.other = fault_of(warp, lanes, sanitizer->last_store->number, EXIT_DIVERGENCE, "").actor;
    add_finding(run, &fault);
  }
}

void check_absent_lanes(const WarpSplit *waiter) {
  check_warp(waiter, waiter->warp, waiter->named & ~waiter->answer,
             "names a lane in its mask that has gone past it: {other}");
}

void check_absent_threads(const WarpSplit *waiter) {
  const Warp *warps = waiter->warp->block->warps;
  for (uint32_t index = 0; index < warps->worker->run->warps; index++) {
    check_warp(waiter, warps + index, ~0u, "waits at a barrier that {other} has gone past");
  }
}
