/* Finds a missing `fence.proxy.async`.

   Bulk copies and tensor cores access memory through the async proxy. They see a write through the
   generic proxy only if the write happens before a proxy fence, and that fence happens before them.
   So each fence keeps its warp's vector clock, and a write is compared with the latest fence of
   each warp that happens before the asynchronous access.

   A strict reading of the ISA asks for a fence in three more places, where CUTLASS has none and a
   GPU needs none. These are healthy: a copy over bytes that threads have read, the use of what
   `cp.async` or `st.async` wrote, and a copy that signals a newly initialised mbarrier. */
#include <stdlib.h>
#include <string.h>

#include "hazards.h"
#include "observer.h"
#include "proxies.h"

bool prepare_proxies(const Run *run, BlockState *sanitizer) {
  if (!has_proxies(run)) return true;
  if (!sanitizer->proxies) sanitizer->proxies = calloc(1, sizeof *sanitizer->proxies);
  return sanitizer->proxies;
}

void reset_proxies(const Run *run, BlockState *sanitizer) {
  if (!has_proxies(run)) return;
  ProxyState *proxies = sanitizer->proxies;
  proxies->first_write = UINT32_MAX;
  proxies->map_count = proxies->store_count = 0;
  for (ProxyWarp *each = proxies->warps; each < proxies->warps + run->warps; each++) {
    memset(each, 0, offsetof(ProxyWarp, fences));
    for (FenceKind kind = 0; kind < FENCE_KINDS; kind++) each->fences[kind].count = 0;
  }
}

void free_proxies(BlockState *sanitizer) {
  if (!sanitizer->proxies) return;
  free(sanitizer->proxies->maps);
  free(sanitizer->proxies->stores);
  free(sanitizer->proxies);
}

void drop_grid_fences(Run *run) {
  for (FenceKind kind = 0; kind < GRID_FENCE_KINDS; kind++)
    free(run->sanitizer->grid_fences[kind].times);
}

const Fence *add_fence(Warp *warp, Fences *fences) {
  BlockState *sanitizer = warp->block_sanitizer;
  Fence *fence = &fences->latest[fences->count++ % KEPT_FENCES];
  fence->event = event_now(&(Issuer){.warp = warp});
  fence->clock.fences = sanitizer->fences;
  for (int at = 0; at < MAX_WARPS; at++) fence->clock.of[at] = sanitizer->settled;
  release_into(warp, &fence->clock);
  return fence;
}

/* Returns the latest of the fences that happens before the warp's next access, or NULL. The oldest
   fence that is kept stands for all those before it. */
static const Fence *latest_before(const Fences *fences, const Warp *warp) {
  for (uint32_t back = 1; back <= fences->count; back++) {
    const Fence *fence = &fences->latest[(fences->count - back) % KEPT_FENCES];
    bool stands_for_others = back == KEPT_FENCES && fences->count > KEPT_FENCES;
    if (stands_for_others || comes_before(warp, &fence->event)) return fence;
  }
  return NULL;
}

static bool covers(const Fence *fence, const Event *write) {
  if (fence->event.block == write->block) return write->time < fence->clock.of[write->warp];
  return write->fences + 1 < fence->clock.fences;
}

bool has_fence_between(const Fences *fences, const Event *write, const Warp *warp) {
  const Fence *fence = latest_before(fences, warp);
  return fence && covers(fence, write);
}

/* Returns a fence of a warp of `block` that lies between the write and `warp`, or NULL. */
static const Fence *fence_in(const Block *block, FenceKind kind, const Event *write,
                             const Warp *warp) {
  const ProxyWarp *warps = block->sanitizer->proxies->warps;
  for (uint32_t index = 0; index < warp->worker->run->warps; index++) {
    const Fence *fence = latest_before(&warps[index].fences[kind], warp);
    if (fence && covers(fence, write)) return fence;
  }
  return NULL;
}

static bool is_fenced_in_shared_memory(const Warp *warp, const Event *write, const Block *owner) {
  const Fence *fence = fence_in(owner, FENCE_OWN_SHARED, write, warp);
  if (fence && owner == warp->block) join(&proxies_of(warp)->fenced, &fence->clock);
  uint32_t peers = owner->cluster ? warp->worker->run->cluster_size : 0;
  for (uint32_t rank = 0; !fence && rank < peers; rank++)
    fence = fence_in(owner->cluster->blocks[rank], FENCE_CLUSTER_SHARED, write, warp);
  return fence;
}

void fence_global_memory(Warp *warp, FenceKind kind, bool to_the_grid) {
  const Run *run = warp->worker->run;
  const Clock *clock = &add_fence(warp, &proxies_of(warp)->fences[kind])->clock;
  if (!to_the_grid) return;
  GridFences *fences = &run->sanitizer->grid_fences[kind];
  uint32_t *times = times_of_block(warp, &fences->times), acquired = fences->acquired;
  if (!times) give_up(warp, EXIT_NO_MEMORY);
  for (uint32_t index = 0; index < run->warps; index++) {
    if (times[index] < clock->of[index]) times[index] = clock->of[index];
  }
  while (acquired < clock->fences &&
         !atomic_compare_exchange_weak(&fences->acquired, &acquired, clock->fences))
    continue;
}

