/* Loads and stores. Each is first checked to lie within memory that the kernel may access. */
#include <inttypes.h>
#include <string.h>

#include "observer.h"

static const char *const SPACES[] = {"global", "shared", "local"};

Region region_of(const Warp *warp, uint64_t address, bool writes) {
  const Run *run = warp->worker->run;
  const Grid *grid = run->grid;
  const Region own[] = {
      window(warp, SPACE_SHARED),
      window(warp, SPACE_LOCAL),
      {(uintptr_t)grid->parameters, writes ? 0 : grid->program->parameter_bytes},
      {(uintptr_t)run->workspace, sizeof run->workspace},
  };
  for (size_t at = 0; at < sizeof own / sizeof *own; at++) {
    if (holds(own[at], address, 1)) return own[at];
  }
  const Block *peer = run->cluster_size > 1 ? block_holding(warp, address) : NULL;
  if (peer) return (Region){(uintptr_t)peer->memory, warp->shared_size};
  Region found = grid->find(grid->context, address, writes);
  return found.size ? found : heap_region(address);
}

static _Noreturn void refuse(Warp *warp, uint32_t lane, const Access *access, uint64_t address,
                             Region region, bool writes) {
  char where[100] = "which is in no allocation";
  bool misaligned = address % access->size;
  const Issuer *by = &(Issuer){warp, lane, access->number};
  const Block *peer = access->space == SPACE_GLOBAL ? check_rank(by, address) : NULL;
  if (peer && peer != warp->block) place_of(by, address, access->size, access->size);
  if (misaligned) {
    snprintf(where, sizeof where, "which is no multiple of %u", access->size);
  } else if (access->space == SPACE_SHARED) {
    snprintf(where, sizeof where, "and the block's ends at 0x%" PRIx64, region.size);
  } else if (access->space == SPACE_LOCAL) {
    snprintf(where, sizeof where, "which is outside its stack");
  } else if (region.size) {
    snprintf(where, sizeof where, "across the end of its allocation");
  }
  fail(warp, 1u << lane, access->number,
       misaligned ? EXIT_MISALIGNED_ADDRESS : EXIT_ILLEGAL_ADDRESS,
       "%s %u bytes of %s memory at 0x%" PRIx64 ", %s", writes ? "writes" : "reads", access->size,
       SPACES[access->space], address, where);
}

const void *readable(Warp *warp, uint32_t lane, uint32_t number, uint64_t address, size_t size) {
  Region region = region_of(warp, address, false);
  Access access = {.number = number, .size = size};
  if (address % size || !holds(region, address, size)) {
    refuse(warp, lane, &access, address, region, false);
  }
  return (const void *)address;
}

INLINE void spread_addresses(Warp *warp, const Access *access, uint64_t first, uint32_t narrow) {
  uint64_t *restrict addresses = warp->scratch->addresses;
  const int32_t *restrict offsets = access->offsets;
  uint64_t scale = access->scale, kept = access->space == SPACE_GLOBAL ? UINT64_MAX : UINT32_MAX;
  if (!offsets) return;
  if (!access->wrapping) {
    for (int lane = 0; lane < WARP; lane++) addresses[lane] = (first + offsets[lane]) & kept;
    return;
  }
  uint32_t start = access->wrapping == WRAPPING_SIGNED ? narrow ^ 1u << 31 : narrow;
  for (int lane = 0; lane < WARP; lane++) {
    addresses[lane] = first + ((uint64_t)(uint32_t)(start + offsets[lane]) - start) * scale;
  }
}

static void check_each_lane(Warp *warp, const Access *access, uint32_t mask, bool writes) {
  Region region = likely_region(warp, access);
  EACH_LANE(lane, mask) {
    uint64_t address = warp->scratch->addresses[lane], span = access->span;
    if (address & (access->size - 1)) refuse(warp, lane, access, address, region, writes);
    if (holds(region, address, access->size)) continue;
    bool is_global = access->space == SPACE_GLOBAL;
    region = is_global ? region_of(warp, address, writes)
                       : (Region){0, window(warp, access->space).size};
    if (warp->worker->run->checks_bounds)
      region = on_region_miss(warp, lane, access, region, writes);
    if (!holds(region, address, access->size)) refuse(warp, lane, access, address, region, writes);
    uint64_t choices = region.size < span ? 0 : region.size - span + 1;
    if (is_global)
      warp->known[access->slot] = (KnownRange){region.start, choices, region.start, region.size};
  }
}

