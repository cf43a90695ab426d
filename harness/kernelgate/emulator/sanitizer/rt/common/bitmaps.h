/* Bitmaps with a bit for each byte of memory, which record written bytes and footprints. */
#pragma once

#include <string.h>

#include "shadows.h"

INLINE uint32_t low_bits(uint32_t count) { return ~0u >> (32 - count); }

/* Returns the bitmap's bits for an access, which is aligned, so they lie in one byte or fill whole
   bytes. */
INLINE uint32_t bits_at(const uint8_t *bits, uint64_t offset, uint32_t size) {
  uint32_t found = bits[offset / 8];
  if (size <= 8) return found >> offset % 8 & low_bits(size);
  memcpy(&found, bits + offset / 8, sizeof found);
  return found & low_bits(size);
}

/* Sets the bits of a span that fills whole bytes of the bitmap: `offset` is a multiple of 8, and
   `bytes` is 8 times a power of two. One loop of 4-byte stores would do for a whole warp, but it
   makes all checks about 4% slower. */
INLINE void set_whole(uint8_t *bits, uint64_t offset, uint32_t bytes) {
  uint8_t *start = bits + offset / 8;
  if (bytes < 32) {
    start[0] = start[bytes / 8 - 1] = 0xFF;
  } else if (bytes < 128) {
    memset(start, 0xFF, 4);
    memset(start + bytes / 8 - 4, 0xFF, 4);
  }
  for (uint32_t at = 0; at < bytes / 128; at++) memset(start + 16 * at, 0xFF, 16);
}

/* Returns whether all the bits that `set_whole` would set are set. */
INLINE bool are_set(const uint8_t *bits, uint64_t offset, uint32_t bytes) {
  uint64_t all = UINT64_MAX;
  for (uint32_t at = 0; at < bytes / 8; at += 8) {
    uint64_t word = UINT64_MAX;
    memcpy(&word, bits + offset / 8 + at, bytes < 64 ? bytes / 8 : 8);
    all &= word;
  }
  return !~all;
}

/* Returns 57 or more bits from `offset` on. It reads 8 bytes, so it is only for shared memory,
   whose bitmap has that many to spare. */
INLINE uint64_t bits_from(const uint8_t *bits, uint64_t offset) {
  uint64_t word;
  memcpy(&word, bits + offset / 8, sizeof word);
  return word >> offset % 8;
}

void set_lane_bits(const WarpAccess *warp_access, uint8_t *bits, bool atomically);

/* Sets the bits of the bytes that the access covers: as one run if it can, or else lane by lane. */
INLINE void set_bits(const WarpAccess *warp_access, uint8_t *bits, bool atomically) {
  if (warp_access->is_dense && warp_access->low % 8 == 0) {
    set_whole(bits, warp_access->low, WARP * warp_access->access->size);
  } else {
    set_lane_bits(warp_access, bits, atomically);
  }
}

/* Returns the lanes that read an uninitialised byte. */
uint32_t uninitialised_lanes(const WarpAccess *warp_access);

/* Sets the bits in [from, to). */
void set_range(uint8_t *bits, uint64_t from, uint64_t to);
/* Marks a range of shared memory as written. */
void mark_shared(Place place, uint32_t size);
