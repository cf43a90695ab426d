/* What a GPU may still be doing after an asynchronous instruction.

   Its event has no time until a thread sees it end, by waiting for its group or for a phase of an
   mbarrier. Until then it races with everything, and from then on it is like that thread's own
   access. Of a copy between two blocks of a cluster, each watches its own memory. */
#include <stdlib.h>
#include <string.h>

#include "sanitizer.h"

static void *grown(Warp *warp, void *items, uint32_t count, uint32_t *room, size_t size) {
  if (count < *room) return items;
  if (!(items = realloc(items, (*room = 2 * *room + 16) * size))) give_up(warp, ENDING_NO_MEMORY);
  return items;
}

INLINE Event *event_at(const BlockWatch *watch, uint32_t number) {
  return &watch->history.events[number - watch->history.floor];
}

uint32_t begin_asynchronous(Warp *warp, Block *block, uint32_t lanes, uint32_t number,
                            uint32_t kind, bool writes) {
  if (!warp->worker->run->is_watched) return 0;
  BlockWatch *watch = block->watch;
  Asynchrony *all = &watch->asynchrony;
  uint32_t event = next_shared(warp, watch);
  warp->worker->watch->harmless = 0;
  *event_at(watch, event) = (Event){
      .block = block->number,
      .lanes = lanes,
      .time = STILL_RUNNING,
      .instruction = number,
      .warp = warp->index,
      .writes = writes,
      .is_of_no_thread = kind != PENDING_COPY,
  };
  all->pending = grown(warp, all->pending, all->pending_count, &all->pending_room, sizeof(Pending));
  uint32_t group = kind < PENDING_GROUPS ? watch->warps[warp->index].groups[kind] : 0;
  all->pending[all->pending_count++] = (Pending){event, warp->index, kind, group};
  return event;
}

/* Those of this warp and kind that are before that group, and within these events. */
static void end_pending(BlockWatch *watch, uint32_t warp, uint32_t kind, uint32_t group,
                        uint32_t first, uint32_t last) {
  Asynchrony *all = &watch->asynchrony;
  uint32_t kept = 0;
  for (Pending *each = all->pending; each < all->pending + all->pending_count; each++) {
    bool ends = each->warp == warp && each->kind == kind && each->group < group &&
                each->event >= first && each->event <= last;
    if (each->event < watch->history.floor) continue;
    if (ends) event_at(watch, each->event)->time = watch->now;
    if (!ends) all->pending[kept++] = *each;
  }
  all->pending_count = kept;
}

EXPORTED void kg_commit_group(Warp *warp, uint32_t kind) { watch_of(warp)->groups[kind]++; }

/* A warp's groups are counted as one, though each thread has its own. */
EXPORTED void kg_wait_group(Warp *warp, uint32_t kind, uint32_t left, uint32_t takes_all) {
  if (!warp->worker->run->is_watched) return;
  BlockWatch *watch = warp->block->watch;
  uint32_t made = takes_all ? UINT32_MAX : watch_of(warp)->groups[kind];
  uint32_t others = kind == PENDING_PRODUCT ? 3 : 0;
  for (uint32_t index = warp->index & ~others; index <= (warp->index | others); index++) {
    end_pending(watch, index, kind, made > left ? made - left : 0, 0, UINT32_MAX);
    if (kind != PENDING_COPY) watch_of(warp)->clock.of[index] = watch->now + 1;
  }
  watch->now++;
}

static Phases *phases_of(const Issuer *by, Place place) {
  Asynchrony *all = &place.block->watch->asynchrony;
  for (Phases *each = all->barriers; each < all->barriers + all->barrier_count; each++) {
    if (each->offset == place.offset) return each;
  }
  FAIL(by, ENDING_UNWRITTEN, "uses the mbarrier at 0x%x of shared memory before it is initialised",
       place.offset);
}

void note_new_mbarrier(const Issuer *by, Place place) {
  Asynchrony *all = &place.block->watch->asynchrony;
  uint32_t at = 0, kept = 0;
  while (at < all->barrier_count && all->barriers[at].offset != place.offset) at++;
  all->barriers = grown(by->warp, all->barriers, at, &all->barrier_room, sizeof(Phases));
  all->barrier_count += at == all->barrier_count;
  all->barriers[at] = (Phases){.offset = place.offset};
  for (Tie *tie = all->ties; tie < all->ties + all->tie_count; tie++) {
    if (tie->offset != place.offset) all->ties[kept++] = *tie;
    if (tie->offset == place.offset)
      end_pending(tie->owner, tie->warp, tie->kind, UINT32_MAX, tie->first, tie->last);
  }
  all->tie_count = kept;
  mark_shared(place, sizeof(uint64_t));
}

void note_signal(const Issuer *by, Place place) {
  Phases *phases = phases_of(by, place);
  if (place.block == by->warp->block) return hand_over(by->warp, &phases->gathering);
  kg_release(by->warp, true);
  phases->hears_others = true;
}

void note_phase(const Issuer *by, Place place) {
  Phases *phases = phases_of(by, place);
  join(&phases->completed, &phases->gathering);
  if (phases->hears_others) acquire_into(&phases->completed, place.block);
  phases->count++;
}

void end_at_mbarrier(const Issuer *by, Place place, uint32_t kind, uint32_t only) {
  if (!by->warp->worker->run->is_watched) return;
  BlockWatch *owner = (kind == PENDING_SEND ? by->warp->block : place.block)->watch;
  Asynchrony *all = &place.block->watch->asynchrony;
  uint32_t phase = phases_of(by, place)->count;
  Tie tie = {place.offset, phase, by->warp->index, kind, only, owner->next_event - 1, owner};
  all->ties = grown(by->warp, all->ties, all->tie_count, &all->tie_room, sizeof(Tie));
  all->ties[all->tie_count++] = tie;
}

void note_phase_seen(const Issuer *by, Place place) {
  BlockWatch *watch = place.block->watch;
  Asynchrony *all = &watch->asynchrony;
  Phases *phases = phases_of(by, place);
  uint32_t kept = 0;
  for (Tie *tie = all->ties; tie < all->ties + all->tie_count; tie++) {
    if (tie->offset != place.offset || tie->phase >= phases->count) {
      all->ties[kept++] = *tie;
      continue;
    }
    end_pending(tie->owner, tie->warp, tie->kind, UINT32_MAX, tie->first, tie->last);
    /* The sender learns of it when it next acquires anything. */
    Clock *told = tie->owner == watch ? &phases->completed : &tie->owner->fenced;
    told->of[tie->warp] = ++tie->owner->now;
  }
  all->tie_count = kept;
  if (place.block == by->warp->block) join(&watch_of(by->warp)->clock, &phases->completed);
}

void forget_ended(BlockWatch *watch) {
  const Asynchrony *all = &watch->asynchrony;
  History *history = &watch->history;
  uint32_t floor = all->pending_count ? all->pending->event : watch->next_event;
  if (floor <= history->floor) return;
  memmove(history->events, event_at(watch, floor), (watch->next_event - floor) * sizeof(Event));
  history->floor = floor;
}
