/* Checks the commonest accesses in one pass. A run is a plain access in which all lanes are active
   and contiguous. A run needs no closer look if its values are initialised, and if its cells are
   from before the last barrier or launch, or are each lane's own. Any other goes to `accesses.c`.

   Each size of access has its own copy of the code, in which the loops are a few vector
   instructions. */
#include <string.h>

#include "accesses.h"
#include "bitmaps.h"
#include "events.h"
#include "flags.h"
#include "footprints.h"
#include "hangs.h"
#include "observer.h"
#include "store_locks.h"
#include "summaries.h"
#include "taints.h"

/* The checks between a warp's accesses keep the processor from running ahead to the next ones, so
   global memory is prefetched this many bytes ahead. */
enum { LOOKAHEAD = 4096, CACHE_LINE = 64, SMALL_STORAGE = 1 << 20 };

INLINE void prefetch(const void *start, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch((const char *)start + at);
}

/* Where a run lies. `shadow` is NULL if the access is no run. */
typedef struct {
  char *start;
  Shadow *shadow;
} Located;

/* Locates a run that lies in the storage of its instruction's last access. In global memory, the
   SiteCache gets the range of addresses at which a run has the same Shadow and is allowed. */
static __attribute__((noinline)) Located locate_anew(ACCESS, bool writes) {
  SiteCache *site_cache = site_cache_of(warp, access);
  uint32_t size = access->size;
  char *start = whole_run(PASSED, size);
  bool is_shared = access->space == SPACE_SHARED;
  Shadow *shadow = is_shared ? &warp->block_sanitizer->shadow : site_cache->shadow;
  if (!start || (uintptr_t)start % 8 || access->strength != STRENGTH_PLAIN || !shadow ||
      shadow->is_shared != is_shared || !holds(shadow->region, (uintptr_t)start, WARP * size))
    return (Located){0};
  if (writes && (!shadow->writers || size != 1u << shadow->grain || access->is_asynchronous ||
                 reads_flags(warp)))
    return (Located){0};
  if (!is_shared) {
    Region both = overlap(shadow->region, likely_region(warp, access));
    site_cache->runs = (Region){both.start, both.size - WARP * size + 1};
  }
  return (Located){start, shadow};
}

/* Returns the address of a run that the SiteCache knows, or else zero. */
INLINE uint64_t known_run(ACCESS, const SiteCache *site_cache, uint32_t size) {
  uint64_t start = access->offsets ? first : warp->scratch->addresses[0];
  if (start - site_cache->runs.start >= site_cache->runs.size || ~mask ||
      start % (size < 8 ? 8 : size))
    return 0;
  if (access->offsets) return may_wrap(access, narrow) ? 0 : start;
  return are_contiguous(warp->scratch->addresses, size) ? start : 0;
}

INLINE Located locate(ACCESS, const SiteCache *site_cache, uint32_t size, bool writes) {
  uint64_t start = known_run(PASSED, site_cache, size);
  if (__builtin_expect(!start, false)) return locate_anew(PASSED, writes);
  return (Located){(char *)start, site_cache->shadow};
}

/* Returns whether a summary's cell cannot race with an access by `warp`. */
INLINE bool is_harmless(const Warp *warp, const History *history, Cell cell) {
  if (cell >> EVENT_SHIFT < history->oldest) return true;
  return !(cell & CELL_AGREED) &&
         is_in_program_order(warp, &history->events[(cell >> EVENT_SHIFT) - history->oldest]);
}

/* Returns the summary of the run that starts at cell `index`, if it has one of its own and the
   warp's access races with none of its writes. */
INLINE Summary *summary_for(const Warp *warp, const Shadow *shadow, uint64_t index) {
  if (shadow->is_shared || index % WARP) return NULL;
  Summary *summary = &shadow->summaries[index / WARP];
  __builtin_prefetch(summary + WARP, 1);
  Cell writer = __atomic_load_n(&summary->writer, __ATOMIC_ACQUIRE);
  return is_harmless(warp, shadow->history, writer) ? summary : NULL;
}

/* Returns whether the cells of a run, one to a lane, cannot race with an access by `warp`. */
INLINE bool are_harmless(const Warp *warp, const History *history, const Cell *cells) {
  Cell newest = 0, differences = 0, first = cells[0] & -WARP;
  for (uint32_t lane = 0; lane < WARP; lane++) newest = cells[lane] > newest ? cells[lane] : newest;
  if (newest >> EVENT_SHIFT < history->oldest) return true;
  for (uint32_t lane = 0; lane < WARP; lane++) differences |= cells[lane] ^ (first | lane);
  return !differences && first >> EVENT_SHIFT >= history->oldest &&
         is_in_program_order(warp, &history->events[(first >> EVENT_SHIFT) - history->oldest]);
}

INLINE void fill_cells(Cell *cells, Cell cell) {
  for (uint32_t lane = 0; lane < WARP; lane++) cells[lane] = cell | lane;
}

