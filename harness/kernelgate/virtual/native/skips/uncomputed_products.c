/* Leaves out the matrix products that repeat a launch on uncomputed values, as a model's layers do.

   No fault of such a run is reported, and its results are uncomputed. Other kernels run all the
   same, for the indices and counts that they give. */
#include <stdlib.h>

#include "allocations.h"
#include "running.h"
#include "support.h"
#include "values.h"

/* A smaller launch costs less than it gives the program to go on with. */
enum { LARGE = 1 << 14 };
enum { UNTOUCHED, READ, WRITTEN };

static size_t word_count(const Launch *launch) {
  return launch->variant->parameter_bytes / sizeof(uint64_t);
}

static Region storage_behind(const Launch *launch, size_t word) {
  uint64_t address = ((const uint64_t *)launch->parameters)[word];
  return address ? storage_at(address) : (Region){0};
}

bool points_to_uncomputed(const Launch *launch) {
  LOCKED;
  for (size_t at = 0; at < word_count(launch); at++) {
    if (kernelgate_is_uncomputed(storage_behind(launch, at))) return true;
  }
  return false;
}

static uint8_t use_of(const LaunchContext *launch_context, Region storage) {
  const AccessedRegions *accessed = launch_context->accessed;
  if (storage.size && overlaps(&launch_context->written, storage)) return WRITTEN;
  for (size_t at = 0; at < accessed->count; at++) {
    if (accessed->each[at].start - storage.start < storage.size) return READ;
  }
  return UNTOUCHED;
}

void note_uncomputed_run(const LaunchContext *launch_context, const GridResult *result) {
  const Launch *launch = launch_context->launch;
  KernelVariant *variant = launch->variant;
  if (!launch->grid.program->has_products || result->spent < LARGE) return;
  LOCKED;
  Regions left = {0};
  for (size_t at = 0; at < launch_context->written.count; at++)
    add_region(&left, launch_context->written.each[at]);
  variant->word_uses = allocated(realloc(variant->word_uses, word_count(launch) + 1));
  for (size_t at = 0; at < word_count(launch); at++) {
    variant->word_uses[at] = use_of(launch_context, storage_behind(launch, at));
    if (variant->word_uses[at] == WRITTEN) cut_out(&left, storage_behind(launch, at));
  }
  /* A launch that writes where no argument points must run, to show where that is. */
  variant->uncomputed_decision = left.count ? 0 : launch->decision_id;
  free(left.each);
}

/* Returns whether the launch would access uncomputed values, and puts what it would write in
 * `outputs`. */
static bool find_outputs(const Launch *launch, Regions *outputs) {
  LOCKED;
  bool is_uncomputed = false;
  for (size_t at = 0; at < word_count(launch); at++) {
    uint8_t use = launch->variant->word_uses[at];
    Region storage = use == UNTOUCHED ? (Region){0} : storage_behind(launch, at);
    is_uncomputed |= storage.size && kernelgate_is_uncomputed(storage);
    if (storage.size && use == WRITTEN) add_region(outputs, storage);
  }
  return is_uncomputed;
}

bool skip_uncomputed_product(const Launch *launch) {
  Regions outputs = {0};
  bool is_skipped = launch->variant->uncomputed_decision == launch->decision_id &&
                    launch->fallback == FALLBACK_NONE && find_outputs(launch, &outputs);
  for (size_t at = 0; is_skipped && at < outputs.count; at++) mark_uncomputed(outputs.each[at]);
  free(outputs.each);
  return is_skipped;
}
