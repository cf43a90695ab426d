/* Copies of unwritten bytes to global memory. They stay unwritten there, until something uses them.

   One such copy is a fault by itself: that which replaces all that a storage held, and leaves no
   written byte in it. No part of that result can be used. A launch that also reads the storage is
   excused, since it may swap two. */
#include <stdlib.h>

#include "sanitizer.h"

/* A storage that had written bytes before the launch copied unwritten ones to it. */
typedef struct Overwritten {
  struct Overwritten *next;
  const Shadow *shadow;
  Fault copy;
} Overwritten;

static bool holds_nothing(const Shadow *shadow) {
  uint64_t first = shadow->region.start - shadow->base;
  return shadow->written && are_all(false, shadow->written, first, first + shadow->region.size);
}

/* Returns false if it is out of memory. */
static bool note_first_copy(Run *run, Shadow *to, const Fault *copy) {
  if (!holds_nothing(to)) {
    Overwritten *made = malloc(sizeof *made);
    if (!made) return false;
    *made = (Overwritten){run->watch->overwritten, to, *copy};
    run->watch->overwritten = made;
  }
  uint8_t *bits = to->unwrite(run->grid->context, to->region, copy);
  if (!bits) return false;
  __atomic_store_n(&to->written, bits, __ATOMIC_RELEASE);
  to->holds_copies = true;
  return true;
}

bool begin_carrying(Warp *warp, Shadow *to, uint32_t lanes, uint32_t number, uint64_t sources) {
  if (!to->unwrite || to->holds_copies) return to->holds_copies;
  Run *run = warp->worker->run;
  Fault copy = trace_value(warp, lanes, number, sources);
  copy.kind = ENDING_UNWRITTEN;
  pthread_mutex_lock(&run->watch->lock);
  bool has_room = to->holds_copies || note_first_copy(run, to, &copy);
  pthread_mutex_unlock(&run->watch->lock);
  if (!has_room) give_up(warp, ENDING_NO_MEMORY);
  return true;
}

void check_overwritten(Run *run) {
  for (Overwritten *each; (each = run->watch->overwritten); free(each)) {
    run->watch->overwritten = each->next;
    if (run->stopped || each->shadow->has_readers || !holds_nothing(each->shadow)) continue;
    snprintf(each->copy.deed, sizeof each->copy.deed,
             "reads {access}, which nothing has written, and the value reaches a result{there}, in "
             "which the launch leaves no written byte");
    add_finding(run, &each->copy);
  }
}
