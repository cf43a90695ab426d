/* The shadow memory of global memory, and the events that all cells refer to.

   Cells lie in mappings that cost nothing until they are touched. The mappings are reused from
   launch to launch without clearing, since a launch's events are newer than any in the old
   cells. */
#define _GNU_SOURCE
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "shadows.h"
#include "state.h"

enum {
  EVENTS_PER_CLAIM = 256,
  KEPT_MAPPINGS = 8,
  LARGEST_KEPT = 1 << 30,
  HUGE_PAGE = 1 << 21,
  BYTES_PER_WARP = 4096,
  /* A block that makes this many events without a barrier of all its threads forgets them. */
  MAX_SHARED_EVENTS = 1 << 20,
};

typedef struct {
  void *start;
  size_t size;
} Cells;

typedef struct {
  Shadow shadow;
  Cells cells;
} GlobalShadow;

static History history;
static atomic_uint next_event = 1;
static Cells kept[KEPT_MAPPINGS];

static void *map_zeros(size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

static void unmap(Cells *cells) {
  if (cells->size) munmap(cells->start, cells->size);
  *cells = (Cells){0};
}

bool begin_history(void) {
  if (!history.events) history.events = map_zeros((size_t)MAX_EVENTS * sizeof(Event));
  if (next_event > MAX_EVENTS / 2) {
    for (Cells *each = kept; each < kept + KEPT_MAPPINGS; each++) unmap(each);
    next_event = 1;
  }
  /* The number grows even after a launch with no event, since `expanded_mark` holds it. */
  history.oldest = ++next_event;
  return history.events;
}

/* Takes the smallest kept mapping that is large enough, or maps a new one. */
static Cells take_cells(size_t size) {
  Cells *best = NULL;
  for (Cells *each = kept; each < kept + KEPT_MAPPINGS; each++) {
    if (each->size >= size && (!best || each->size < best->size)) best = each;
  }
  Cells taken = best ? *best : (Cells){map_zeros(size), size};
  if (best) *best = (Cells){0};
  return taken.start ? taken : (Cells){0};
}

/* Frees a Shadow. The largest mappings are kept for reuse, up to LARGEST_KEPT bytes in all. */
static void free_shadow(void *node) {
  GlobalShadow *global = node;
  Cells *smallest = kept, cells = global->cells;
  size_t total = cells.size;
  for (Cells *each = kept; each < kept + KEPT_MAPPINGS; each++) {
    total += each->size;
    if (each->size < smallest->size) smallest = each;
  }
  if (smallest->size < cells.size && total - smallest->size <= LARGEST_KEPT) {
    global->cells = *smallest;
    *smallest = cells;
  }
  unmap(&global->cells);
  free(global);
}

void drop_shadows(Run *run) { tdestroy(run->sanitizer->shadows, free_shadow); }

static int compare(const void *left, const void *right) {
  const Region *a = left, *b = right;
  return a->start < b->start ? -1 : a->start > b->start;
}

/* Returns whether one of a Program's lists has a parameter that points into the region. */
static bool is_behind(const int32_t *parameters, const Run *run, Region region) {
  for (const int32_t *each = parameters; *each >= 0; each++) {
    if (holds(region, parameter_at(run, *each), 1)) return true;
  }
  return false;
}

static bool add_cells(const Run *run, GlobalShadow *global) {
  Shadow *shadow = &global->shadow;
  size_t count = ((shadow->region.size + WIDEST_ACCESS) >> shadow->grain) + WARP;
  global->cells = take_cells(3 * count * sizeof(Cell) + (count / WARP + 1) * sizeof(Summary));
  Cell *cells = global->cells.start;
  if (!cells) return false;
  /* A launch with few threads for its storage would touch little of each huge page. */
  if (shadow->region.size >= HUGE_PAGE &&
      shadow->region.size / BYTES_PER_WARP <= run->blocks * run->warps)
    madvise(cells, global->cells.size, MADV_HUGEPAGE);
  shadow->first_readers = cells + count;
  shadow->last_readers = cells + 2 * count;
  shadow->summaries = (Summary *)(cells + 3 * count);
  shadow->writers = cells;
  return true;
}

static Shadow *shadow_of(Run *run, Storage storage, bool writes) {
  const Program *program = run->grid->program;
  GlobalShadow **found = tfind(&storage.region, &run->sanitizer->shadows, compare);
  GlobalShadow *global;
  if (found) {
    global = *found;
  } else {
    global = calloc(1, sizeof *global);
    if (!global) return NULL;
    global->shadow = (Shadow){
        .region = storage.region,
        .base = storage.region.start & -(uint64_t)WIDEST_ACCESS,
        .written = storage.written,
        .unwrite = storage.unwrite,
        .grain = program->global_grain,
        .may_be_read = !program->inputs || is_behind(program->inputs, run, storage.region),
        .history = &history,
    };
    if (!tsearch(global, &run->sanitizer->shadows, compare)) {
      free(global);
      return NULL;
    }
    writes |= is_behind(program->outputs, run, storage.region);
  }
  return !writes || global->shadow.writers || add_cells(run, global) ? &global->shadow : NULL;
}

Shadow *shadow_at(Warp *warp, uint64_t address, bool writes) {
  Run *run = warp->worker->run;
  Shadow *shared = &warp->block_sanitizer->shadow;
  if (holds(shared->region, address, 1)) return shared;
  Block *peer = run->cluster_size > 1 ? block_holding(warp, address) : NULL;
  if (peer) return &peer->sanitizer->shadow;
  Region parameters = {(uintptr_t)run->grid->parameters, run->grid->program->parameter_bytes};
  if (holds(window(warp, SPACE_LOCAL), address, 1) || holds(parameters, address, 1)) return NULL;
  Storage storage = run->grid->hooks->storage_at(run->grid->context, address);
  if (storage.is_vacant || !holds(storage.region, address, 1)) return NULL;
  pthread_mutex_lock(&run->sanitizer->lock);
  Shadow *shadow = shadow_of(run, storage, writes);
  pthread_mutex_unlock(&run->sanitizer->lock);
  if (!shadow) give_up(warp, EXIT_NO_MEMORY);
  return shadow;
}

void claim_events(Warp *warp) {
  WorkerState *sanitizer = warp->worker->sanitizer;
  sanitizer->next_event = atomic_fetch_add(&next_event, EVENTS_PER_CLAIM);
  sanitizer->last_event = sanitizer->next_event + EVENTS_PER_CLAIM;
  if (sanitizer->last_event > MAX_EVENTS) give_up(warp, EXIT_OVER_BUDGET);
}

static __attribute__((noinline)) void make_room(Warp *warp, BlockState *sanitizer) {
  if (sanitizer->next_event == MAX_EVENTS) {
    memset(sanitizer->shadow.writers, 0, sanitizer->cell_room);
    sanitizer->asynchrony.pending_count = sanitizer->asynchrony.link_count = 0;
    sanitizer->first_event = sanitizer->history.oldest = sanitizer->next_event = 1;
    sanitizer->history.recent = sanitizer->end_of_atomics = 0;
  } else if (sanitizer->event_room == MAX_SHARED_EVENTS) {
    sanitizer->history.oldest = sanitizer->next_event;
  } else {
    uint32_t room = sanitizer->event_room ? 2 * sanitizer->event_room : EVENTS_PER_CLAIM;
    Event *events = realloc(sanitizer->history.events, room * sizeof(Event));
    if (!events) give_up(warp, EXIT_NO_MEMORY);
    sanitizer->history.events = events;
    sanitizer->event_room = room;
  }
}

uint32_t next_shared(Warp *warp, BlockState *sanitizer) {
  if (sanitizer->deferred.count) record_deferred_reads(sanitizer);
  while (sanitizer->next_event - sanitizer->history.oldest == sanitizer->event_room ||
         sanitizer->next_event == MAX_EVENTS)
    make_room(warp, sanitizer);
  return sanitizer->next_event++;
}

Actor actor_in(const Run *run, const Shadow *shadow, Cell cell) {
  const Event *event = &shadow->history->events[(cell >> EVENT_SHIFT) - shadow->history->oldest];
  return actor_of(run, event->block, event->warp * WARP + lane_in(cell), event->instruction);
}
