/* Translates the arguments of a memory access to host addresses. */
#pragma once

#include "workers.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define NO_OVERLAP _Pragma("clang loop vectorize(assume_safety)")
#else
#define NO_OVERLAP _Pragma("GCC ivdep")
#endif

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

/* Returns lane 0's host address if the access of every lane, active or not, is known to be allowed.
   Returns NULL otherwise. */
INLINE char *whole_warp(const Warp *warp, const Access *access, uint64_t first, uint32_t narrow) {
  uint64_t lowest = first + access->low;
  if (access->space != SPACE_GLOBAL) lowest = (uint32_t)lowest;
  if (!access->regular || lowest & (access->size - 1)) return NULL;
  if (!holds(likely_region(warp, access), lowest, access->span)) return NULL;
  uint32_t distance = access->wrapping == WRAPPING_SIGNED ? narrow ^ 1u << 31 : narrow;
  if (access->wrapping && (distance < access->span || ~distance < access->span)) return NULL;
  return (char *)(origin(warp, access) + lowest - access->low);
}

/* memory.c. Checks the access, and returns each lane's host address. An inactive lane gets the
   address of an active one. */
const uint64_t *resolve(ACCESS, bool writes);
