/* Sorts a launch's accesses into footprints, by where they lie relative to `griddepcontrol`.

   A programmatic dependent may start before earlier kernels have ended. An access is safe from them
   if any thread's `griddepcontrol.wait` happens before it: in CUTLASS only the producer warp waits,
   and the others follow it through mbarriers. The lanes of a warp count as waiting together.

   A block triggers its dependents at `griddepcontrol.launch_dependents`, or else when it exits. A
   read is complete by then if it happens before a trigger of its block, and a write if a fence has
   also released it to the grid. Whether that holds is known only when the block ends, so it is
   decided for a footprint as a whole, by each warp's first access.

   A launch that is no dependent and has no trigger is not phased, and tracks none of this. */
#include "footprints.h"

#include <stdlib.h>

#include "order.h"

/* A point that a block's warps may pass: the wait, or the trigger. */
typedef struct {
  /* `reached` has the warps that have executed the instruction, each first at its entry in `times`.
     `passed` has the warps whose next access is known to happen after one of those executions. */
  uint32_t reached, passed, times[MAX_WARPS];
} Point;

/* One footprint, and a block's accesses to it. */
typedef struct {
  uint64_t storage;
  uint32_t how;
  uint8_t *bits;
  /* `warps` has the warps that have accessed the footprint, each first at its entry in `times`.
     `unfinished` has those whose first access is not known to be complete at a trigger. */
  uint32_t warps, unfinished, times[MAX_WARPS];
  /* Whether any block in this Block has left an access unfinished. */
  bool outlasts_trigger;
} Entry;

typedef struct BlockFootprints {
  struct BlockFootprints *next;
  uint64_t number;
  Point wait, trigger;
  bool triggers_before_wait;
  Entry *entries;
  uint32_t count;
} BlockFootprints;

/* The state of the running launch. */
static struct {
  bool is_dependent, is_phased;
  /* The GRID_* flags so far. */
  atomic_uint flags;
  /* The grid's count of fences just after the first wait, which counts as one. Zero until then. */
  atomic_uint first_wait;
  BlockFootprints *_Atomic blocks;
} launch;

static void set_flags(uint32_t flags) {
  if (flags & ~launch.flags) launch.flags |= flags;
}

void begin_footprints(const Run *run) {
  const Grid *grid = run->grid;
  const GridOrderHooks *order = run->is_sanitized ? grid->hooks->order : NULL;
  launch.is_dependent = order && order->is_dependent(grid->context);
  launch.is_phased = launch.is_dependent || (order && grid->program->triggers);
  launch.flags = 0;
  launch.first_wait = 0;
}

bool prepare_block_footprints(Block *block) {
  BlockFootprints *own = launch.is_phased ? calloc(1, sizeof *own) : NULL;
  block->sanitizer->footprints = own;
  if (own) own->next = atomic_exchange(&launch.blocks, own);
  return own || !launch.is_phased;
}

static bool has_passed(const Warp *warp, Point *point) {
  uint32_t own = 1u << warp->index;
  EACH_LANE(index, point->passed & own ? 0 : point->reached) {
    if (follows(warp, index, point->times[index])) point->passed |= own;
  }
  return point->passed & own;
}

/* Notes that the warp executes the point's instruction. Returns false if it has done so before. */
static bool reach(const Warp *warp, Point *point) {
  if (point->reached >> warp->index & 1) return false;
  point->reached |= 1u << warp->index;
  point->times[warp->index] = warp->block_sanitizer->now;
  return true;
}

static bool is_before_wait(const Warp *warp) {
  if (!launch.is_dependent || has_passed(warp, &warp->block_sanitizer->footprints->wait))
    return false;
  /* As a flag would, another block's wait reaches each thread that acquires afterwards. */
  Event first = {.block = UINT32_MAX, .fences = launch.first_wait, .strength = STRENGTH_ATOMIC};
  return !first.fences || !precedes_warp(warp, &first);
}

EXPORTED void kg_wait_for_grids(Warp *warp) {
  BlockFootprints *own = warp->block_sanitizer->footprints;
  if (!launch.is_dependent || !reach(warp, &own->wait) || launch.first_wait) return;
  uint32_t none = 0, fences = ++warp->worker->run->sanitizer->fences;
  atomic_compare_exchange_strong(&launch.first_wait, &none, fences);
}

/* Returns whether warp `index` has only read in its first access to the footprint, or else a fence
   has released that access to the grid. */
static bool needs_no_flush(const Run *run, const BlockFootprints *own, const Entry *entry,
                           uint32_t index) {
  const uint32_t *released = run->sanitizer->released;
  if (!(entry->how & FOOTPRINT_WRITES)) return true;
  return released && entry->times[index] < released[own->number * run->warps + index];
}

EXPORTED void kg_launch_dependents(Warp *warp) {
  BlockFootprints *own = warp->block_sanitizer->footprints;
  if (!own || !reach(warp, &own->trigger)) return;
  own->triggers_before_wait |= !has_passed(warp, &own->wait);
  for (Entry *entry = own->entries; entry < own->entries + own->count; entry++) {
    EACH_LANE(index, entry->unfinished) {
      if (follows(warp, index, entry->times[index]) &&
          needs_no_flush(warp->worker->run, own, entry, index))
        entry->unfinished &= ~(1u << index);
    }
  }
}

