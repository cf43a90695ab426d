/* Tracks copies of uninitialised bytes to global memory. The bytes stay uninitialised there, and
   are reported when something uses them.

   Two kinds of copy are faults by themselves, unless the launch may be swapping two storages:
   - a copy that replaces all that a storage held, and leaves no initialised byte in it;
   - an in-place update, which reads an initialised element and replaces it with a wholly
     uninitialised one.

   A value that is computed from uninitialised bytes is a fault as soon as it is stored, except in
   a block whose matrix products have tainted sums. Marlin and CUTLASS's stream-K kernels pass whole
   tiles of sums through a workspace, padding rows included, and drop those rows later. So such sums
   are tracked like copies. They are a fault by themselves if they leave no initialised byte in the
   storage, or if they come from padding along K and the launch does not load them again. */
#include <stdlib.h>

#include "bitmaps.h"
#include "findings.h"
#include "global_copies.h"
#include "origins.h"
#include "state.h"
#include "summaries.h"

/* How a launch has put uninitialised bytes into a storage. Padding rows are harmless sums, and
   sums that come from padding along K are suspect. So are any that cannot be marked as
   uninitialised, since no later use of them would be found. */
typedef enum { BY_COPY, BY_UPDATE, BY_PADDING_ROWS, BY_SUSPECT_SUMS, BY_UNMARKED_SUMS } Way;

/* A storage to which the launch has stored uninitialised bytes, and which it may have spoilt. */
typedef struct Overwritten {
  struct Overwritten *next;
  const Shadow *shadow;
  Fault copy;
  Way way;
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
static bool unwrite(Run *run, Shadow *to, const Fault *copy, bool are_sums) {
  uint8_t *bits = to->unwrite(run->grid->context, to->region, copy, are_sums);
  if (!bits) return false;
  __atomic_store_n(&to->written, bits, __ATOMIC_RELEASE);
  to->holds_copies = true;
  return true;
}

static bool note_first_copy(Run *run, Shadow *to, const Fault *copy) {
  Overwritten overwritten = {.shadow = to, .copy = *copy, .way = BY_COPY};
  return (holds_nothing(to) || add_overwritten(run, overwritten)) && unwrite(run, to, copy, false);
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
  expand_lanes(warp_access);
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
      .way = BY_UPDATE,
      .source = source && !source->is_shared ? source : NULL,
  };
  update.copy.kind = EXIT_UNWRITTEN;
  pthread_mutex_lock(&run->sanitizer->lock);
  to->has_uninitialised_update = true;
  bool has_room = add_overwritten(run, update);
  pthread_mutex_unlock(&run->sanitizer->lock);
  if (!has_room) give_up(warp, EXIT_NO_MEMORY);
}

void note_tainted_sums(Warp *warp, bool has_padding_along_k) {
  Shadow *shared = &warp->block_sanitizer->shadow;
  shared->has_tainted_sums = true;
  shared->has_padding_along_k |= has_padding_along_k;
}

bool begin_uninitialised_result(Warp *warp, Shadow *to, uint32_t lanes, uint32_t number,
                                uint64_t sources, bool is_atomic) {
  const Shadow *shared = &warp->block_sanitizer->shadow;
  bool may_be_sums = shared->has_tainted_sums || to->holds_sums;
  if (!may_be_sums || kind_of_taint(warp, sources) != EXIT_UNWRITTEN) {
    kg_undefined(warp, lanes, number, USE_RESULT, sources);
    return false;
  }
  bool marks = to->unwrite && !is_atomic;
  Way way = shared->has_padding_along_k ? BY_SUSPECT_SUMS : BY_PADDING_ROWS;
  if (!marks) way = BY_UNMARKED_SUMS;
  bool is_listed = way == BY_PADDING_ROWS ? to->holds_sums : to->holds_suspect_sums;
  if (is_listed && (to->holds_copies || !marks)) return marks;
  Run *run = warp->worker->run;
  Overwritten sums = {.shadow = to, .copy = trace_value(warp, lanes, number, sources), .way = way};
  pthread_mutex_lock(&run->sanitizer->lock);
  bool has_room = add_overwritten(run, sums) && (!marks || unwrite(run, to, &sums.copy, true));
  to->holds_sums = true;
  if (way != BY_PADDING_ROWS) to->holds_suspect_sums = true;
  pthread_mutex_unlock(&run->sanitizer->lock);
  if (!has_room) give_up(warp, EXIT_NO_MEMORY);
  return marks;
}

/* Returns the end of the finding's sentence, or NULL if the stores are no fault. */
static const char *describe_loss(const Overwritten *each) {
  const Shadow *to = each->shadow;
  switch (each->way) {
    case BY_COPY:
      if (to->has_readers || !holds_nothing(to)) return NULL;
      return ", in which the launch leaves no written byte";
    case BY_UPDATE:
      if (each->source && each->source->writers) return NULL;
      return ", where it replaces a written value that the launch has read";
    case BY_PADDING_ROWS:
      return holds_nothing(to) ? "" : NULL;
    case BY_SUSPECT_SUMS:
      return !to->rereads_sums || holds_nothing(to) ? "" : NULL;
    case BY_UNMARKED_SUMS:
      return to->has_readers ? NULL : "";
  }
  return NULL;
}

/* Lets a storage count as written, so that a fault which has been reported causes no others. */
static void forgive(const Shadow *shadow) {
  uint64_t first = shadow->region.start - shadow->base;
  if (shadow->written) set_range(shadow->written, first, first + shadow->region.size);
}

void check_overwritten(Run *run) {
  while (run->sanitizer->overwritten) {
    Overwritten *each = run->sanitizer->overwritten;
    run->sanitizer->overwritten = each->next;
    const char *loss = run->stopped ? NULL : describe_loss(each);
    if (loss) {
      char *text = each->copy.description;
      strncat(text, loss, sizeof each->copy.description - strlen(text) - 1);
      add_finding(run, &each->copy);
      if (each->shadow->holds_sums) forgive(each->shadow);
    }
    free(each);
  }
}