/* Workers that set the same bits again would take the cache lines from each other. That is likely
   only in a small storage, and in a large one the test would fault each page in twice. */
INLINE void add_to_footprint(const SiteCache *site_cache, uint64_t offset, uint32_t bytes) {
  uint8_t *bits = site_cache->footprint;
  bool is_small = site_cache->shadow->region.size <= SMALL_STORAGE;
  if (bits && !(is_small && are_set(bits, offset, bytes))) set_whole(bits, offset, bytes);
}

INLINE void end_run(Warp *warp, const Access *access, SiteCache *site_cache, Located run,
                    uint32_t size) {
  if (run.shadow->is_shared) return;
  prefetch(run.start + LOOKAHEAD, WARP * size);
  if (site_cache->is_phased) refresh_footprint(warp, access, site_cache);
  add_to_footprint(site_cache, (uintptr_t)run.start - run.shadow->base, WARP * size);
}

/* Checks a run by its cells, which start at `index`. Returns whether it races with nothing. */
static bool has_harmless_cells(const Warp *warp, const Shadow *shadow, uint64_t index,
                               bool writes) {
  if (!shadow->is_shared)
    expand_range(shadow, index << shadow->grain, (index + WARP) << shadow->grain);
  if (!are_harmless(warp, shadow->history, shadow->writers + index)) return false;
  if (!writes || !shadow->has_readers) return true;
  return !(shadow->is_shared && owner_of(shadow)->deferred.count) &&
         are_harmless(warp, shadow->history, shadow->last_readers + index) &&
         are_harmless(warp, shadow->history, shadow->first_readers + index);
}

/* Checks and records a read of memory that the launch may write. Returns false if it cannot. */
static bool record_run_read(Warp *warp, const Access *access, Shadow *shadow, uint64_t offset) {
  if (access->size != 1u << shadow->grain) return false;
  uint64_t index = offset >> shadow->grain;
  Summary *summary = summary_for(warp, shadow, index);
  if (!summary && !has_harmless_cells(warp, shadow, index, false)) return false;
  Cell cell = cell_of_access(warp, access, site_cache_of(warp, access), shadow, ~0u, false, false);
  Cell stale = stale_cells_of(shadow->history);
  if (!shadow->has_readers) shadow->has_readers = true;
  if (summary) {
    if (summary->first_reader < stale) summary->first_reader = cell;
    summary->last_reader = cell;
    return true;
  }
  Cell *firsts = shadow->first_readers + index;
  for (uint32_t lane = 0; lane < WARP; lane++)
    firsts[lane] = firsts[lane] < stale ? cell | lane : firsts[lane];
  fill_cells(shadow->last_readers + index, cell);
  return true;
}

/* Returns whether the instruction's last access was a plain load of an input, which has no cells.
 */
INLINE bool loads_an_input(const Access *access, const SiteCache *site_cache) {
  return site_cache->shadow && !site_cache->shadow->writers && !site_cache->is_phased &&
         access->strength == STRENGTH_PLAIN;
}

/* Checks a load of an input in which all lanes have one address, as for a scale or an index.
   Returns false if the load is not one. */
INLINE bool load_input_scalar(ACCESS, uint32_t size) {
  const SiteCache *site_cache = site_cache_of(warp, access);
  const Shadow *shadow = site_cache->shadow;
  uint64_t start =
      access->span == size && mask ? (uintptr_t)whole_warp(warp, access, first, narrow) : 0;
  if (!start || !holds(shadow->region, start, size)) return false;
  uint64_t offset = start - shadow->base;
  if (shadow->written && bits_at(shadow->written, offset, size) != low_bits(size)) return false;
  if (site_cache->footprint) set_range(site_cache->footprint, offset, offset + size);
  return true;
}

/* Checks a load of an input in pieces of `width` lanes. Returns false if the load is not one. */
INLINE bool load_input_pieces(Warp *warp, const Access *access, uint32_t mask, uint32_t size,
                              uint32_t width) {
  const SiteCache *site_cache = site_cache_of(warp, access);
  const Shadow *shadow = site_cache->shadow;
  if (!is_in_pieces(warp, access, mask, size, width)) return false;
  const uint64_t *starts = warp->scratch->addresses;
  /* Pieces that adjoin are quicker to check as one run. */
  if (starts[WARP - 1] - starts[0] == (WARP - 1) * size) return false;
  uint32_t bytes = width * size;
  for (uint32_t lane = 0; lane < WARP; lane += width) {
    if (starts[lane] % 8 || !holds(shadow->region, starts[lane], bytes)) return false;
    if (shadow->written && !are_set(shadow->written, starts[lane] - shadow->base, bytes))
      return false;
  }
  for (uint32_t lane = 0; lane < WARP; lane += width)
    add_to_footprint(site_cache, starts[lane] - shadow->base, bytes);
  return true;
}

