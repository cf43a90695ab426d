/* Saves the bytes that captured work overwrites, and restores them when the capture ends. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "streams.h"
#include "support.h"

typedef struct Saved {
  struct Saved *next;
  void *start, *contents;
  size_t size;
  /* The id of the allocation that holds `start`, which may be freed before the capture ends. */
  long allocation;
} Saved;

void save_until_end(Capture *capture, void *start, size_t size) {
  const Regions *known = &capture->saved_regions;
  size_t at = first_after(known, (uintptr_t)start);
  Region first = at < known->count ? known->each[at] : (Region){0};
  /* Bytes that are saved already need no second copy, since only the oldest copy counts. */
  if (first.start <= (uintptr_t)start && (uintptr_t)start + size <= first.start + first.size)
    return;
  add_region(&capture->saved_regions, (Region){(uintptr_t)start, size});
  Saved saved = {
      .next = capture->saved, .start = start, .contents = duplicate(start, size), .size = size};
  saved.allocation = allocation_at(start).id;
  capture->saved = duplicate(&saved, sizeof saved);
}

void restore_saved(Capture *capture) {
  while (capture->saved) {
    Saved *saved = capture->saved;
    capture->saved = saved->next;
    if (allocation_at(saved->start).id == saved->allocation)
      memcpy(saved->start, saved->contents, saved->size);
    free(saved->contents);
    free(saved);
  }
  free(capture->saved_regions.each);
}
