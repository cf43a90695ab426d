/* Tracks the accesses that a GPU may still be making after an asynchronous instruction.

   The event of such an access has no timestamp until a thread sees it complete, by waiting for its
   group or for a phase of an mbarrier. Until then the access races with everything, and from then
   on it counts as that thread's own. In a copy between two blocks of a cluster, each block
   sanitizes its own shared memory. */
#include <stdlib.h>
#include <string.h>

#include "bitmaps.h"
#include "observer.h"
#include "order.h"
#include "pending.h"

static void *grown(Warp *warp, void *items, uint32_t count, uint32_t *room, size_t size) {
  if (count < *room) return items;
  uint32_t new_room = 2 * *room + 16;
  void *moved = realloc(items, new_room * size);
  if (!moved) give_up(warp, EXIT_NO_MEMORY);
  *room = new_room;
  return moved;
}

INLINE Event *event_at(const BlockState *sanitizer, uint32_t number) {
  return &sanitizer->history.events[number - sanitizer->history.oldest];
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
  all->pending[all->pending_count++] = (Pending){event, warp->index, kind, group};
  return event;
}

uint32_t on_matrix_start(Warp *warp, uint32_t lanes, uint32_t number, uint32_t kind) {
  return begin_asynchronous(warp, warp->block, lanes, number, kind, false);
}

/* Completes the pending accesses of `warp` and `kind` whose group is before `group` and whose
   events lie from `first` to `last`. */
static void end_pending(BlockState *sanitizer, uint32_t warp, uint32_t kind, uint32_t group,
                        uint32_t first, uint32_t last) {
  Asynchrony *all = &sanitizer->asynchrony;
  uint32_t kept = 0;
  for (Pending *each = all->pending; each < all->pending + all->pending_count; each++) {
    bool ends = each->warp == warp && each->kind == kind && each->group < group &&
                each->event >= first && each->event <= last;
    if (each->event < sanitizer->history.oldest) continue;
    if (ends) event_at(sanitizer, each->event)->time = sanitizer->now;
    if (!ends) all->pending[kept++] = *each;
  }
  all->pending_count = kept;
}

void on_group_commit(Warp *warp, uint32_t kind) { state_of(warp)->groups[kind]++; }

/* Completes all but the latest `left` groups, or with `takes_all` every pending access of the kind.
   Groups are counted for the whole warp, though on a GPU each thread has its own. */
void on_group_wait(Warp *warp, uint32_t kind, uint32_t left, bool takes_all) {
  BlockState *sanitizer = warp->block->sanitizer;
  uint32_t made = takes_all ? UINT32_MAX : state_of(warp)->groups[kind];
  uint32_t others = kind == PENDING_PRODUCT ? 3 : 0;
  for (uint32_t index = warp->index & ~others; index <= (warp->index | others); index++) {
    end_pending(sanitizer, index, kind, made > left ? made - left : 0, 0, UINT32_MAX);
    if (kind != PENDING_COPY) state_of(warp)->clock.of[index] = sanitizer->now + 1;
  }
  sanitizer->now++;
}

EXPORTED void kg_commit_group(Warp *warp, uint32_t kind) { on_group_commit(warp, kind); }

EXPORTED void kg_wait_group(Warp *warp, uint32_t kind, uint32_t left, uint32_t takes_all) {
  on_group_wait(warp, kind, left, takes_all);
}

static Phases *phases_of(const Issuer *by, Place place) {
  Asynchrony *all = &place.block->sanitizer->asynchrony;
  for (Phases *each = all->barriers; each < all->barriers + all->barrier_count; each++) {
    if (each->offset == place.offset) return each;
  }
  FAIL(by, EXIT_UNWRITTEN, "uses the mbarrier at 0x%x of shared memory before it is initialised",
       place.offset);
}

void on_mbarrier_init(const Issuer *by, Place place) {
  Asynchrony *all = &place.block->sanitizer->asynchrony;
  uint32_t at = 0, kept = 0;
  while (at < all->barrier_count && all->barriers[at].offset != place.offset) at++;
  all->barriers = grown(by->warp, all->barriers, at, &all->barrier_room, sizeof(Phases));
  all->barrier_count += at == all->barrier_count;
  all->barriers[at] = (Phases){.offset = place.offset};
  for (MbarrierLink *link = all->links; link < all->links + all->link_count; link++) {
    if (link->offset != place.offset) all->links[kept++] = *link;
    if (link->offset == place.offset)
      end_pending(link->owner, link->warp, link->kind, UINT32_MAX, link->first, link->last);
  }
  all->link_count = kept;
  mark_shared(place, sizeof(uint64_t));
}

void release_to_mbarrier(const Issuer *by, Place place) {
  Phases *phases = phases_of(by, place);
  if (place.block == by->warp->block) return release_into(by->warp, &phases->gathering);
  kg_release(by->warp, true);
  phases->hears_others = true;
}

void on_phase_complete(const Issuer *by, Place place) {
  Phases *phases = phases_of(by, place);
  join(&phases->completed, &phases->gathering);
  if (phases->hears_others) acquire_into(&phases->completed, place.block);
  phases->count++;
}

void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only) {
  BlockState *owner = (kind == PENDING_SEND ? by->warp->block : place.block)->sanitizer;
  Asynchrony *all = &place.block->sanitizer->asynchrony;
  uint32_t phase = phases_of(by, place)->count;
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
  uint32_t kept = 0;
  for (MbarrierLink *link = all->links; link < all->links + all->link_count; link++) {
    if (link->offset != place.offset || link->phase >= phases->count) {
      all->links[kept++] = *link;
      continue;
    }
    end_pending(link->owner, link->warp, link->kind, UINT32_MAX, link->first, link->last);
    /* A sending block learns of the completion at its next acquire. */
    Clock *told = link->owner == sanitizer ? &phases->completed : &link->owner->fenced;
    told->of[link->warp] = ++link->owner->now;
  }
  all->link_count = kept;
  if (place.block == by->warp->block) join(&state_of(by->warp)->clock, &phases->completed);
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