/* Checks that each lane stays within its own stack, since the threads' stacks lie side by side. */
static void check_own_stacks(Warp *warp, const Access *access, uint32_t mask, bool writes) {
  uint32_t size = warp->worker->run->grid->program->local, strays = 0;
  for (uint32_t lane = 0; lane < WARP; lane++) {
    strays |= (uint32_t)((uint32_t)warp->scratch->addresses[lane] - lane * size >= size) << lane;
  }
  EACH_LANE(lane, strays & mask) {
    refuse(warp, lane, access, warp->scratch->addresses[lane], (Region){0}, writes);
  }
}

const uint64_t *resolve(ACCESS, bool writes) {
  uint64_t *restrict addresses = warp->scratch->addresses;
  spread_addresses(warp, access, first, narrow);
  if (~mask) {
    uint64_t spare = addresses[__builtin_ctz(mask)];
    for (uint64_t lane = 0; lane < WARP; lane++) {
      uint64_t active = -((uint64_t)mask >> lane & 1);
      addresses[lane] = (addresses[lane] & active) | (spare & ~active);
    }
  }
  Region region = likely_region(warp, access);
  uint64_t last = region.start + region.size - access->size, all = 0, outside = 0;
  for (int lane = 0; lane < WARP; lane++) {
    all |= addresses[lane];
    outside |= (addresses[lane] - region.start) | (last - addresses[lane]);
  }
  if ((outside | all) >> 63 || all & (access->size - 1))
    check_each_lane(warp, access, mask, writes);
  if (access->space == SPACE_LOCAL) check_own_stacks(warp, access, mask, writes);
  uint64_t start = origin(warp, access);
  if (start) {
    for (int lane = 0; lane < WARP; lane++) addresses[lane] += start;
  }
  return addresses;
}

EXPORTED const uint64_t *kg_resolve(ACCESS) { return resolve(PASSED, true); }

/* Returns a copy of the warp's whole span, in which only the active lanes' bytes are valid. */
EXPORTED const void *kg_load_span(ACCESS) {
  const uint64_t *addresses = resolve(PASSED, false);
  uint8_t *span = warp->scratch->data;
  EACH_LANE(lane, mask) {
    int64_t offset = access->offsets[lane] * access->scale - access->low;
    memcpy(span + offset, (const void *)addresses[lane], access->size);
  }
  return span;
}

INLINE bool load_pieces(Warp *warp, const Access *access, uint32_t mask, uint8_t *restrict rows,
                        size_t size, size_t width) {
  if (!is_in_pieces(warp, access, mask, size, width)) return false;
  for (size_t lane = 0; lane < WARP; lane += width)
    memcpy(rows + lane * size, (const void *)warp->scratch->addresses[lane], width * size);
  return true;
}

/* Loads each lane's bytes in one piece, as a flag and the value beside it must be loaded. */
INLINE const void *load_rows(ACCESS, uint8_t *restrict rows, size_t size) {
  const char *start = whole_warp(warp, access, first, narrow);
  if (start && access->contiguous) return start;
  const char *run = access->offsets ? NULL : whole_run(PASSED, size);
  if (run) return run;
  if (start) {
    for (int lane = 0; lane < WARP; lane++) {
      memcpy(rows + lane * size, start + access->offsets[lane] * access->scale, size);
    }
  } else if (!load_pieces(warp, access, mask, rows, size, 16) &&
             !load_pieces(warp, access, mask, rows, size, 8)) {
    const uint64_t *addresses = resolve(PASSED, false);
    for (int lane = 0; lane < WARP; lane++) {
      memcpy(rows + lane * size, (const void *)addresses[lane], size);
    }
  }
  __asm__ volatile("" ::: "memory");
  return rows;
}

INLINE void store_rows(ACCESS, const uint8_t *restrict rows, size_t size) {
  __asm__ volatile("" ::: "memory");
  if (access->is_sanitized) return on_store(PASSED, rows);
  char *start = whole_warp(warp, access, first, narrow);
  if (start) {
    EACH_LANE(lane, mask) {
      memcpy(start + access->offsets[lane] * access->scale, rows + lane * size, size);
    }
  } else {
    const uint64_t *addresses = resolve(PASSED, true);
    EACH_LANE(lane, mask) memcpy((void *)addresses[lane], rows + lane * size, size);
  }
}

