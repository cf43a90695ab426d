/* Checks the use of cluster launch control. The response is delivered as a bulk copy is, so the
   race checks find a read of it that comes before the wait at its mbarrier. */
#include "findings.h"
#include "observer.h"
#include "order.h"
#include "origins.h"

/* Runs at each query of whether a request has succeeded. `lanes` have seen that it has not. */
EXPORTED void kg_see_refusal(Warp *warp, uint32_t lanes, uint32_t number) {
  Synchronisation *all = &warp->block_sanitizer->synchronisation;
  if (!lanes || all->failure_observers >> warp->index & 1) return;
  all->failure_observers |= 1u << warp->index;
  all->failures[warp->index] = take_step(&(Issuer){warp, __builtin_ctz(lanes), number});
}

/* Runs at each query of a response's id. `lanes` have asked it of a failed request. */
EXPORTED void kg_query_failed_id(Warp *warp, uint32_t lanes, uint32_t number) {
  if (!lanes) return;
  note_undefined_result(warp, lanes, number, EXIT_UNWRITTEN,
                        "takes a block's id from the response to a try_cancel that has failed");
}

/* A request that is not ordered after the failure's observation is one of several in flight. */
void on_try_cancel(const Issuer *by) {
  Warp *warp = by->warp;
  Run *run = warp->worker->run;
  const Synchronisation *all = &warp->block_sanitizer->synchronisation;
  EACH_LANE(index, all->failure_observers) {
    Step seen = all->failures[index];
    if (!follows_step(warp, seen)) continue;
    Fault fault = fault_of(warp, 1u << by->lane, by->number, EXIT_FORBIDDEN,
                           "issues a try_cancel after {other} has seen one fail, which PTX leaves "
                           "undefined");
    fault.other = actor_of(run, warp->block->number, seen.thread, seen.number);
    add_finding(run, &fault);
    return;
  }
}
