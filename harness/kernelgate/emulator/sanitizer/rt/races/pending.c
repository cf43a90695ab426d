/* Tracks the accesses that a GPU may still be making after an asynchronous instruction.

   The event of such an access has no timestamp until a thread sees it complete, by waiting for its
   group or for a phase of an mbarrier. Until then the access races with everything, and from then
   on it counts as that thread's own. In a copy between two blocks of a cluster, each block
   sanitizes its own shared memory. */
#include <stdlib.h>
#include <string.h>

#include "bitmaps.h"
#include "hazards.h"
#include "mbarrier_uses.h"
#include "observer.h"
#include "order.h"
#include "pending.h"
#include "proxies.h"
#include "ranges.h"

void *grown(Warp *warp, void *items, uint32_t count, uint32_t *room, size_t size) {
  if (count < *room) return items;
  uint32_t new_room = 2 * *room + 16;
  void *moved = realloc(items, new_room * size);
  if (!moved) give_up(warp, EXIT_NO_MEMORY);
  *room = new_room;
  return moved;
}

uint32_t begin_asynchronous(Warp *warp, Block *block, uint32_t lanes, uint32_t number,
                            uint32_t kind, bool writes) {
  BlockState *sanitizer = block->sanitizer;
  Asynchrony *all = &sanitizer->asynchrony;
  uint32_t event = next_shared(warp, sanitizer);
  warp->worker->sanitizer->harmless = 0;
  *event_at(sanitizer, event) = (Event){
      .block = block->number,
      .lanes = lanes,
      .time = STILL_RUNNING,
      .instruction = number,
      .warp = warp->index,
      .writes = writes,
      .is_of_no_thread = kind != PENDING_COPY,
  };
  all->pending = grown(warp, all->pending, all->pending_count, &all->pending_room, sizeof(Pending));
  uint32_t group = kind < PENDING_GROUPS ? sanitizer->warps[warp->index].groups[kind] : 0;
  if (is_bulk(kind)) group = proxies_of(warp)->bulk.committed[__builtin_ctz(lanes)];
  all->pending[all->pending_count++] = (Pending){event, warp->index, kind, group, NULL};
  return event;
}

uint32_t on_matrix_start(Warp *warp, uint32_t lanes, uint32_t number, uint32_t kind) {
  warp->block_sanitizer->shadow.has_readers = true;
  return begin_asynchronous(warp, warp->block, lanes, number, kind, false);
}

const char *wait_that_completes(const BlockState *sanitizer, uint32_t event) {
  static const char *const WAITS[PENDING_GROUPS] = {
      [PENDING_COPY] = "`cp.async.commit_group` and `cp.async.wait_group` of that thread",
      [PENDING_STORE] =
          "`cp.async.bulk.commit_group` and `cp.async.bulk.wait_group` of that thread",
      [PENDING_PRODUCT] = "`wgmma.commit_group` and `wgmma.wait_group`",
  };
  const Asynchrony *all = &sanitizer->asynchrony;
  for (const Pending *each = all->pending; each < all->pending + all->pending_count; each++) {
    if (each->event == event && each->kind < PENDING_GROUPS) return WAITS[each->kind];
  }
  return "wait for its mbarrier";
}

/* Completes the pending accesses of `warp` and `kind` whose group is before `group`, whose events
   lie from `first` to `last`, and in which any of `lanes` takes part. */
static void end_pending(BlockState *sanitizer, uint32_t warp, uint32_t kind, uint32_t group,
                        uint32_t first, uint32_t last, uint32_t lanes) {
  Asynchrony *all = &sanitizer->asynchrony;
  uint32_t kept = 0;
  for (Pending *each = all->pending; each < all->pending + all->pending_count; each++) {
    if (each->event >= sanitizer->history.oldest) {
      Event *event = event_at(sanitizer, each->event);
      bool ends = each->warp == warp && each->kind == kind && each->group < group &&
                  each->event >= first && each->event <= last && event->lanes & lanes;
      if (!ends) {
        all->pending[kept++] = *each;
        continue;
      }
      event->time = sanitizer->now;
    }
    if (each->global) each->global->time = sanitizer->now;
  }
  all->pending_count = kept;
}

static void end_linked(const MbarrierLink *link) {
  end_pending(link->owner, link->warp, link->kind, UINT32_MAX, link->first, link->last, ~0u);
}

void on_group_commit(Warp *warp, uint32_t kind) { state_of(warp)->groups[kind]++; }

/* Completes all but the latest `left` groups, or with `takes_all` every pending access of the kind,
   for `lanes`. Groups are counted for the whole warp, though on a GPU each thread has its own. */
static void wait_for_groups(Warp *warp, uint32_t lanes, uint32_t kind, uint32_t left,
                            bool takes_all) {
  BlockState *sanitizer = warp->block_sanitizer;
  uint32_t made = takes_all ? UINT32_MAX : state_of(warp)->groups[kind];
  uint32_t others = kind == PENDING_PRODUCT ? 3 : 0;
  for (uint32_t index = warp->index & ~others; index <= (warp->index | others); index++) {
    end_pending(sanitizer, index, kind, made > left ? made - left : 0, 0, UINT32_MAX, lanes);
    if (kind != PENDING_COPY) state_of(warp)->clock.of[index] = sanitizer->now + 1;
  }
  sanitizer->now++;
}

void on_group_wait(Warp *warp, uint32_t kind, uint32_t left, bool takes_all) {
  wait_for_groups(warp, ~0u, kind, left, takes_all);
}

EXPORTED void kg_commit_copies(Warp *warp) { on_group_commit(warp, PENDING_COPY); }

EXPORTED void kg_wait_for_copies(Warp *warp, uint32_t mask, uint32_t left, uint32_t takes_all) {
  wait_for_groups(warp, mask, PENDING_COPY, left, takes_all);
}

