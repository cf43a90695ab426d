/* Sets and tests the bits of an access, or of a range of bytes. */
#include "bitmaps.h"

#include "state.h"

enum { WIDEST_SWEEP = 256, FEW_SPANS = 4, FEW_BYTES = 16 };

/* Bits that are set already are not stored again, so that workers can share their cache line. */
INLINE void set_in_byte(uint8_t *byte, uint8_t own, bool atomically) {
  if (!(own & ~*byte)) return;
  if (atomically) {
    __atomic_fetch_or(byte, own, __ATOMIC_RELAXED);
  } else {
    *byte |= own;
  }
}

/* Sets the bits in [from, to), which is not empty. */
INLINE void set_span(uint8_t *bits, uint64_t from, uint64_t to, bool atomically) {
  uint8_t *first = bits + from / 8, *last = bits + (to - 1) / 8;
  uint8_t head = 0xFF << from % 8, tail = 0xFF >> -to % 8;
  if (first == last) return set_in_byte(first, head & tail, atomically);
  set_in_byte(first, head, atomically);
  set_in_byte(last, tail, atomically);
  uint8_t *clear = first + 1;
  while (clear < last && clear < first + FEW_BYTES && *clear == 0xFF) clear++;
  if (clear < last) memset(clear, 0xFF, last - clear);
}

/* Returns the lanes that do not begin where the lane before them ends. */
INLINE uint32_t span_starts(const uint64_t *addresses, uint64_t size) {
  uint64_t starts = 1;
  for (uint64_t lane = 1; lane < WARP; lane++)
    starts |= (uint64_t)(addresses[lane] - addresses[lane - 1] != size) << lane;
  return starts;
}

void set_lane_bits(const WarpAccess *warp_access, uint8_t *bits, bool atomically) {
  uint32_t size = warp_access->access->size;
  const WarpAccess copy = *warp_access;
  if (copy.is_dense) return set_span(bits, copy.low, copy.high, atomically);
  uint32_t starts = copy.addresses && !~copy.first_lanes ? span_starts(copy.addresses, size) : ~0u;
  if (__builtin_popcount(starts) <= FEW_SPANS) {
    EACH_LANE(lane, starts) {
      uint64_t from = offset_of(&copy, lane), later = (starts | UINT64_C(1) << WARP) >> lane >> 1;
      set_span(bits, from, from + (__builtin_ctzll(later) + 1) * size, atomically);
    }
    return;
  }
  EACH_LANE(lane, copy.first_lanes) {
    uint64_t offset = offset_of(&copy, lane);
    uint8_t *byte = bits + offset / 8;
    if (size >= 8) {
      byte[0] = byte[size / 32] = byte[size / 16] = byte[size / 8 - 1] = 0xFF;
    } else {
      set_in_byte(byte, low_bits(size) << offset % 8, atomically);
    }
  }
}

/* Returns whether `count` bytes of a bitmap are full. They are read in pieces of `piece` bytes, of
   which the last two may overlap, so that there are few branches for the processor to predict. */
INLINE bool are_full(const uint8_t *bits, uint64_t count, uint32_t piece) {
  bool are_all = are_set(bits + count - piece, 0, 8 * piece);
  for (uint64_t at = 0; at + piece < count; at += piece)
    are_all &= are_set(bits + at, 0, 8 * piece);
  return are_all;
}

uint32_t uninitialised_lanes(const WarpAccess *warp_access) {
  const uint8_t *bits = warp_access->shadow->written;
  uint32_t size = warp_access->access->size, lanes = 0;
  if (warp_access->high - warp_access->low <= 8 * WIDEST_SWEEP) {
    const uint8_t *start = bits + warp_access->low / 8;
    uint64_t count = (warp_access->high + 7) / 8 - warp_access->low / 8;
    if (count >= 64  ? are_full(start, count, 64)
        : count >= 8 ? are_full(start, count, 8)
                     : are_full(start, count, 1))
      return 0;
  }
  EACH_LANE(lane, warp_access->mask) {
    lanes |= (uint32_t)(bits_at(bits, offset_of(warp_access, lane), size) != low_bits(size))
             << lane;
  }
  return lanes;
}

void set_range(uint8_t *bits, uint64_t from, uint64_t to) {
  if (from < to) set_span(bits, from, to, true);
}

void mark_shared(Place place, uint32_t size) {
  set_range(place.block->sanitizer->shadow.written, place.offset, place.offset + size);
}
