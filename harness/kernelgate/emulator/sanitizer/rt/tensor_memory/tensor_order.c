/* Tracks when the asynchronous operations on tensor memory are known to be complete.

   A warp's operations stand in queues, and a wait sees a queue complete up to some operation. That
   operation is complete for each thread that the wait happens before. Loads and stores are waited
   for by `tcgen05.wait`. The tensor core's operations are waited for at an mbarrier that a later
   `tcgen05.commit` of their warp has signalled, in any block of the cluster.

   The ISA also asks for `tcgen05.fence` on both sides of each barrier. Triton and CUTLASS emit
   none, so the fences count only where they stand in for a wait, between two warps that both issue
   to the tensor core. */
#include "tensor_order.h"

#include <stdlib.h>

#include "findings.h"
#include "observer.h"
#include "order.h"

enum { MOST_SUCCESSORS = 2 };

INLINE TensorWarp *tensor_warp_of(Warp *warp) {
  return &tensor_state_of(warp, warp->block)->warps[warp->index];
}

uint32_t issue_to(Warp *warp, Queue *queue) {
  uint32_t time = ++warp->block_sanitizer->now;
  if (queue) queue->issued = time;
  return time;
}

static Event event_by(const Warp *warp, uint32_t time) {
  return (Event){.block = warp->block->number, .lanes = ~0u, .time = time, .warp = warp->index};
}

bool happens_before(const Event *event, const Warp *warp) {
  bool is_own = event->block == (uint32_t)warp->block->number && event->warp == warp->index;
  return is_own || precedes_warp(warp, event);
}

bool was_issued_before(const Warp *warp, const Warp *issuer, uint32_t time) {
  Event issue = event_by(issuer, time);
  return happens_before(&issue, warp);
}

void forget_operations(Queue *queue, uint32_t time) {
  if (time > queue->forgotten) queue->forgotten = time;
}

static void add_completion(Queue *queue, Completion completion) {
  Completion *next = &queue->ring[queue->count % KEPT_COMPLETIONS];
  if (queue->count++ >= KEPT_COMPLETIONS) forget_operations(queue, next->time);
  *next = completion;
}

void note_completion(const Warp *warp, Queue *queue, uint32_t time) {
  Event wait = event_by(warp, warp->block_sanitizer->now);
  wait.fences = warp->worker->run->sanitizer->fences;
  add_completion(queue, (Completion){.wait = wait, .time = time});
  if (time > queue->completed) queue->completed = time;
}

void add_successor(Queue *queue, uint32_t time, const Queue *successor) {
  if (time <= queue->succeeded) return;
  queue->succeeded = time;
  add_completion(
      queue,
      (Completion){.time = time, .successor_time = successor->issued, .successor = successor});
}

/* Works as has_completed does, and follows at most `depth` successors in a row. */
static bool find_completion(const Warp *warp, const Queue *queue, uint32_t time, uint32_t depth) {
  if (time <= queue->forgotten) return true;
  for (uint32_t age = 1; age <= queue->count && age <= KEPT_COMPLETIONS; age++) {
    const Completion *each = &queue->ring[(queue->count - age) % KEPT_COMPLETIONS];
    if (each->time < time) continue;
    if (!each->successor && happens_before(&each->wait, warp)) return true;
    if (each->successor && depth &&
        find_completion(warp, each->successor, each->successor_time, depth - 1))
      return true;
  }
  return false;
}

bool has_completed(const Warp *warp, const Queue *queue, uint32_t time) {
  return find_completion(warp, queue, time, MOST_SUCCESSORS);
}

static void complete_up_to(const Warp *warp, Queue *queue, uint32_t time) {
  if (time > queue->completed) note_completion(warp, queue, time);
}

/* Runs `tcgen05.wait::ld`, and also runs where a loaded register is first needed. */
EXPORTED void kg_tensor_wait_for_loads(Warp *warp) {
  TensorWarp *own = tensor_warp_of(warp);
  complete_up_to(warp, &own->queues[QUEUE_LOADS], own->queues[QUEUE_LOADS].issued);
  if (own->has_deferred) add_finding(warp->worker->run, &own->deferred);
  own->has_deferred = false;
}

EXPORTED void kg_tensor_wait_for_stores(Warp *warp) {
  Queue *stores = &tensor_warp_of(warp)->queues[QUEUE_STORES];
  /* Another warp's load may have completed the stores, which this warp learns only now. */
  if (stores->issued && !has_completed(warp, stores, stores->issued))
    note_completion(warp, stores, stores->issued);
}

EXPORTED void kg_tensor_fence_before(Warp *warp) {
  Queue *queues = tensor_warp_of(warp)->queues;
  complete_up_to(warp, &queues[QUEUE_FENCED], queues[QUEUE_TENSOR_CORE].issued);
}

EXPORTED void kg_tensor_fence_after(Warp *warp) {
  tensor_warp_of(warp)->fenced_at = issue_to(warp, NULL);
}

static Commit *commit_at(Warp *warp, Place barrier, Queue *queue) {
  TensorState *state = tensor_state_of(warp, barrier.block);
  for (Commit *each = state->commits; each < state->commits + state->commit_count; each++) {
    if (each->offset == barrier.offset && each->queue == queue) return each;
  }
  Commit *commits = realloc(state->commits, (state->commit_count + 1) * sizeof(Commit));
  if (!commits) give_up(warp, EXIT_NO_MEMORY);
  state->commits = commits;
  commits[state->commit_count] = (Commit){.offset = barrier.offset, .queue = queue};
  return &commits[state->commit_count++];
}

/* A commit includes a `tcgen05.fence::before_thread_sync`. */
void on_tensor_commit(const Issuer *by, Place barrier) {
  Queue *queue = &tensor_warp_of(by->warp)->queues[QUEUE_TENSOR_CORE];
  commit_at(by->warp, barrier, queue)->committed = queue->issued;
  kg_tensor_fence_before(by->warp);
}

void on_tensor_phase_complete(Place barrier) {
  TensorState *state = barrier.block->sanitizer->tensor;
  for (Commit *each = state->commits; each < state->commits + state->commit_count; each++) {
    if (each->offset != barrier.offset || each->completed == each->committed) continue;
    each->completed = each->committed;
    each->waiters = 0;
  }
}

void on_tensor_phase_seen(const Issuer *by, Place barrier) {
  TensorState *state = barrier.block->sanitizer->tensor;
  uint32_t own = 1u << by->warp->index;
  for (Commit *each = state->commits; each < state->commits + state->commit_count; each++) {
    if (each->offset != barrier.offset || !each->completed || each->waiters & own) continue;
    each->waiters |= own;
    note_completion(by->warp, each->queue, each->completed);
  }
}