/* Another block's write counts as fenced once any fence has followed it, since the blocks that have
   exited leave no vector clocks. */
bool is_fenced_in_global_memory(const Warp *warp, const Event *write, FenceKind kind) {
  const Run *run = warp->worker->run;
  if (write->block == (uint32_t)warp->block->number)
    return fence_in(warp->block, kind, write, warp);
  const GridFences *fences = &run->sanitizer->grid_fences[kind];
  const uint32_t *times = fences->times;
  return write->fences + 1 < fences->acquired ||
         (times && write->time < times[(uint64_t)write->block * run->warps + write->warp]);
}

/* Runs `fence.proxy.async`. The flags say which memory its state space covers. */
EXPORTED void kg_fence_async_proxy(Warp *warp, uint32_t own_shared, uint32_t cluster_shared,
                                   uint32_t global) {
  const Run *run = warp->worker->run;
  if (!has_proxies(run)) return;
  Fences *fences = proxies_of(warp)->fences;
  if (own_shared) add_fence(warp, &fences[FENCE_OWN_SHARED]);
  if (cluster_shared && run->cluster_size > 1) add_fence(warp, &fences[FENCE_CLUSTER_SHARED]);
  if (global) fence_global_memory(warp, FENCE_GLOBAL, true);
}

void note_generic_write(BlockState *owner, uint32_t number, const Event *event) {
  ProxyState *proxies = owner->proxies;
  /* The numbers of events start again from 1 when they run out. */
  bool has_wrapped = number < proxies->last_write;
  if (has_wrapped) memset(proxies->writes, 0, sizeof proxies->writes);
  if (number < proxies->first_write) proxies->first_write = number;
  proxies->last_write = number;
  proxies->writes[number % KEPT_WRITES] = (GenericWrite){number, *event};
}

void on_async_store(const Issuer *by, Place barrier) {
  if (!has_proxies(by->warp->worker->run)) return;
  ProxyState *proxies = barrier.block->sanitizer->proxies;
  GenericWrite *last = &proxies->writes[proxies->last_write % KEPT_WRITES];
  if (last->event.instruction == by->number) last->number = 0;
}

void report_missing_fence(const Issuer *by, const Event *write, const Shadow *shadow,
                          uint64_t offset, bool writes) {
  if (!is_new_hazard(by)) return;
  bool is_remote = shadow->is_shared && (shadow != &by->warp->block_sanitizer->shadow ||
                                         write->block != (uint32_t)by->warp->block->number);
  Fault fault = hazard_of(by, write, "");
  snprintf(fault.description, sizeof fault.description,
           "%s {access} through the async proxy, which {other} has written through the generic "
           "proxy, with no `fence.proxy.async` for %s between them",
           writes ? "writes" : "reads",
           !shadow->is_shared ? "`.global`"
           : is_remote        ? "`.shared::cluster`"
                              : "`.shared::cta`");
  report_range(by, &fault, shadow, offset);
}

static void check_cell(const Issuer *by, const Block *owner, uint32_t index, bool writes) {
  const Shadow *shadow = &owner->sanitizer->shadow;
  Cell cell = shadow->writers[index];
  const Event *write = suspect_write(by->warp, owner->sanitizer, cell >> EVENT_SHIFT);
  /* A write that has been read since is complete, and cannot overtake the copy. */
  if (!write || (writes && shadow->last_readers[index] > cell)) return;
  if (is_fenced_in_shared_memory(by->warp, write, owner)) return;
  Event writer = *write;
  writer.lanes = 1u << lane_in(cell);
  report_missing_fence(by, &writer, shadow, index << shadow->grain, writes);
}

void check_shared_fences(const Issuer *by, Place place, uint32_t size, bool writes) {
  enum { SWEEP = 64 };
  const Shadow *shadow = &place.block->sanitizer->shadow;
  const ProxyState *proxies = place.block->sanitizer->proxies;
  if (proxies->first_write == UINT32_MAX) return;
  const Cell *cells = shadow->writers;
  uint32_t lowest = proxies->first_write, span = proxies->last_write - lowest, checked = 0;
  uint32_t end = (place.offset + size) >> shadow->grain;
  for (uint32_t first = place.offset >> shadow->grain; first < end; first += SWEEP) {
    uint32_t last = end - first < SWEEP ? end : first + SWEEP, suspects = 0;
    for (const Cell *each = cells + first; each < cells + last; each++)
      suspects |= ((*each >> EVENT_SHIFT) - lowest <= span) & (*each >> EVENT_SHIFT != checked);
    for (uint32_t at = first; suspects && at < last; at++) {
      uint32_t number = cells[at] >> EVENT_SHIFT;
      if (number != checked) check_cell(by, place.block, at, writes);
      checked = number;
    }
  }
}
