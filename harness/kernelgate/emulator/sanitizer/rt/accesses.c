/* Takes each watched access to the checks, in one Visit for each storage that its lanes reach. */
#include <string.h>

#include "sanitizer.h"

static __attribute__((noinline)) void move_spot(Warp *warp, const Access *access, Spot *spot,
                                                uint64_t address, bool writes) {
  const Grid *grid = warp->worker->run->grid;
  *spot = (Spot){.shadow = shadow_at(warp, address, writes)};
  if (spot->shadow && !spot->shadow->is_shared && access->strength == STRENGTH_PLAIN) {
    spot->footprint =
        grid->watcher->footprint(grid->context, spot->shadow->region, writes, access->number);
  }
}

INLINE Shadow *shadow_for(Visit *visit, uint64_t address, bool writes) {
  Spot *spot = visit->spot;
  if (visit->access->space == SPACE_SHARED) return &visit->warp->block->watch->shadow;
  /* The same shared memory may be another block's by now. */
  if (!spot->shadow || spot->shadow->is_shared || !holds(spot->shadow->region, address, 1))
    move_spot(visit->warp, visit->access, spot, address, writes);
  return spot->shadow;
}

/* For lanes that may be anywhere. */
static uint32_t take_part(Visit *visit, uint32_t left, bool writes) {
  const uint64_t *addresses = visit->addresses;
  uint64_t size = visit->access->size, low = UINT64_MAX, high = 0, gaps = 0;
  const Shadow *shadow = visit->shadow = shadow_for(visit, addresses[__builtin_ctz(left)], writes);
  if (!shadow) return visit->mask = 0, left & (left - 1);
  for (uint64_t lane = 0; lane < WARP; lane++) {
    low = addresses[lane] < low ? addresses[lane] : low;
    high = addresses[lane] > high ? addresses[lane] : high;
    gaps |= addresses[lane] - addresses[0] - (lane << __builtin_ctz(size));
  }
  uint32_t mask = left;
  if (!holds(shadow->region, low, high + 1 - low)) {
    low = shadow->region.start, high = low + shadow->region.size - 1;
    EACH_LANE(lane, left) mask ^= (uint32_t)!holds(shadow->region, addresses[lane], 1) << lane;
    high &= -size;
  }
  visit->mask = visit->first_lanes = visit->last_lanes = mask;
  if (low == high) {
    visit->first_lanes = mask & -mask;
    visit->last_lanes = 0x80000000u >> __builtin_clz(mask);
  }
  visit->low = low - shadow->base;
  visit->high = high + size - shadow->base;
  visit->is_dense = !gaps && !~mask;
  return left & ~mask;
}

/* Makes it the first part of the access, and returns the lanes that are left for take_part. */
INLINE uint32_t begin_visit(Visit *visit, ACCESS, const char *start, bool writes) {
  visit->warp = warp;
  visit->access = access;
  visit->spot = &warp->worker->watch->spots[access->slot];
  uint64_t low = (uintptr_t)start + access->low;
  const Shadow *shadow = visit->shadow = start ? shadow_for(visit, low, writes) : NULL;
  if (!shadow || !holds(shadow->region, low, access->span)) {
    visit->addresses = resolve(PASSED, writes);
    return take_part(visit, mask, writes);
  }
  visit->addresses = NULL;
  visit->mask = mask;
  visit->start = (uintptr_t)start - shadow->base;
  visit->low = low - shadow->base;
  visit->high = visit->low + access->span;
  visit->is_dense = access->contiguous && !~mask;
  visit->first_lanes = ~mask ? mask : access->first_lanes;
  visit->last_lanes = ~mask ? mask : access->last_lanes;
  return 0;
}

INLINE bool add_taints(const Visit *visit, uint32_t lanes, const Cell *writers, bool has_some) {
  if (!lanes) return has_some;
  if (!has_some) visit->warp->scratch->taints = NO_TAINTS;
  taint_lanes(visit, lanes, writers);
  note_origin(visit, lanes, writers);
  return true;
}

static __attribute__((noinline)) const Taints *visit_load(ACCESS, const char *start) {
  Visit visit;
  Cell writers[WARP];
  bool is_tainted = false;
  uint32_t left = begin_visit(&visit, PASSED, start, false);
  for (;; mask = left, left = take_part(&visit, left, false)) {
    if (visit.mask) {
      if (visit.spot->footprint) set_bits(&visit, visit.spot->footprint, false);
      if (visit.shadow->written)
        is_tainted = add_taints(&visit, unwritten_lanes(&visit), NULL, is_tainted);
      if (visit.shadow->writers && access->strength != STRENGTH_SIGNAL)
        is_tainted = add_taints(&visit, check_read(&visit, writers), writers, is_tainted);
    } else {
      is_tainted = load_stack_taints(warp, access, mask & ~left, is_tainted);
    }
    if (!left) return is_tainted ? &warp->scratch->taints : &NO_TAINTS;
  }
}