/* Defines the load and the store for one element size and one vector length. */
#define LOAD_AND_STORE(SIZE, BITS, COUNT)                                                  \
  EXPORTED const void *kg_load_##SIZE##x##COUNT(ACCESS) {                                  \
    const uint##BITS##_t *rows = load_rows(PASSED, warp->scratch->rows, SIZE * COUNT);     \
    uint##BITS##_t *data = (void *)warp->scratch->data;                                    \
    if (COUNT == 1) return rows;                                                           \
    NO_OVERLAP for (int lane = 0; lane < WARP; lane++) {                                   \
      for (int at = 0; at < COUNT; at++) data[at * WARP + lane] = rows[lane * COUNT + at]; \
    }                                                                                      \
    return data;                                                                           \
  }                                                                                        \
  EXPORTED void kg_store_##SIZE##x##COUNT(ACCESS) {                                        \
    char *direct = access->is_sanitized ? NULL : whole_run(PASSED, SIZE * COUNT);          \
    const uint##BITS##_t *data = (void *)warp->scratch->data;                              \
    uint##BITS##_t *rows = direct ? (void *)direct : warp->scratch->rows;                  \
    if (COUNT == 1 && !direct) return store_rows(PASSED, (const void *)data, SIZE);        \
    NO_OVERLAP for (int lane = 0; lane < WARP; lane++) {                                   \
      for (int at = 0; at < COUNT; at++) rows[lane * COUNT + at] = data[at * WARP + lane]; \
    }                                                                                      \
    if (!direct) store_rows(PASSED, (const void *)rows, SIZE * COUNT);                     \
  }
#define UP_TO_FOUR(SIZE, BITS) \
  LOAD_AND_STORE(SIZE, BITS, 1) LOAD_AND_STORE(SIZE, BITS, 2) LOAD_AND_STORE(SIZE, BITS, 4)

UP_TO_FOUR(1, 8)
UP_TO_FOUR(2, 16)
UP_TO_FOUR(4, 32)
UP_TO_FOUR(8, 64)
LOAD_AND_STORE(1, 8, 8)
LOAD_AND_STORE(2, 16, 8)
LOAD_AND_STORE(4, 32, 8)

/* Performs the read of a `cp.async`, which kg_put_rows then stores. The scratch memory holds the
   number of bytes that each lane reads. */
EXPORTED void kg_fetch_rows(ACCESS) {
  Scratch *scratch = warp->scratch;
  const uint32_t *sizes = (const uint32_t *)scratch->data;
  uint32_t size = access->size, whole = 0, some = 0;
  for (uint32_t lane = 0; lane < WARP; lane++) {
    whole |= (uint32_t)(sizes[lane] >= size) << lane;
    some |= (uint32_t)(sizes[lane] != 0) << lane;
  }
  whole &= mask;
  if (~whole) memset(scratch->rows, 0, WARP * size);
  if (some & mask & ~whole) spread_addresses(warp, access, first, narrow);
  EACH_LANE(lane, some & mask & ~whole) {
    for (uint32_t at = 0; at < sizes[lane]; at++) {
      const void *byte = readable(warp, lane, access->number, scratch->addresses[lane] + at, 1);
      scratch->rows[lane * size + at] = *(const uint8_t *)byte;
    }
  }
  if (is_sanitized(warp)) on_async_copy_read(warp, access, first, narrow, whole);
  const uint64_t *addresses = whole ? resolve(warp, access, first, narrow, whole, false) : NULL;
  EACH_LANE(lane, whole) {
    const void *from = (const void *)addresses[lane];
    /* The usual size is a constant, so that its copy is inlined. */
    if (size == 16) {
      memcpy(scratch->rows + lane * 16, from, 16);
    } else {
      memcpy(scratch->rows + lane * size, from, size);
    }
  }
}

EXPORTED void kg_put_rows(ACCESS) {
  if (access->size == 16) return store_rows(PASSED, warp->scratch->rows, 16);
  store_rows(PASSED, warp->scratch->rows, access->size);
}

/* Copies an argument or a result of a call between frames. kg_enter has checked both ranges. */
EXPORTED void kg_copy_local(Warp *warp, uint32_t mask, uint32_t to, uint32_t from, uint32_t size) {
  size_t stride = warp->worker->run->grid->program->local;
  EACH_LANE(lane, mask) {
    char *own = warp->local + lane * stride;
    memcpy(own + to, own + from, size);
  }
}
