/* Passes each sanitized access to the checks, as one WarpAccess for each storage it touches. */
#include "accesses.h"

#include <string.h>

#include "bitmaps.h"
#include "flags.h"
#include "footprints.h"
#include "hangs.h"
#include "observer.h"
#include "origins.h"
#include "races.h"
#include "stacks.h"
#include "store_locks.h"
#include "taints.h"

static __attribute__((noinline)) void move_site_cache(Warp *warp, const Access *access,
                                                      SiteCache *site_cache, uint64_t address,
                                                      bool writes) {
  *site_cache = (SiteCache){.shadow = shadow_at(warp, address, writes)};
  cache_footprint(warp, access, site_cache, writes);
}

INLINE Shadow *shadow_for(WarpAccess *warp_access, uint64_t address, bool writes) {
  SiteCache *site_cache = warp_access->site_cache;
  if (warp_access->access->space == SPACE_SHARED)
    return &warp_access->warp->block_sanitizer->shadow;
  /* A cached Shadow of shared memory is stale if another block has reused that memory. */
  if (!site_cache->shadow || site_cache->shadow->is_shared ||
      !holds(site_cache->shadow->region, address, 1))
    move_site_cache(warp_access->warp, warp_access->access, site_cache, address, writes);
  if (site_cache->is_phased) refresh_footprint(warp_access->warp, warp_access->access, site_cache);
  return site_cache->shadow;
}

/* Fills in `warp_access` with the lanes of `left` that fall into the same Shadow as the lowest of
   them. The addresses may be anywhere. Returns the remaining lanes. */
static uint32_t take_lanes(WarpAccess *warp_access, uint32_t left, bool writes) {
  const uint64_t *addresses = warp_access->addresses;
  uint64_t size = warp_access->access->size, low = UINT64_MAX, high = 0, gaps = 0;
  Shadow *shadow = shadow_for(warp_access, addresses[__builtin_ctz(left)], writes);
  warp_access->shadow = shadow;
  if (!shadow) {
    warp_access->mask = 0;
    return left & (left - 1);
  }
  for (uint64_t lane = 0; lane < WARP; lane++) {
    low = addresses[lane] < low ? addresses[lane] : low;
    high = addresses[lane] > high ? addresses[lane] : high;
    gaps |= addresses[lane] - addresses[0] - (lane << __builtin_ctz(size));
  }
  uint32_t mask = left;
  if (!holds(shadow->region, low, high + 1 - low)) {
    low = shadow->region.start;
    high = low + shadow->region.size - 1;
    EACH_LANE(lane, left) mask ^= (uint32_t)!holds(shadow->region, addresses[lane], 1) << lane;
    high &= -size;
  }
  warp_access->mask = warp_access->first_lanes = warp_access->last_lanes = mask;
  if (low == high) {
    warp_access->first_lanes = mask & -mask;
    warp_access->last_lanes = 0x80000000u >> __builtin_clz(mask);
  }
  warp_access->low = low - shadow->base;
  warp_access->high = high + size - shadow->base;
  warp_access->is_dense = !gaps && !~mask;
  return left & ~mask;
}

/* Fills in `warp_access` with the first part of the access. Returns the remaining lanes. */
INLINE uint32_t begin_warp_access(WarpAccess *warp_access, ACCESS, const char *start, bool writes) {
  warp_access->warp = warp;
  warp_access->access = access;
  warp_access->initialises = false;
  warp_access->site_cache = site_cache_of(warp, access);
  uint64_t low = (uintptr_t)start + access->low;
  Shadow *shadow = start ? shadow_for(warp_access, low, writes) : NULL;
  warp_access->shadow = shadow;
  if (!shadow || !holds(shadow->region, low, access->span)) {
    warp_access->addresses = resolve(PASSED, writes);
    return take_lanes(warp_access, mask, writes);
  }
  warp_access->mask = mask;
  place_regularly(warp_access, (uintptr_t)start - shadow->base);
  return 0;
}

INLINE bool add_taints(const WarpAccess *warp_access, uint32_t lanes, const Cell *writers,
                       bool has_some) {
  if (!lanes) return has_some;
  if (!has_some) warp_access->warp->scratch->taints = NO_TAINTS;
  taint_lanes(warp_access, lanes, writers);
  note_origin(warp_access, lanes, writers);
  return true;
}

const Taints *check_load(ACCESS) {
  const char *start = whole_warp(warp, access, first, narrow);
  WarpAccess warp_access;
  Cell writers[WARP];
  bool is_tainted = false;
  uint32_t left = begin_warp_access(&warp_access, PASSED, start, false);
  for (;;) {
    if (access->strength != STRENGTH_PLAIN) note_flag_read(&warp_access, mask & ~left);
    if (warp_access.mask) {
      if (warp_access.site_cache->footprint)
        set_bits(&warp_access, warp_access.site_cache->footprint, false);
      if (warp_access.shadow->written)
        is_tainted = add_taints(&warp_access, uninitialised_lanes(&warp_access), NULL, is_tainted);
      if (warp_access.shadow->writers && access->strength != STRENGTH_SIGNAL)
        is_tainted =
            add_taints(&warp_access, check_read(&warp_access, writers), writers, is_tainted);
      if (access->strength == STRENGTH_SIGNAL && warp_access.shadow->is_shared)
        check_shared_flag(&warp_access);
    } else {
      is_tainted = load_stack_taints(warp, access, mask & ~left, is_tainted);
    }
    if (!left) return is_tainted ? &warp->scratch->taints : &NO_TAINTS;
    mask = left;
    left = take_lanes(&warp_access, left, false);
  }
}

void on_shared_result(Place place, uint32_t size) { mark_shared(place, size); }