INLINE const Taints *load_run(ACCESS, uint32_t size) {
  SiteCache *site_cache = site_cache_of(warp, access);
  if (loads_an_input(access, site_cache) &&
      (load_input_scalar(PASSED, size) || load_input_pieces(warp, access, mask, size, 16) ||
       load_input_pieces(warp, access, mask, size, 8)))
    return &NO_TAINTS;
  Located run = locate(PASSED, site_cache, size, false);
  Shadow *shadow = run.shadow;
  if (!shadow) return check_load(PASSED);
  uint64_t offset = (uintptr_t)run.start - shadow->base;
  if (shadow->written && !are_set(shadow->written, offset, WARP * size)) return check_load(PASSED);
  if (shadow->writers && !record_run_read(warp, access, shadow, offset)) return check_load(PASSED);
  end_run(warp, access, site_cache, run, size);
  return &NO_TAINTS;
}

/* Checks a known run of an input, which has no cells, without any call. Returns false if the load
   is not one. */
INLINE bool load_input(ACCESS, uint32_t size) {
  const SiteCache *site_cache = site_cache_of(warp, access);
  uint64_t start = known_run(PASSED, site_cache, size);
  if (!start) return false;
  const Shadow *shadow = site_cache->shadow;
  uint64_t offset = start - shadow->base;
  if (shadow->writers || site_cache->is_phased) return false;
  if (shadow->written && !are_set(shadow->written, offset, WARP * size)) return false;
  prefetch((const char *)start + LOOKAHEAD, WARP * size);
  add_to_footprint(site_cache, offset, WARP * size);
  return true;
}

INLINE void store_run(ACCESS, const uint8_t *rows, uint32_t size) {
  SiteCache *site_cache = site_cache_of(warp, access);
  Located run = locate(PASSED, site_cache, size, true);
  Shadow *shadow = run.shadow;
  if (!shadow || suspects_hang(warp->worker->run) || may_store_taints(warp, access))
    return check_store(PASSED, rows);
  uint64_t offset = (uintptr_t)run.start - shadow->base, index = offset / size;
  atomic_bool *lock = lock_store(warp, shadow, offset);
  Summary *summary = summary_for(warp, shadow, index);
  if (summary && !(is_harmless(warp, shadow->history, summary->first_reader) &&
                   is_harmless(warp, shadow->history, summary->last_reader)))
    summary = NULL;
  if (!summary && !has_harmless_cells(warp, shadow, index, true)) {
    unlock_store(lock);
    return check_store(PASSED, rows);
  }
  note_store(warp, access, ~0u);
  if (shadow->written) set_whole(shadow->written, offset, WARP * size);
  memcpy(run.start, rows, WARP * size);
  atomic_thread_fence(memory_order_release);
  Cell cell = cell_of_access(warp, access, site_cache, shadow, ~0u, true, false);
  if (summary) {
    summary->writer = cell;
  } else {
    fill_cells(shadow->writers + index, cell);
  }
  unlock_store(lock);
  end_run(warp, access, site_cache, run, size);
}

/* `kg_sanitize_load_SIZE` runs before a load, and returns the taints of its result.
   `kg_sanitize_store_SIZE` checks and makes a store of each lane's bytes in `rows`. */
#define DEFINE(SIZE)                                                    \
  static __attribute__((noinline)) const Taints *load_##SIZE(ACCESS) {  \
    return load_run(PASSED, SIZE);                                      \
  }                                                                     \
  EXPORTED const Taints *kg_sanitize_load_##SIZE(ACCESS) {              \
    return load_input(PASSED, SIZE) ? &NO_TAINTS : load_##SIZE(PASSED); \
  }                                                                     \
  EXPORTED void kg_sanitize_store_##SIZE(ACCESS, const uint8_t *rows) { \
    store_run(PASSED, rows, SIZE);                                      \
  }
#define LOAD(SIZE) [SIZE] = kg_sanitize_load_##SIZE,
#define STORE(SIZE) [SIZE] = kg_sanitize_store_##SIZE,
#define EACH_SIZE(DO) DO(1) DO(2) DO(4) DO(8) DO(16) DO(32)
EACH_SIZE(DEFINE)

const Taints *sanitize_load(ACCESS) {
  static const Taints *(*const BY_SIZE[])(ACCESS) = {EACH_SIZE(LOAD)};
  return BY_SIZE[access->size](PASSED);
}

void on_store(ACCESS, const uint8_t *rows) {
  static void (*const BY_SIZE[])(ACCESS, const uint8_t *) = {EACH_SIZE(STORE)};
  BY_SIZE[access->size](PASSED, rows);
}

void on_async_copy_read(ACCESS) {
  Taints *taints = &warp->scratch->taints;
  bool is_tainted = mask && access->is_sanitized && sanitize_load(PASSED) == taints;
  if (!is_tainted) *taints = NO_TAINTS;
}
