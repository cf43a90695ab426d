/* Shadow memory: the cells and bitmaps that the checks keep for a storage, and the events that
   cells refer to. */
#pragma once

#include "addresses.h"

/* A cell of shadow memory, which identifies an access to some bytes. It packs the number of an
   Event, the flag CELL_AGREED, and a lane. */
typedef uint32_t Cell;
/* CELL_AGREED marks an atomic, or a value that several threads have stored alike. */
enum { CELL_AGREED = WARP, EVENT_SHIFT = 6, MAX_EVENTS = 1 << 26 };

INLINE uint32_t lane_in(Cell cell) { return cell % WARP; }

/* The timestamp of an asynchronous access that no thread has yet seen complete. */
#define STILL_RUNNING UINT32_MAX

/* One instruction's access by one warp. */
typedef struct {
  uint32_t block, lanes;
  /* `time` is the timestamp on the block's clock. `fences` counts the grid's fences until then. */
  uint32_t time, fences;
  uint32_t instruction : 22, warp : 5, strength : 2, writes : 1;
  /* Whether this is a volatile store to shared memory that nothing had written before. */
  uint32_t initialises : 1;
  /* Whether a copy engine or a tensor core makes the access, outside any thread's program order. */
  uint32_t is_of_no_thread : 1;
} Event;

/* The events that cells refer to. Events numbered below `oldest` happen before all later accesses,
   so a cell never needs clearing. */
typedef struct {
  Event *events;
  uint32_t oldest;
  /* Events below `recent` are ordered within their block, and are kept only for the other blocks of
     the cluster. */
  uint32_t recent;
} History;

/* Lane 0's cells of 32 that are alike but for their lanes. `summaries.h` says when they count. */
typedef struct {
  Cell writer, first_reader, last_reader;
} Summary;

/* The shadow memory of one storage during a launch, or of a block's shared memory. */
typedef struct {
  Region region;
  /* The address that the first bit of `written`, and the first cell, stand for. */
  uint64_t base;
  uint8_t *written;
  /* For shared memory, the bitmap of uninitialised bytes that were computed from other such
     bytes. */
  uint8_t *computed;
  /* For global memory, the Storage's `unwrite` hook, and whether the launch has called it. */
  Unwrite *unwrite;
  atomic_bool holds_copies;
  /* Whether `note_updates` has found an in-place update that stores an uninitialised value. */
  atomic_bool has_uninitialised_update;
  /* For global memory: whether the launch has stored tainted sums of a matrix product here, whether
     some are a fault unless this is a workspace, and whether the launch has loaded any again. */
  atomic_bool holds_sums, holds_suspect_sums, rereads_sums;
  /* For shared memory: whether the block's matrix products have tainted any sums, and whether
     padding along K was a cause. */
  bool has_tainted_sums, has_padding_along_k;
  /* Each array has one cell for 2^grain bytes. All are NULL until the launch may write here. */
  Cell *_Atomic writers, *first_readers, *last_readers;
  /* Only global memory has summaries. A cell is valid once its summary has been expanded. */
  Summary *summaries;
  uint32_t grain;
  bool is_shared, has_readers, has_computed;
  /* Whether the kernel has an instruction that could read this storage. Shared memory has false. */
  bool may_be_read;
  const History *history;
} Shadow;

/* A worker's cache for one instruction: the memory that it last accessed, and its event there. */
typedef struct SiteCache {
  Shadow *shadow;
  uint8_t *footprint;
  /* The addresses of lane 0 at which the access is known to be a run. `runs.c` keeps them. */
  Region runs;
  Cell cell;
  /* With `is_phased`, the footprint depends on the warp. `footprints.c` keeps all three fields. */
  bool is_phased;
  uint8_t how;
  uint16_t place;
} SiteCache;

/* The lanes of one access that fall into one Shadow. Offsets count from the Shadow's base. */
typedef struct {
  Warp *warp;
  const Access *access;
  SiteCache *site_cache;
  Shadow *shadow;
  uint32_t mask;
  /* Lane 0's offset, to which the Access's offsets are added. It is unused with `addresses`. */
  uint64_t start;
  const uint64_t *addresses;
  /* No lane accesses a byte outside [low, high). `is_dense` says that all lanes are active and
     contiguous. */
  uint64_t low, high;
  bool is_dense;
  /* The active lanes, less those known to share their address with a lower lane (`first_lanes`) or
     with a higher lane (`last_lanes`). */
  uint32_t first_lanes, last_lanes;
  /* The access's Event gets this flag. */
  bool initialises;
} WarpAccess;

INLINE uint64_t offset_of(const WarpAccess *warp_access, uint32_t lane) {
  if (warp_access->addresses) return warp_access->addresses[lane] - warp_access->shadow->base;
  return warp_access->start + warp_access->access->offsets[lane] * warp_access->access->scale;
}

INLINE uint64_t address_of(const WarpAccess *warp_access, uint32_t lane) {
  if (warp_access->addresses) return warp_access->addresses[lane];
  return warp_access->shadow->base + offset_of(warp_access, lane);
}

/* Returns the Shadow for an address, or NULL if the memory is not sanitized. */
Shadow *shadow_at(Warp *warp, uint64_t address, bool writes);
/* Starts the history of global memory for a launch. Returns false if out of memory. */
bool begin_history(void);
void drop_shadows(Run *run);
/* Gives the warp's worker more numbers for events in global memory. */
void claim_events(Warp *warp);
/* Returns the number of a new event in a block's shared memory. */
uint32_t next_shared(Warp *warp, struct BlockState *sanitizer);
/* Returns the thread and the instruction that a cell of `shadow` identifies. */
Actor actor_in(const Run *run, const Shadow *shadow, Cell cell);
