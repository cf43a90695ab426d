/* Helpers for the checks that compare two instructions, and not the cells of an access. */
#pragma once

#include "findings.h"
#include "order.h"

/* Returns the event of an instruction that the thread runs now. */
INLINE Event event_now(const Issuer *by) {
  const Warp *warp = by->warp;
  return (Event){
      .block = warp->block->number,
      .lanes = 1u << by->lane,
      .time = warp->block_sanitizer->now,
      .fences = atomic_load_explicit(&warp->worker->run->sanitizer->fences, memory_order_relaxed),
      .instruction = by->number,
      .warp = warp->index,
  };
}

INLINE bool is_of_warp(const Warp *warp, const Event *event) {
  return event->block == (uint32_t)warp->block->number && event->warp == warp->index;
}

/* Returns whether a thread's instruction happens before the warp's next one. The lanes of the warp
   itself count as being in order. */
INLINE bool comes_before(const Warp *warp, const Event *event) {
  return is_of_warp(warp, event) || precedes_warp(warp, event);
}

/* Returns a race between the thread's instruction and `other`. */
INLINE Fault hazard_of(const Issuer *by, const Event *other, const char *description) {
  Fault fault = fault_of(by->warp, 1u << by->lane, by->number, EXIT_RACE, description);
  uint32_t thread = other->warp * WARP + __builtin_ctz(other->lanes);
  fault.other = actor_of(by->warp->worker->run, other->block, thread, other->instruction);
  return fault;
}

INLINE bool is_new_hazard(const Issuer *by) {
  return is_new_finding(by->warp->worker->run, EXIT_RACE, by->number);
}

/* Returns whether a read of global memory is by a thread of the warp's own block. A later write
   does not race with it, since the thread may drop the value, as `races.c` explains. */
INLINE bool may_be_dropped(const Warp *warp, const Event *read) {
  return read->block == (uint32_t)warp->block->number && !read->is_of_no_thread;
}

/* Reports a fault of a copy or a product, whose description names the 16 bytes around `offset`. */
static inline void report_range(const Issuer *by, Fault *fault, const Shadow *shadow,
                                uint64_t offset) {
  Run *run = by->warp->worker->run;
  locate_fault(fault, run, &(Access){.size = 16}, shadow, offset & -UINT64_C(16));
  add_finding(run, fault);
}

static inline void report_hazard(const Issuer *by, const Event *other, const char *description) {
  if (!is_new_hazard(by)) return;
  Fault fault = hazard_of(by, other, description);
  add_finding(by->warp->worker->run, &fault);
}