INLINE void put_sized(const WarpAccess *warp_access, uint32_t lanes, const uint8_t *rows,
                      size_t size) {
  const WarpAccess copy = *warp_access;
  if (copy.mask && copy.is_dense) {
    memcpy((char *)address_of(&copy, 0), rows, WARP * size);
  } else {
    EACH_LANE(lane, lanes) memcpy((char *)address_of(&copy, lane), rows + lane * size, size);
  }
}

static void put(const WarpAccess *warp_access, uint32_t lanes, const uint8_t *rows) {
  Run *run = warp_access->warp->worker->run;
  size_t size = warp_access->access->size;
  EACH_LANE(lane, suspects_hang(run) ? lanes : 0) {
    if (memcmp((char *)address_of(warp_access, lane), rows + lane * size, size)) note_change(run);
  }
  switch (size) {
    case 1:
      return put_sized(warp_access, lanes, rows, 1);
    case 2:
      return put_sized(warp_access, lanes, rows, 2);
    case 4:
      return put_sized(warp_access, lanes, rows, 4);
    case 8:
      return put_sized(warp_access, lanes, rows, 8);
    case 16:
      return put_sized(warp_access, lanes, rows, 16);
  }
  put_sized(warp_access, lanes, rows, WIDEST_ACCESS);
}

/* The cell is written after the value, since another worker that sees the cell must see the value
   too. */
void check_store(ACCESS, const uint8_t *rows) {
  const char *start = whole_warp(warp, access, first, narrow);
  WarpAccess warp_access;
  note_store(warp, access, mask);
  uint32_t left = begin_warp_access(&warp_access, PASSED, start, true);
  for (;;) {
    bool has_cells = warp_access.mask && warp_access.shadow->writers;
    atomic_bool *lock = has_cells ? lock_store(warp, warp_access.shadow, warp_access.low) : NULL;
    uint32_t agreeing = has_cells ? check_write(&warp_access, rows) : 0;
    if (access->strength == STRENGTH_VOLATILE)
      warp_access.initialises = has_cells && warp_access.shadow->is_shared &&
                                uninitialised_lanes(&warp_access) == warp_access.mask;
    if (warp_access.mask) {
      store_taints(&warp_access);
    } else {
      store_stack_taints(warp, access, mask & ~left);
    }
    if (reads_flags(warp)) note_flag_write(&warp_access, mask & ~left);
    put(&warp_access, mask & ~left, rows);
    atomic_thread_fence(memory_order_release);
    if (has_cells) record_write(&warp_access, rows, agreeing);
    unlock_store(lock);
    if (warp_access.site_cache->footprint)
      set_bits(&warp_access, warp_access.site_cache->footprint, false);
    if (!left) return;
    mask = left;
    left = take_lanes(&warp_access, left, true);
  }
}

/* Returns whether this is shared memory with no access since the last barrier but atomics, which
   cannot race with another. */
static bool has_only_atomics(const Shadow *shadow) {
  if (!shadow->is_shared) return false;
  const BlockState *block = owner_of(shadow);
  return !block->deferred.count &&
         (has_no_events(block) || block->next_event == block->end_of_atomics);
}

/* Runs before an atomic, with the taints of its operands in the scratch memory. `replaces` says
   that reading an uninitialised old value is no fault, as for `exch` and `and`. */
EXPORTED void kg_sanitize_atomic(ACCESS, uint32_t replaces) {
  WarpAccess warp_access;
  note_store(warp, access, mask);
  for (uint32_t left = begin_warp_access(&warp_access, PASSED, NULL, true);;
       left = take_lanes(&warp_access, left, true)) {
    if (reads_flags(warp)) {
      note_flag_write(&warp_access, mask & ~left);
      note_flag_read(&warp_access, mask & ~left);
    }
    mask = left;
    if (warp_access.mask) {
      /* The padding rows of a product may be added up in a workspace. */
      bool uses_old = !replaces && warp_access.shadow->written && !warp_access.shadow->holds_sums;
      uint32_t uninitialised = uses_old ? uninitialised_lanes(&warp_access) : 0;
      bool can_race = access->strength != STRENGTH_SIGNAL && warp_access.shadow->writers;
      bool follows_atomics = can_race && has_only_atomics(warp_access.shadow);
      if (can_race && !follows_atomics) check_write(&warp_access, NULL);
      if (uninitialised) {
        note_origin(&warp_access, uninitialised, NULL);
        kg_undefined(warp, uninitialised, access->number, USE_RESULT,
                     UINT64_C(1) << access->origin);
      }
      if (!uses_old || uninitialised || may_store_taints(warp, access)) store_taints(&warp_access);
      if (can_race) record_write(&warp_access, NULL, 0);
      if (follows_atomics)
        owner_of(warp_access.shadow)->end_of_atomics = owner_of(warp_access.shadow)->next_event;
      if (warp_access.site_cache->footprint)
        set_bits(&warp_access, warp_access.site_cache->footprint, false);
    }
    if (!left) return;
  }
}

/* Runs after an atomic, with the old values in the scratch memory, and tells hang detection if the
   atomic has changed memory. */
EXPORTED void kg_after_atomic(Warp *warp, uint32_t mask, uint32_t size, uint32_t count) {
  const Scratch *scratch = warp->scratch;
  EACH_LANE(lane, suspects_hang(warp->worker->run) ? mask : 0) {
    for (uint32_t at = 0; at < count; at++) {
      const void *now = (const void *)(scratch->addresses[lane] + at * size);
      if (memcmp(now, scratch->data + (at * WARP + lane) * size, size))
        note_change(warp->worker->run);
    }
  }
}
