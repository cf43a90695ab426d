/* Checks the use of named barriers and of the cluster barrier.

   A named barrier only counts arrivals, so which of them meet in a phase depends on the schedule,
   unless each arrival happens after all those of the phase before. If that holds on one schedule,
   then every schedule has the same phases (Sharma, Bauer and Aiken, PLDI 2015). So checking it here
   finds a barrier that some other schedule would complete with the wrong warps. */
#include <stdarg.h>

#include "barriers.h"
#include "findings.h"
#include "observer.h"
#include "order.h"

static __attribute__((format(printf, 3, 4))) void report(const Issuer *by, Step other,
                                                         const char *format, ...) {
  Run *run = by->warp->worker->run;
  if (!is_new_finding(run, EXIT_DIVERGENCE, by->number)) return;
  Fault fault = fault_of(by->warp, 1u << by->lane, by->number, EXIT_DIVERGENCE, "");
  fault.other = actor_of(run, by->warp->block->number, other.thread, other.number);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault.description, sizeof fault.description, format, arguments);
  va_end(arguments);
  add_finding(run, &fault);
}

void on_barrier_mismatch(Warp *warp, uint32_t id, const Arrival *arrival) {
  const Arrival *first = &warp->block->barriers[id].first;
  Issuer by = {warp, arrival->thread % WARP, arrival->number};
  Step other = {.thread = first->thread, .number = first->number};
  uint32_t all = warp->worker->run->warps * WARP;
  if (arrival->reduces != first->reduces) {
    report(&by, other, "arrives at barrier %u %s a reduction, and {other} in the same phase %s one",
           id, arrival->reduces ? "with" : "without", first->reduces ? "with" : "without");
    return;
  }
  report(&by, other, "arrives at barrier %u for %u threads, and {other} in the same phase for %u",
         id, arrival->threads ? arrival->threads : all, first->threads ? first->threads : all);
}

static void check_order(const Issuer *by, uint32_t id, const NamedBarrier *barrier) {
  const BarrierPhase *before = &barrier->completed;
  if (barrier->waited >> by->warp->index & 1) return;
  /* A barrier of one warp completes at each arrival, so any number of warps may share it. */
  if (before->threads == WARP && barrier->current.threads == WARP) return;
  EACH_LANE(index, before->warps) {
    if (follows_step(by->warp, before->arrivals[index])) continue;
    report(by, before->arrivals[index],
           "arrives at barrier %u with nothing to make it wait until the phase before is complete, "
           "in which {other} arrives. So it may be counted in that phase instead. Use another "
           "barrier for each phase that can be under way at one time",
           id);
    return;
  }
}

void on_barrier_arrival(Warp *warp, uint32_t id, const Arrival *arrival) {
  Synchronisation *all = &warp->block_sanitizer->synchronisation;
  NamedBarrier *barrier = &all->named[id];
  if (!(all->named_in_use >> id & 1))
    barrier->current.warps = barrier->completed.warps = barrier->waited = 0;
  all->named_in_use |= 1u << id;
  Issuer by = {warp, arrival->thread % WARP, arrival->number};
  barrier->current.threads = arrival->threads;
  check_order(&by, id, barrier);
  barrier->current.warps |= 1u << warp->index;
  barrier->current.arrivals[warp->index] = take_step(&by);
  release_to_barrier(warp, id);
}

void complete_phase(Block *block, uint32_t id, uint32_t waiting_warps) {
  Synchronisation *all = &block->sanitizer->synchronisation;
  NamedBarrier *barrier = &all->named[id];
  if (!(all->named_in_use >> id & 1)) return;
  barrier->completed.warps = barrier->current.warps;
  barrier->completed.threads = barrier->current.threads;
  EACH_LANE(index, barrier->current.warps) {
    barrier->completed.arrivals[index] = barrier->current.arrivals[index];
  }
  barrier->current.warps = 0;
  barrier->waited = waiting_warps;
}

/* Returns whether the warp knows that the phase of its latest arrival at the cluster barrier is
   complete. A warp that has not waited itself can learn that from one that has. */
static bool knows_of_completion(const Warp *warp, const Synchronisation *all) {
  EACH_LANE(index, all->cluster_waiters) {
    Step wait = {.time = all->cluster_waits[index], .thread = index * WARP};
    if (wait.time > all->cluster_arrivals[warp->index].time && follows_step(warp, wait))
      return true;
  }
  return false;
}

static uint32_t *unwaited_lanes(const Warp *warp) {
  Synchronisation *all = &warp->block_sanitizer->synchronisation;
  if (!(all->cluster_arrivers >> warp->index & 1)) all->unwaited[warp->index] = 0;
  all->cluster_arrivers |= 1u << warp->index;
  return &all->unwaited[warp->index];
}

void on_cluster_arrival(const Issuer *by, uint32_t lanes) {
  Warp *warp = by->warp;
  Synchronisation *all = &warp->block_sanitizer->synchronisation;
  uint32_t *unwaited = unwaited_lanes(warp);
  if (*unwaited & lanes && !knows_of_completion(warp, all)) {
    report(by, all->cluster_arrivals[warp->index],
           "arrives at the cluster barrier again, with no barrier.cluster.wait since its "
           "arrival{there}");
  }
  *unwaited |= lanes;
  all->cluster_arrivals[warp->index] = take_step(by);
  kg_release(warp, true);
}

void on_cluster_wait_end(const Issuer *by, uint32_t lanes) {
  Warp *warp = by->warp;
  Synchronisation *all = &warp->block_sanitizer->synchronisation;
  uint32_t *unwaited = unwaited_lanes(warp);
  Step wait = take_step(by);
  if (lanes & ~*unwaited)
    report(by, wait, "waits at the cluster barrier with no barrier.cluster.arrive of its own");
  *unwaited &= ~lanes;
  all->cluster_waiters |= 1u << warp->index;
  all->cluster_waits[warp->index] = wait.time;
  join(&state_of(warp)->clock, &warp->block_sanitizer->met);
}