static Phases *find_phases(Place place) {
  Asynchrony *all = &place.block->sanitizer->asynchrony;
  for (Phases *each = all->barriers; each < all->barriers + all->barrier_count; each++) {
    if (each->offset == place.offset) return each;
  }
  return NULL;
}

static Phases *phases_of(const Issuer *by, Place place) {
  Phases *phases = find_phases(place);
  if (phases) return phases;
  FAIL(by, EXIT_UNWRITTEN, "uses the mbarrier at 0x%x of shared memory before it is initialised",
       place.offset);
}

void on_mbarrier_init(const Issuer *by, Place place) {
  Asynchrony *all = &place.block->sanitizer->asynchrony;
  uint32_t at = 0, kept = 0;
  while (at < all->barrier_count && all->barriers[at].offset != place.offset) at++;
  if (at < all->barrier_count && !all->barriers[at].uses.is_invalid)
    check_unused(by, place, &all->barriers[at].uses, "initialises");
  check_reuse(by, place, sizeof(uint64_t));
  all->barriers = grown(by->warp, all->barriers, at, &all->barrier_room, sizeof(Phases));
  all->barrier_count += at == all->barrier_count;
  all->barriers[at] = (Phases){.offset = place.offset, .uses.set_up = event_now(by)};
  for (MbarrierLink *link = all->links; link < all->links + all->link_count; link++) {
    if (link->offset != place.offset) all->links[kept++] = *link;
    if (link->offset == place.offset) end_linked(link);
  }
  all->link_count = kept;
  mark_shared(place, sizeof(uint64_t));
}

void on_mbarrier_inval(const Issuer *by, Place place) {
  Phases *phases = find_phases(place);
  if (!phases || phases->uses.is_invalid) return;
  check_unused(by, place, &phases->uses, "invalidates");
  phases->uses.set_up = event_now(by);
  phases->uses.is_invalid = true;
  note_use(by, place, sizeof(uint64_t), true);
}

void on_mbarrier_arrival(const Issuer *by, Place place) {
  note_arrival(by, place, &phases_of(by, place)->uses);
}

void release_to_mbarrier(const Issuer *by, Place place) {
  Phases *phases = phases_of(by, place);
  note_signal(by, place, &phases->uses);
  if (place.block == by->warp->block) return release_into(by->warp, &phases->gathering);
  kg_release(by->warp, true);
  phases->hears_others = true;
}

void on_phase_complete(const Issuer *by, Place place) {
  Phases *phases = phases_of(by, place);
  join(&phases->completed, &phases->gathering);
  if (phases->hears_others) acquire_into(&phases->completed, place.block);
  check_phase(by, place, phases);
  phases->count++;
}

void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only) {
  BlockState *owner = (kind == PENDING_SEND ? by->warp->block : place.block)->sanitizer;
  Asynchrony *all = &place.block->sanitizer->asynchrony;
  const Phases *phases = phases_of(by, place);
  uint32_t phase = phases->count;
  if (kind == PENDING_LOAD)
    owner->proxies->loads[only % KEPT_LOADS] = (BulkLoad){only, phases - all->barriers, phase};
  MbarrierLink link = {
      .offset = place.offset,
      .phase = phase,
      .warp = by->warp->index,
      .kind = kind,
      .first = only,
      .last = owner->next_event - 1,
      .owner = owner,
  };
  all->links = grown(by->warp, all->links, all->link_count, &all->link_room, sizeof(MbarrierLink));
  all->links[all->link_count++] = link;
}

void on_commit_to_mbarrier(const Issuer *by, Place barrier, uint32_t kind) {
  end_at_mbarrier(by, barrier, kind, 0);
}

void on_phase_seen(const Issuer *by, Place place) {
  BlockState *sanitizer = place.block->sanitizer;
  Asynchrony *all = &sanitizer->asynchrony;
  Phases *phases = phases_of(by, place);
  note_wait(by, place, &phases->uses);
  uint32_t kept = 0;
  for (MbarrierLink *link = all->links; link < all->links + all->link_count; link++) {
    if (link->offset != place.offset || link->phase >= phases->count) {
      all->links[kept++] = *link;
      continue;
    }
    end_linked(link);
    /* A sending block learns of the completion at its next acquire. */
    Clock *told = link->owner == sanitizer ? &phases->completed : &link->owner->fenced;
    told->of[link->warp] = ++link->owner->now;
  }
  all->link_count = kept;
  if (place.block == by->warp->block) join(&state_of(by->warp)->clock, &phases->completed);
}

/* A completed load has a timestamp of the warp that issued it, so a wait for any later load of that
   warp orders it too. While its phase is the last completed one, the waits themselves are known. */
bool has_waited_for_load(const Warp *warp, uint32_t number) {
  const BlockState *sanitizer = warp->block_sanitizer;
  const BulkLoad *load = &sanitizer->proxies->loads[number % KEPT_LOADS];
  if (load->number != number) return true;
  const Phases *phases = &sanitizer->asynchrony.barriers[load->barrier];
  bool is_set_up_again = phases->uses.set_up.time >= event_at(sanitizer, number)->time;
  return is_set_up_again || phases->count != load->phase + 1 || follows_a_wait(warp, &phases->uses);
}

void forget_ended(BlockState *sanitizer) {
  const Asynchrony *all = &sanitizer->asynchrony;
  History *history = &sanitizer->history;
  uint32_t oldest = all->pending_count ? all->pending->event : sanitizer->next_event;
  if (oldest <= history->oldest) return;
  memmove(history->events, event_at(sanitizer, oldest),
          (sanitizer->next_event - oldest) * sizeof(Event));
  history->oldest = oldest;
}
