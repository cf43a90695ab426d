/* Detects races between streams, or between the branches of a graph: two accesses to the same bytes
 * that no event orders, where at least one writes and at least one is a kernel's. */
#include <stdlib.h>
#include <string.h>

#include "graphs.h"
#include "storages.h"
#include "support.h"

/* Each storage keeps at most this many footprints of reads, and as many of writes. */
enum { MAX_KEPT = 3 };

static const char *keep_text(char **end, const char *text) {
  char *start = *end;
  *end = stpcpy(start, text ? text : "") + 1;
  return start;
}

static Footprint *footprint_by(Accessor by) {
  const char *texts[] = {by.call, by.site.op, by.site.file, by.site.line};
  size_t size = sizeof(Footprint);
  for (size_t at = 0; at < sizeof texts / sizeof *texts; at++)
    size += texts[at] ? strlen(texts[at]) + 1 : 1;
  Footprint *made = allocated(calloc(size, 1));
  char *end = made->texts;
  made->by = by;
  made->by.call = keep_text(&end, by.call);
  made->by.site = (Site){.op = keep_text(&end, by.site.op)};
  made->by.site.file = keep_text(&end, by.site.file);
  made->by.site.line = keep_text(&end, by.site.line);
  return made;
}

Footprint *new_footprint(const Stream *stream, Accessor by) {
  LOCKED;
  Footprint *made = footprint_by(by);
  made->by.stream = stream->slot;
  made->time = stream->known.nodes[stream->slot];
  return made;
}

static void drop(Footprint **link) {
  Footprint *footprint = *link;
  *link = footprint->next;
  free(footprint->bits);
  free(footprint);
}

void drop_footprints(TensorStorage *tensor) {
  while (tensor->footprints) drop(&tensor->footprints);
}

static uint8_t byte_of(const Footprint *footprint, uint64_t at) {
  return footprint->bits ? footprint->bits[at] : 0xFF;
}

/* Returns the offset in the storage of the first byte that is in both footprints, or -1. */
static int64_t first_in_both(const TensorStorage *tensor, const Footprint *one,
                             const Footprint *other) {
  Region a = one->range, b = other->range;
  uint64_t start = bitmap_start(tensor), from = (a.start > b.start ? a.start : b.start) - start;
  uint64_t end = a.start + a.size < b.start + b.size ? a.start + a.size : b.start + b.size;
  if (end > tensor->exact.start + tensor->exact.size)
    end = tensor->exact.start + tensor->exact.size;
  for (uint64_t at = from; start + at < end; at++) {
    uint8_t both = byte_of(one, at / 8) & byte_of(other, at / 8);
    if (both >> at % 8 & 1) return start + at - tensor->exact.start;
    if (!both) at |= 7;
  }
  return -1;
}

static bool could_race(const Footprint *old, const Footprint *new) {
  return (old->by.writes || new->by.writes) && (old->by.variant_id || new->by.variant_id) &&
         !(old->polls && new->polls) && !stream_has_seen(old->by.stream, old->time);
}

/* Adds `new` to the storage's footprints. Returns a copy of an earlier footprint that races with
 * `new`, or NULL. */
static Footprint *compare_and_keep(uint64_t address, long storage, Footprint *new, Raced *race) {
  LOCKED;
  TensorStorage *tensor = storage_holding(address);
  if (!tensor || tensor->id != storage) {
    drop(&new);
    return NULL;
  }
  Footprint *conflict = NULL;
  int alike = 1;
  for (Footprint **link = &tensor->footprints, *old; (old = *link);) {
    if (!conflict && could_race(old, new)) {
      race->offset = first_in_both(tensor, old, new);
      race->is_between_nodes = old->replay && old->replay == new->replay;
      if (race->offset >= 0) conflict = footprint_by(old->by);
    }
    if (host_has_seen(old->by.stream, old->time) ||
        (old->by.writes == new->by.writes && ++alike > MAX_KEPT)) {
      drop(link);
    } else {
      link = &old->next;
    }
  }
  new->next = tensor->footprints;
  tensor->footprints = new;
  return conflict;
}

void add_footprint(uint64_t address, long storage, Footprint *footprint) {
  Raced race;
  footprint->replay = current_replay();
  Footprint *own = footprint_by(footprint->by);
  Footprint *conflict = compare_and_keep(address, storage, footprint, &race);
  if (conflict) {
    SiteBuffer where, name;
    race.first = conflict->by;
    race.second = own->by;
    race.second.site = locate(HOOK_LOCATE, 0, &where);
    race.tensor = name_tensor(address, &name);
    tell_raced(race, WAIT);
  }
  free(conflict);
  free(own);
}

static bool find_storage(uint64_t address, TensorStorage *copy) {
  LOCKED;
  const TensorStorage *tensor = storage_holding(address);
  if (tensor) *copy = *tensor;
  return tensor;
}

void note_touch(Region region, int how, const char *name) {
  TensorStorage tensor;
  if (how & TOUCH_WRITES && !(how & TOUCH_COPIES)) note_written(region);
  if (how & TOUCH_SPARSE || !working_stream() || !find_storage(region.start, &tensor)) return;
  Accessor by = {.call = name, .writes = how & TOUCH_WRITES};
  Footprint *footprint = new_footprint(working_stream(), by);
  footprint->range = region;
  add_footprint(tensor.exact.start, tensor.id, footprint);
}

void kernelgate_touch(uint64_t start, uint64_t size, int how, const char *name, void *stream) {
  WORKING_ON(stream);
  /* A graph replays a captured op without calling this function, so those writes are unseen. */
  if (kernelgate_captures && how & TOUCH_WRITES) stop_following((Region){start, size});
  note_touch((Region){start, size}, how, name);
}
