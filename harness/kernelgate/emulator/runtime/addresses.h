/* Translates the arguments of a memory access to host addresses, or to places in a cluster. */
#pragma once

#include "workers.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define NO_OVERLAP _Pragma("clang loop vectorize(assume_safety)")
#else
#define NO_OVERLAP _Pragma("GCC ivdep")
#endif

/* For a loop over the lanes that accesses memory at each lane's own address. */
#define UNROLLED _Pragma("GCC unroll 32")

/* Keeps a compiler from turning such a loop into gathers, which are slower than its loads. */
#define STAY_SCALAR(variable) __asm__("" : "+r"(variable))

/* The arguments of every access. `first` is lane 0's address, and `narrow` goes with `wrapping`. */
#define ACCESS Warp *warp, const Access *access, uint64_t first, uint32_t narrow, uint32_t mask
#define PASSED warp, access, first, narrow, mask

INLINE Region window(const Warp *warp, int space) {
  if (space == SPACE_SHARED) return (Region){(uintptr_t)warp->shared, warp->shared_size};
  return (Region){(uintptr_t)warp->local, (uint64_t)WARP * warp->worker->run->grid->program->local};
}

INLINE bool holds(Region region, uint64_t address, uint64_t size) {
  return size <= region.size && address - region.start <= region.size - size;
}

/* Returns the common part of two regions that overlap. */
INLINE Region overlap(Region one, Region other) {
  uint64_t start = one.start > other.start ? one.start : other.start;
  uint64_t end = one.start + one.size, other_end = other.start + other.size;
  return (Region){start, (end < other_end ? end : other_end) - start};
}

/* Returns the region that the access probably falls in. In shared or local memory that is the
   access's part of the window, counted from zero. In global memory it is the region that this
   instruction last accessed. */
INLINE Region likely_region(const Warp *warp, const Access *access) {
  if (access->space != SPACE_GLOBAL) {
    uint64_t end = window(warp, access->space).size;
    if (access->shared_end < end) end = access->shared_end;
    return (Region){access->shared_start, end - access->shared_start};
  }
  const KnownRange *known = &warp->known[access->slot];
  return (Region){known->start, known->size};
}

INLINE uint64_t origin(const Warp *warp, const Access *access) {
  return access->space == SPACE_GLOBAL ? 0 : window(warp, access->space).start;
}

/* Returns whether the 32-bit sum in some lane's address may have wrapped around. */
INLINE bool may_wrap(const Access *access, uint32_t narrow) {
  uint32_t distance = access->wrapping == WRAPPING_SIGNED ? narrow ^ 1u << 31 : narrow;
  return access->wrapping && (distance < access->span || ~distance < access->span);
}

/* Returns lane 0's host address if the access of every lane, active or not, is known to be allowed.
   Returns NULL otherwise. */
INLINE char *whole_warp(const Warp *warp, const Access *access, uint64_t first, uint32_t narrow) {
  uint64_t lowest = first + access->low;
  if (access->space != SPACE_GLOBAL) lowest = (uint32_t)lowest;
  if (!access->regular || lowest & (access->size - 1)) return NULL;
  if (!holds(likely_region(warp, access), lowest, access->span)) return NULL;
  if (may_wrap(access, narrow)) return NULL;
  return (char *)(origin(warp, access) + lowest - access->low);
}

INLINE bool are_contiguous(const uint64_t addresses[WARP], uint64_t size) {
  uint64_t start = addresses[0], gaps = 0;
  if (addresses[WARP - 1] - start != (WARP - 1) * size) return false;
  for (uint64_t lane = 0; lane < WARP; lane++) gaps |= addresses[lane] - start - lane * size;
  return !gaps;
}

/* Returns lane 0's host address if all lanes are active and contiguous, and the access is known to
   be allowed. Returns NULL otherwise. `size` is the Access's. */
INLINE char *whole_run(ACCESS, uint32_t size) {
  if (~mask) return NULL;
  if (access->offsets) return access->contiguous ? whole_warp(warp, access, first, narrow) : NULL;
  uint64_t start = warp->scratch->addresses[0];
  if (!are_contiguous(warp->scratch->addresses, size) || start & (size - 1) ||
      access->space == SPACE_LOCAL || !holds(likely_region(warp, access), start, WARP * size))
    return NULL;
  return (char *)(origin(warp, access) + start);
}

/* Returns whether all lanes are active, each `width` of them are contiguous, and the access is
   known to be allowed. A warp has such pieces in a block that is 16 or 8 threads wide. The
   addresses must be in the scratch memory, and global. */
INLINE bool is_in_pieces(const Warp *warp, const Access *access, uint32_t mask, uint64_t size,
                         uint64_t width) {
  const uint64_t *addresses = warp->scratch->addresses;
  if (access->offsets || addresses[width - 1] - addresses[0] != (width - 1) * size || ~mask ||
      access->space != SPACE_GLOBAL)
    return false;
  uint64_t faults = 0;
  for (const uint64_t *piece = addresses; piece < addresses + WARP; piece += width) {
    for (uint64_t at = 0; at < width; at++) faults |= piece[at] - piece[0] - at * size;
    faults |= piece[0] % size | !holds(likely_region(warp, access), piece[0], width * size);
  }
  return !faults;
}

/* memory.c. Checks the access, and returns each lane's host address. An inactive lane gets the
   address of an active one. */
const uint64_t *resolve(ACCESS, bool writes);

/* A location in the shared memory of one block of the cluster. */
typedef struct {
  Block *block;
  uint32_t offset;
} Place;

/* The thread that issues an instruction, and the instruction's number. */
typedef struct {
  Warp *warp;
  uint32_t lane, number;
} Issuer;

#define EACH_ISSUER(by)  \
  EACH_LANE(lane_, mask) \
  for (const Issuer issuer_ = {warp, lane_, number}, *by = &issuer_; by; by = NULL)
#define FAIL(by, ...) fail((by)->warp, 1u << (by)->lane, (by)->number, __VA_ARGS__)

INLINE uint64_t operand(const Issuer *by, int at) {
  return by->warp->scratch->operands[at][by->lane];
}
INLINE char *memory_at(Place place) { return place.block->memory + place.offset; }

/* clusters.c */
/* Returns the block whose shared memory holds the address, or NULL. */
Block *block_holding(const Warp *warp, uint64_t address);
/* Returns the block in whose 16 MiB the address lies, or NULL if it is not in distributed shared
   memory. Ends the launch if the cluster has no block of that rank. */
Block *check_rank(const Issuer *by, uint64_t address);
Place place_of(const Issuer *by, uint64_t address, uint64_t size, uint32_t alignment);
Block *block_of_rank(const Issuer *by, uint32_t rank);
