/* Checks the reads of shared memory in a phase that only reads, such as the inner loop of a tiled
   product.

   While a block has no event since its last barrier, a read cannot race with an earlier write. It
   matters only to a write before the next barrier. So it is appended to a list, which the next
   barrier drops, and which gets its events and cells only if anything else comes first.

   A cluster and the async proxy consult reads from before a barrier, so their launches defer
   none. */
#include "deferred_reads.h"

#include "accesses.h"
#include "bitmaps.h"
#include "pending.h"
#include "races.h"
#include "taints.h"

enum { MOST_READS = 1 << 13, WIDEST_SPAN = 512 };

void record_deferred_reads(BlockState *block) {
  DeferredReads *all = &block->deferred;
  const DeferredRead *end = all->reads + all->count;
  uint32_t now = block->now;
  drop_deferred_reads(all);
  for (const DeferredRead *each = all->reads; each < end; each++) {
    const Access *access = each->access;
    uint64_t addresses[WARP];
    WarpAccess read = {.warp = each->warp,
                       .access = access,
                       .site_cache = site_cache_of(each->warp, access),
                       .shadow = &block->shadow,
                       .mask = each->mask,
                       .first_lanes = each->mask,
                       .last_lanes = each->mask};
    if (!each->is_scattered) {
      place_regularly(&read, (uint32_t)(each->start + access->low) - access->low);
    } else {
      for (int lane = 0; lane < WARP; lane++)
        addresses[lane] = block->shadow.base + all->scattered[each->start][lane];
      read.addresses = addresses;
    }
    block->now = each->time;
    record_read(&read);
  }
  block->now = now;
}

INLINE void defer(BlockState *block, Warp *warp, const Access *access, uint32_t start,
                  uint32_t mask, bool is_scattered) {
  DeferredReads *all = &block->deferred;
  all->reads[all->count++] = (DeferredRead){warp, access, start, mask, block->now, is_scattered};
}

/* Returns whether the `size` bytes at each lane's offset are initialised. */
INLINE bool are_lanes_set(const uint8_t *bits, const uint32_t *offsets, uint32_t size) {
  uint32_t all = ~0u;
  UNROLLED for (int lane = 0; lane < WARP; lane++) {
    all &= bits_from(bits, offsets[lane]);
    STAY_SCALAR(all);
  }
  return !(~all & low_bits(size));
}

/* Returns the initialised bytes around `offset`. The search goes further as the list grows, so it
   costs each read little. */
static Region initialised_around(const BlockState *block, uint32_t offset) {
  const uint8_t *bits = block->shadow.written;
  uint32_t from = offset / 8, to = from, reach = WIDEST_SPAN + 32 * block->deferred.count;
  uint32_t lowest = from > reach ? from - reach : 0, end = block->shadow.region.size / 8;
  if (end > to + reach) end = to + reach;
  while (from >= lowest + 8 && !~bits_from(bits, 8 * (from - 8))) from -= 8;
  while (from > lowest && bits[from - 1] == 0xFF) from--;
  while (to + 8 <= end && !~bits_from(bits, 8 * to)) to += 8;
  while (to < end && bits[to] == 0xFF) to++;
  return (Region){8 * from, 8 * (to - from)};
}

/* Returns whether an access with offsets reads only bytes that are known to be initialised. */
INLINE bool is_within(Region initialised, const Access *access, uint64_t first) {
  return holds(initialised, (uint32_t)(first + access->low), access->span) && access->regular &&
         !access->wrapping;
}

/* Puts each lane's offset in `offsets`, and returns whether all are aligned and in bounds. An
   inactive lane gets the offset of an active one. */
INLINE bool find_offsets(ACCESS, uint32_t offsets[restrict WARP]) {
  if (access->offsets) {
    if (may_wrap(access, narrow)) return false;
    for (int lane = 0; lane < WARP; lane++)
      offsets[lane] = first + access->offsets[lane] * (uint32_t)access->scale;
  } else {
    for (int lane = 0; lane < WARP; lane++) offsets[lane] = warp->scratch->addresses[lane];
  }
  uint32_t spare = offsets[__builtin_ctz(mask)], highest = 0, low_ends = 0;
  for (uint32_t lane = 0; lane < WARP; lane++) {
    uint32_t active = -(mask >> lane & 1);
    offsets[lane] = (offsets[lane] & active) | (spare & ~active);
    highest = offsets[lane] > highest ? offsets[lane] : highest;
    low_ends |= offsets[lane];
  }
  return !(low_ends & (access->size - 1)) && (uint64_t)highest + access->size <= warp->shared_size;
}

/* Defers a read if it can, whatever its addresses are. */
static __attribute__((noinline)) const Taints *defer_any(ACCESS) {
  BlockState *block = warp->block_sanitizer;
  DeferredReads *all = &block->deferred;
  if (!all->is_allowed || !has_no_events(block) || all->count >= MOST_READS)
    return sanitize_load(PASSED);
  if (all->count == all->room)
    all->reads = grown(warp, all->reads, all->count, &all->room, sizeof *all->reads);
  Region around = {0};
  if (!~mask && access->span <= WIDEST_SPAN && whole_warp(warp, access, first, narrow))
    around = initialised_around(block, first + access->low);
  if (is_within(around, access, first)) {
    all->initialised = around;
    defer(block, warp, access, first, mask, false);
  } else {
    if (all->scattered_count == all->scattered_room)
      all->scattered = grown(warp, all->scattered, all->scattered_count, &all->scattered_room,
                             sizeof *all->scattered);
    uint32_t *offsets = all->scattered[all->scattered_count];
    if (!find_offsets(PASSED, offsets) ||
        !are_lanes_set(block->shadow.written, offsets, access->size))
      return sanitize_load(PASSED);
    defer(block, warp, access, all->scattered_count++, mask, true);
  }
  block->shadow.has_readers = true;
  return &NO_TAINTS;
}

/* Runs before a plain load of shared memory, and returns the taints of its result. The load's own
   check reports an address that is out of bounds or misaligned. */
EXPORTED const Taints *kg_sanitize_shared_load(ACCESS) {
  BlockState *block = warp->block_sanitizer;
  const DeferredReads *all = &block->deferred;
  if (!is_within(all->initialised, access, first) || all->count == all->room)
    return defer_any(PASSED);
  defer(block, warp, access, first, mask, false);
  return &NO_TAINTS;
}
