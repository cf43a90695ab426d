/* Tracks each thread's bulk async-groups, and finds the copies that outlast their block.

   A thread commits and waits only for its own copies. `cp.async.bulk.wait_group.read` completes
   their reads, of the source and of the tensor map. A store's write to global memory is complete
   only after a wait without `.read`. */
#include "bulk_groups.h"
#include "hazards.h"
#include "observer.h"
#include "pending.h"
#include "proxies.h"

void begin_global_accesses(const Issuer *by, uint32_t first_event, Event *read, Event *write) {
  Warp *warp = by->warp;
  BlockState *sanitizer = warp->block_sanitizer;
  const Asynchrony *all = &sanitizer->asynchrony;
  BulkGroups *groups = &proxies_of(warp)->bulk;
  Pending *own = all->pending_count ? &all->pending[all->pending_count - 1] : NULL;
  /* A copy that signals no mbarrier of its own block counts as having read at once. */
  if (own && own->event >= first_event) {
    if (own->kind == PENDING_STORE) groups->storing_lanes |= 1u << by->lane;
    own->global = read;
    if (read) {
      read->time = STILL_RUNNING;
      read->is_of_no_thread = true;
    }
  }
  if (!write) return;
  ProxyState *proxies = sanitizer->proxies;
  proxies->stores = grown(warp, proxies->stores, proxies->store_count, &proxies->store_room,
                          sizeof(RunningStore));
  proxies->stores[proxies->store_count++] = (RunningStore){write, groups->committed[by->lane]};
}

EXPORTED void kg_commit_bulk_group(Warp *warp, uint32_t mask) {
  uint32_t *committed = proxies_of(warp)->bulk.committed;
  for (uint32_t lane = 0; lane < WARP; lane++) committed[lane] += mask >> lane & 1;
}

/* A `cp.async.bulk.wait_group` by the lanes of `mask`, which leaves their latest `left` groups. */
typedef struct {
  Warp *warp;
  uint32_t mask, left;
} Wait;

static bool completes(const Wait *wait, const Event *event, uint32_t group) {
  const uint32_t *committed = proxies_of(wait->warp)->bulk.committed;
  return event->warp == wait->warp->index && event->lanes & wait->mask &&
         group + wait->left < committed[__builtin_ctz(event->lanes)];
}

/* Completes the reads. Returns whether any was of global memory. */
static bool end_reads(const Wait *wait) {
  BlockState *sanitizer = wait->warp->block_sanitizer;
  Asynchrony *all = &sanitizer->asynchrony;
  bool has_global = false;
  uint32_t kept = 0;
  for (Pending *each = all->pending; each < all->pending + all->pending_count; each++) {
    bool is_forgotten = each->event < sanitizer->history.oldest;
    Event *event = is_forgotten ? NULL : event_at(sanitizer, each->event);
    bool ends = is_forgotten || (is_bulk(each->kind) && completes(wait, event, each->group));
    if (ends && each->global) {
      each->global->time = sanitizer->now;
      each->global = NULL;
      has_global = true;
    }
    if (is_forgotten) continue;
    if (ends && !event->writes) {
      /* The read now counts as the thread's own, which other lanes must synchronise with. */
      event->time = sanitizer->now;
      event->is_of_no_thread = false;
    } else {
      all->pending[kept++] = *each;
    }
  }
  all->pending_count = kept;
  return has_global;
}

/* Completes the writes to global memory. Returns whether there were any. */
static bool end_writes(const Wait *wait) {
  BlockState *sanitizer = wait->warp->block_sanitizer;
  ProxyState *proxies = sanitizer->proxies;
  uint32_t count = proxies->store_count;
  proxies->store_count = 0;
  for (RunningStore *each = proxies->stores; each < proxies->stores + count; each++) {
    if (completes(wait, each->event, each->group)) {
      each->event->fences = wait->warp->worker->run->sanitizer->fences;
      each->event->time = sanitizer->now;
    } else {
      proxies->stores[proxies->store_count++] = *each;
    }
  }
  return proxies->store_count < count;
}

EXPORTED void kg_wait_for_bulk_groups(Warp *warp, uint32_t mask, uint32_t left,
                                      uint32_t only_for_reads) {
  BlockState *sanitizer = warp->block_sanitizer;
  BulkGroups *groups = &proxies_of(warp)->bulk;
  EACH_LANE(lane, mask) {
    groups->committed_at_wait[lane] = groups->committed[lane];
    if (!groups->committed[lane]) groups->early_waiters |= 1u << lane & ~groups->storing_lanes;
  }
  Wait wait = {warp, mask, left};
  bool has_global = end_reads(&wait);
  if (!only_for_reads) has_global |= end_writes(&wait);
  sanitizer->now++;
  /* If all lanes wait, a GPU holds them all until the copy of any one is complete. */
  if (has_global || mask == warp->alive) state_of(warp)->clock.of[warp->index] = sanitizer->now;
}

/* Returns what a copy lacks that still reads the shared memory of a block at its exit, or NULL.

   A pipeline of stores may leave its last ones under way. CUTLASS's SM100 epilogue waits after each
   store for all but the latest, and others wait before each store. Both are healthy. */
static const char *lack_at_exit(const BulkGroups *groups, const Pending *copy, uint32_t lane) {
  if (copy->kind == PENDING_SEND) return "no thread has waited for its mbarrier";
  if (copy->kind != PENDING_STORE) return NULL;
  if (copy->group == groups->committed[lane])
    return "the thread has put it in no group with `cp.async.bulk.commit_group`, to wait for it";
  if (copy->group < groups->committed_at_wait[lane] || groups->early_waiters >> lane & 1)
    return NULL;
  return "the thread has not waited for it with `cp.async.bulk.wait_group`";
}

void on_last_warp_exit(Block *block) {
  const BlockState *sanitizer = block->sanitizer;
  const Asynchrony *all = &sanitizer->asynchrony;
  if (!has_proxies(block->warps->worker->run)) return;
  for (const Pending *each = all->pending; each < all->pending + all->pending_count; each++) {
    if (each->event < sanitizer->history.oldest) continue;
    const Event *event = event_at(sanitizer, each->event);
    Issuer by = {&block->warps[each->warp], __builtin_ctz(event->lanes), event->instruction};
    const char *lack = lack_at_exit(&proxies_of(by.warp)->bulk, each, by.lane);
    if (!lack) continue;
    char description[200];
    snprintf(description, sizeof description,
             "begins a bulk copy that may still be reading shared memory when its block exits: %s",
             lack);
    report_hazard(&by, event, description);
  }
}
