/* Tracks copies of uninitialised bytes to global memory. The bytes stay uninitialised there, and
   are reported when something uses them.

   Two kinds of copy are faults by themselves, unless the launch may be swapping two storages:
   - a copy that replaces all that a storage held, and leaves no initialised byte in it;
   - an in-place update, which reads an initialised element and replaces it with a wholly
     uninitialised one. */
#include <stdlib.h>

#include "bitmaps.h"
#include "findings.h"
#include "global_copies.h"
#include "origins.h"
#include "state.h"

/* A storage that had initialised bytes before the launch copied uninitialised ones to it. */
typedef struct Overwritten {
  struct Overwritten *next;
  const Shadow *shadow;
  Fault copy;
  bool is_an_update;
  /* For an update, the storage that the uninitialised value came from, or NULL for shared
     memory. */
  const Shadow *source;
} Overwritten;

static bool holds_nothing(const Shadow *shadow) {
  uint64_t first = shadow->region.start - shadow->base;
  return shadow->written && are_all(false, shadow->written, first, first + shadow->region.size);
}

/* Adds an entry to the launch's list. The caller holds the lock. Returns false if out of memory. */
static bool add_overwritten(Run *run, Overwritten overwritten) {
  Overwritten *made = malloc(sizeof *made);
  if (!made) return false;
  *made = overwritten;
  made->next = run->sanitizer->overwritten;
  run->sanitizer->overwritten = made;
  return true;
}

/* Prepares a storage to hold uninitialised bytes. Returns false if out of memory. */
static bool note_first_copy(Run *run, Shadow *to, const Fault *copy) {
  if (!holds_nothing(to) && !add_overwritten(run, (Overwritten){.shadow = to, .copy = *copy}))
    return false;
  uint8_t *bits = to->unwrite(run->grid->context, to->region, copy);
  if (!bits) return false;
  __atomic_store_n(&to->written, bits, __ATOMIC_RELEASE);
  to->holds_copies = true;
  return true;
}

bool begin_uninitialised_copy(Warp *warp, Shadow *to, uint32_t lanes, uint32_t number,
                              uint64_t sources) {
  if (!to->unwrite || to->holds_copies) return to->holds_copies;
  Run *run = warp->worker->run;
  Fault copy = trace_value(warp, lanes, number, sources);
  copy.kind = EXIT_UNWRITTEN;
  pthread_mutex_lock(&run->sanitizer->lock);
  bool has_room = to->holds_copies || note_first_copy(run, to, &copy);
  pthread_mutex_unlock(&run->sanitizer->lock);
  if (!has_room) give_up(warp, EXIT_NO_MEMORY);
  return true;
}

void note_updates(const WarpAccess *warp_access, uint32_t lanes) {
  Shadow *to = warp_access->shadow;
  if (!lanes || !to->has_readers || to->has_uninitialised_update) return;
  if (to->written) lanes &= ~uninitialised_lanes(warp_access);
  EACH_LANE(lane, lanes) {
    Cell reader = to->last_readers[offset_of(warp_access, lane) >> to->grain];
    if (reader >> EVENT_SHIFT < to->history->oldest) lanes &= ~(1u << lane);
  }
  if (!lanes) return;
  Warp *warp = warp_access->warp;
  Run *run = warp->worker->run;
  const Shadow *source = source_of_value(warp, warp_access->access->sources);
  Overwritten update = {
      .shadow = to,
      .copy = trace_value(warp, lanes, warp_access->access->number, warp_access->access->sources),
      .is_an_update = true,
      .source = source && !source->is_shared ? source : NULL,
  };
  update.copy.kind = EXIT_UNWRITTEN;
  pthread_mutex_lock(&run->sanitizer->lock);
  to->has_uninitialised_update = true;
  bool has_room = add_overwritten(run, update);
  pthread_mutex_unlock(&run->sanitizer->lock);
  if (!has_room) give_up(warp, EXIT_NO_MEMORY);
}

/* Returns the end of the finding's sentence, or NULL if the copy is no fault. */
static const char *describe_loss(const Overwritten *each) {
  if (each->is_an_update) {
    bool may_swap = each->source && each->source->writers;
    return may_swap ? NULL : "where it replaces a written value that the launch has read";
  }
  bool is_lost = !each->shadow->has_readers && holds_nothing(each->shadow);
  return is_lost ? "in which the launch leaves no written byte" : NULL;
}

void check_overwritten(Run *run) {
  while (run->sanitizer->overwritten) {
    Overwritten *each = run->sanitizer->overwritten;
    run->sanitizer->overwritten = each->next;
    const char *loss = run->stopped ? NULL : describe_loss(each);
    if (loss) {
      snprintf(
          each->copy.description, sizeof each->copy.description,
          "reads {access}, which nothing has written, and the value reaches a result{there}, %s",
          loss);
      add_finding(run, &each->copy);
    }
    free(each);
  }
}