/* Draws the conclusions from the block that has last run in a Block, and forgets that block. */
static void end_block(const Run *run, BlockFootprints *own) {
  if (own->trigger.reached) set_flags(GRID_TRIGGERED);
  if (own->wait.reached) set_flags(GRID_WAITED);
  /* A dependent needs every block's trigger, so one block that waits first holds it back. */
  if (own->wait.reached && !own->triggers_before_wait) set_flags(GRID_WAITED_FIRST);
  for (Entry *entry = own->entries; entry < own->entries + own->count; entry++) {
    EACH_LANE(index, entry->unfinished) {
      entry->outlasts_trigger |= own->trigger.reached || !needs_no_flush(run, own, entry, index);
    }
    entry->warps = entry->unfinished = 0;
  }
  own->wait.reached = own->wait.passed = 0;
  own->trigger.reached = own->trigger.passed = 0;
  own->triggers_before_wait = false;
}

void restart_block_footprints(Block *block) {
  BlockFootprints *own = block->sanitizer->footprints;
  if (!own) return;
  end_block(block->warps->worker->run, own);
  own->number = block->number;
}

void end_footprints(const Run *run) {
  const Grid *grid = run->grid;
  const GridOrderHooks *order = run->is_sanitized ? grid->hooks->order : NULL;
  while (launch.blocks) {
    BlockFootprints *own = launch.blocks;
    launch.blocks = own->next;
    end_block(run, own);
    for (const Entry *entry = own->entries; entry < own->entries + own->count; entry++) {
      if (entry->outlasts_trigger && !run->stopped)
        order->outlasts_trigger(grid->context, entry->bits);
    }
    free(own->entries);
    free(own);
  }
  if (run->sanitizer->released) set_flags(GRID_FENCED);
  if (order && !run->stopped) order->has_ended(grid->context, launch.flags);
}

static uint8_t *ask_for_bitmap(const Warp *warp, Region storage, uint32_t how, uint32_t number) {
  const Grid *grid = warp->worker->run->grid;
  return grid->hooks->footprint(grid->context, storage, how, number);
}

/* Returns the Block's entry for a footprint. `place` is where to look first, and gets the entry's
   place. */
static Entry *entry_for(Warp *warp, Region storage, uint32_t how, uint32_t number,
                        uint16_t *place) {
  BlockFootprints *own = warp->block_sanitizer->footprints;
  for (uint32_t step = 0, at = *place; step < own->count; step++, at++) {
    if (at >= own->count) at = 0;
    if (own->entries[at].storage != storage.start || own->entries[at].how != how) continue;
    *place = at;
    return &own->entries[at];
  }
  Entry *entries = realloc(own->entries, (own->count + 1) * sizeof *entries);
  if (!entries) give_up(warp, EXIT_NO_MEMORY);
  own->entries = entries;
  entries[own->count] = (Entry){
      .storage = storage.start, .how = how, .bits = ask_for_bitmap(warp, storage, how, number)};
  return &entries[own->count++];
}

static uint8_t *phased_footprint(Warp *warp, Region storage, uint32_t how, uint32_t number,
                                 uint16_t *place) {
  BlockState *block = warp->block_sanitizer;
  if (is_before_wait(warp)) how |= FOOTPRINT_BEFORE_WAIT;
  if (warp->worker->run->grid->program->triggers && !has_passed(warp, &block->footprints->trigger))
    how |= FOOTPRINT_BEFORE_TRIGGER;
  Entry *entry = entry_for(warp, storage, how, number, place);
  uint32_t own = 1u << warp->index;
  if (how & FOOTPRINT_BEFORE_TRIGGER && !(entry->warps & own)) {
    entry->warps |= own;
    entry->unfinished |= own;
    entry->times[warp->index] = block->now;
  }
  return entry->bits;
}

uint8_t *footprint_of(Warp *warp, Region storage, uint32_t how, uint32_t number) {
  if (!launch.is_phased) return ask_for_bitmap(warp, storage, how, number);
  return phased_footprint(warp, storage, how, number, &(uint16_t){0});
}

/* A load that is not plain leaves no footprint, since it may be how a kernel waits for another. */
void cache_footprint(Warp *warp, const Access *access, SiteCache *site_cache, bool writes) {
  const Shadow *shadow = site_cache->shadow;
  bool is_plain = access->strength == STRENGTH_PLAIN;
  if (shadow && shadow->is_shared) return;
  if (!is_plain) set_flags(GRID_USED_FLAGS | (is_before_wait(warp) ? GRID_USED_FLAGS_EARLY : 0));
  if (!shadow || !(is_plain || writes)) return;
  site_cache->how = (writes ? FOOTPRINT_WRITES : 0) | (is_plain ? 0 : FOOTPRINT_ATOMIC);
  site_cache->is_phased = launch.is_phased;
  if (!launch.is_phased)
    site_cache->footprint = ask_for_bitmap(warp, shadow->region, site_cache->how, access->number);
}

void refresh_footprint(Warp *warp, const Access *access, SiteCache *site_cache) {
  site_cache->footprint = phased_footprint(warp, site_cache->shadow->region, site_cache->how,
                                           access->number, &site_cache->place);
}
