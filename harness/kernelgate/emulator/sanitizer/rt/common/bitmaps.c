/* Sets and tests the bits of an access, or of a range of bytes. */
#include "bitmaps.h"

#include "state.h"

enum { WIDEST_SWEEP = 256 };

void set_lane_bits(const WarpAccess *warp_access, uint8_t *bits, bool atomically) {
  uint32_t size = warp_access->access->size;
  const WarpAccess copy = *warp_access;
  EACH_LANE(lane, copy.first_lanes) {
    uint64_t offset = offset_of(&copy, lane);
    uint8_t *byte = bits + offset / 8, own = low_bits(size) << offset % 8;
    if (size >= 8) {
      byte[0] = byte[size / 32] = byte[size / 16] = byte[size / 8 - 1] = 0xFF;
    } else if (!atomically) {
      *byte |= own;
    } else if (own & ~*byte) {
      __atomic_fetch_or(byte, own, __ATOMIC_RELAXED);
    }
  }
}

uint32_t uninitialised_lanes(const WarpAccess *warp_access) {
  const uint8_t *bits = warp_access->shadow->written;
  uint32_t size = warp_access->access->size, lanes = 0;
  if (warp_access->high - warp_access->low <= 8 * WIDEST_SWEEP) {
    uint64_t at = warp_access->low / 8, end = (warp_access->high + 7) / 8, all = UINT64_MAX, word;
    for (; at + 8 <= end; at += 8) {
      memcpy(&word, bits + at, 8);
      all &= word;
    }
    for (; at < end; at++) all &= bits[at] | ~UINT64_C(0xFF);
    if (!~all) return 0;
  }
  EACH_LANE(lane, warp_access->mask) {
    lanes |= (uint32_t)(bits_at(bits, offset_of(warp_access, lane), size) != low_bits(size))
             << lane;
  }
  return lanes;
}

void set_range(uint8_t *bits, uint64_t from, uint64_t to) {
  for (; from < to && from % 8; from++)
    __atomic_fetch_or(bits + from / 8, 1 << from % 8, __ATOMIC_RELAXED);
  for (; from < to && to % 8; to--)
    __atomic_fetch_or(bits + (to - 1) / 8, 1 << (to - 1) % 8, __ATOMIC_RELAXED);
  memset(bits + from / 8, 0xFF, (to - from) / 8);
}

void mark_shared(Place place, uint32_t size) {
  set_range(place.block->sanitizer->shadow.written, place.offset, place.offset + size);
}
