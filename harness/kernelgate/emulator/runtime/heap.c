/* malloc and free, as device code calls them. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "library.h"

/* A launch may allocate and free this many bytes besides those that the heap holds. */
enum { MOST_FREED = 1 << 30, ALIGNMENT = 16 };

/* The header of one allocation, which lies directly before the memory that it describes. */
typedef struct Piece {
  _Alignas(ALIGNMENT) Region region;
  struct Piece *next_freed;
} Piece;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *pieces;
/* The allocations that device code has freed. They go back to the host only when the launch ends,
   since an instruction's KnownRange may still refer to them. */
static Piece *freed;
/* The bytes that are allocated, and those in `freed`. */
static uint64_t taken, in_freed;

static int compare(const void *left, const void *right) {
  const Region *a = left, *b = right;
  return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static Piece *piece_at(uint64_t address) {
  Piece **found = tfind(&(Region){address, 1}, &pieces, compare);
  return found ? *found : NULL;
}

Region heap_region(uint64_t address) {
  pthread_mutex_lock(&lock);
  const Piece *piece = piece_at(address);
  Region region = piece ? piece->region : (Region){0};
  pthread_mutex_unlock(&lock);
  return region;
}

void collect_heap(void) {
  while (freed) {
    Piece *piece = freed;
    freed = piece->next_freed;
    free(piece);
  }
  in_freed = 0;
}

static uint64_t allocate(Heap *heap, uint64_t size) {
  uint64_t most = heap ? heap->size : MOST_FREED;
  if (heap) heap->is_used = true;
  bool fits = size && size <= most - taken && in_freed <= MOST_FREED;
  Piece *piece = fits ? malloc(sizeof *piece + size) : NULL;
  if (!piece) return 0;
  piece->region = (Region){(uintptr_t)(piece + 1), size};
  if (!tsearch(piece, &pieces, compare)) {
    free(piece);
    return 0;
  }
  taken += size;
  return piece->region.start;
}

static bool release(uint64_t address) {
  Piece *piece = piece_at(address);
  if (!piece || piece->region.start != address) return false;
  tdelete(piece, &pieces, compare);
  piece->next_freed = freed;
  freed = piece;
  taken -= piece->region.size;
  in_freed += piece->region.size;
  return true;
}

EXPORTED void kg_malloc(Warp *warp, uint32_t mask, uint32_t frame, uint32_t number) {
  (void)number;
  pthread_mutex_lock(&lock);
  EACH_LANE(lane, mask) {
    FrameSlot *slots = frame_of(warp, lane, frame);
    slots[0].value = allocate(warp->worker->run->grid->heap, slots[1].value);
  }
  pthread_mutex_unlock(&lock);
}

EXPORTED void kg_free(Warp *warp, uint32_t mask, uint32_t frame, uint32_t number) {
  EACH_LANE(lane, mask) {
    uint64_t address = frame_of(warp, lane, frame)->value;
    pthread_mutex_lock(&lock);
    bool known = !address || release(address);
    pthread_mutex_unlock(&lock);
    if (known) continue;
    fail(warp, 1u << lane, number, EXIT_ILLEGAL_ADDRESS,
         "frees 0x%" PRIx64 ", which malloc did not give or which is free already", address);
  }
}
