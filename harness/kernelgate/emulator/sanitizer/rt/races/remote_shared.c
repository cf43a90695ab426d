/* Checks accesses to distributed shared memory. A block's shared memory is gone once it exits. */
#include "remote_shared.h"
#include "findings.h"
#include "observer.h"
#include "order.h"

static void report(Block *host, const Event *event) {
  Run *run = host->warps->worker->run;
  if (!is_new_finding(run, EXIT_RACE, event->instruction)) return;
  Fault fault = fault_of(host->warps, event->lanes, event->instruction, EXIT_RACE, "");
  uint32_t thread = event->warp * WARP + __builtin_ctz(event->lanes);
  fault.actor = actor_of(run, event->block, thread, event->instruction);
  snprintf(fault.description, sizeof fault.description,
           "%s the shared memory of block %u of its cluster, which may have exited by then",
           event->writes ? "writes" : "reads", host->rank);
  add_finding(run, &fault);
}

void note_remote_access(Warp *warp, const Shadow *shared, const Event *event) {
  Block *host = block_holding(warp, shared->base);
  host->sanitizer->remote_access = *event;
  if (!host->unfinished) report(host, event);
}

void on_cluster_block_end(Block *block) {
  const Event *event = &block->sanitizer->remote_access;
  if (!event->lanes) return;
  for (uint32_t index = 0; index < block->started; index++) {
    if (precedes_warp(&block->warps[index], event)) return;
  }
  report(block, event);
}