/* Before the load. Returns the taints of its result. Most loads read a run of an input, which is
   wholly written and has no cells, so there is only the footprint to note. */
EXPORTED const Taints *kg_watch_load(ACCESS) {
  const char *start = whole_warp(warp, access, first, narrow);
  const Spot *spot = &warp->worker->watch->spots[access->slot];
  const Shadow *shadow = spot->shadow;
  bool is_a_run = start && access->contiguous && !~mask && (uintptr_t)start % 8 == 0;
  if (!is_a_run || !shadow || shadow->writers || shadow->written ||
      !holds(shadow->region, (uintptr_t)start, access->span))
    return visit_load(PASSED, start);
  if (spot->footprint) set_run(spot->footprint, (uintptr_t)start - shadow->base, access->size);
  return &NO_TAINTS;
}

INLINE char *address_of(const Visit *visit, uint32_t lane) {
  if (visit->addresses) return (char *)visit->addresses[lane];
  return (char *)(visit->shadow->base + offset_of(visit, lane));
}

INLINE void put_sized(const Visit *visit, uint32_t lanes, const uint8_t *rows, size_t size) {
  const Visit copy = *visit;
  if (copy.mask && copy.is_dense) {
    memcpy(address_of(&copy, 0), rows, WARP * size);
  } else {
    EACH_LANE(lane, lanes) memcpy(address_of(&copy, lane), rows + lane * size, size);
  }
}

static void put(const Visit *visit, uint32_t lanes, const uint8_t *rows) {
  Run *run = visit->warp->worker->run;
  size_t size = visit->access->size;
  EACH_LANE(lane, suspects_hang(run) ? lanes : 0) {
    if (memcmp(address_of(visit, lane), rows + lane * size, size)) note_change(run);
  }
  switch (size) {
    case 1:
      return put_sized(visit, lanes, rows, 1);
    case 2:
      return put_sized(visit, lanes, rows, 2);
    case 4:
      return put_sized(visit, lanes, rows, 4);
    case 8:
      return put_sized(visit, lanes, rows, 8);
    case 16:
      return put_sized(visit, lanes, rows, 16);
  }
  put_sized(visit, lanes, rows, WIDEST_ACCESS);
}

INLINE void note_store(Warp *warp, const Access *access, uint32_t mask) {
  watch_of(warp)->last_store = access;
  watch_of(warp)->last_lanes = mask;
}

/* Another worker that finds the cell must find the value too, so the cell is written last. */
void store_watched(ACCESS, char *start, const uint8_t *rows) {
  Visit visit;
  note_store(warp, access, mask);
  for (uint32_t left = begin_visit(&visit, PASSED, start, true);;
       mask = left, left = take_part(&visit, left, true)) {
    bool has_cells = visit.mask && visit.shadow->writers;
    uint32_t agreeing = has_cells ? check_write(&visit, rows) : 0;
    if (visit.mask) {
      store_taints(&visit);
    } else {
      store_stack_taints(warp, access, mask & ~left);
    }
    put(&visit, mask & ~left, rows);
    atomic_thread_fence(memory_order_release);
    if (has_cells) record_write(&visit, rows, agreeing);
    if (visit.spot->footprint) set_bits(&visit, visit.spot->footprint, false);
    if (!left) return;
  }
}

/* Before an atomic, with the taints of its operands. `replaces` if the old value does not stay. */
EXPORTED void kg_watch_atomic(ACCESS, uint32_t replaces) {
  Visit visit;
  note_store(warp, access, mask);
  for (uint32_t left = begin_visit(&visit, PASSED, NULL, true);;
       left = take_part(&visit, left, true)) {
    if (visit.mask) {
      uint32_t unwritten = visit.shadow->written && !replaces ? unwritten_lanes(&visit) : 0;
      bool can_race = access->strength != STRENGTH_SIGNAL && visit.shadow->writers;
      if (can_race) check_write(&visit, NULL);
      if (unwritten) {
        note_origin(&visit, unwritten, NULL);
        kg_undefined(warp, unwritten, access->number, USE_RESULT, UINT64_C(1) << access->origin);
      }
      store_taints(&visit);
      if (can_race) record_write(&visit, NULL, 0);
    }
    if (!left) return;
  }
}

/* After it, with the old values in the scratch memory. */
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
