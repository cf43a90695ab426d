/* Leaves out the matrix products that a capture repeats, as a model's layers do.

   A launch runs during a capture only so that the work after it has valid indices and counts, and
   to show which memory it reaches. A product's results are numbers, for which zeros do as well. It
   is taken to reach as far from each argument as the same launch did before. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "captures.h"
#include "protection.h"
#include "reaches.h"
#include "running.h"
#include "support.h"
#include "values.h"

/* A launch that writes to a larger storage, such as a cache, runs. */
enum { MOST_CLEARED = 1 << 24 };

static const uint64_t *words_of(const Launch *launch) {
  return (const uint64_t *)launch->parameters;
}

/* Returns the index of the only word of the arguments that has this value, or else -1. */
static long only_word(const Launch *launch, uint64_t value) {
  long found = -1;
  for (size_t at = 0; at < launch->variant->parameter_bytes / sizeof value; at++) {
    if (words_of(launch)[at] != value) continue;
    if (found >= 0) return -1;
    found = at;
  }
  return found;
}

void note_captured_run(const LaunchContext *launch_context) {
  const Launch *launch = launch_context->launch;
  Reaches reached = launch_context->reached;
  if (!launch->grid.program->has_products || !reached.count) return;
  LOCKED;
  KernelVariant *variant = launch->variant;
  free(variant->captured_reaches.each);
  variant->captured_reaches = reached;
  variant->captured_reaches.each = duplicate(reached.each, reached.count * sizeof(Reach));
  variant->captured_decision = launch->decision_id;
  for (size_t at = 0; at < reached.count; at++) {
    long word = only_word(launch, reached.each[at].range.start);
    variant->captured_reaches.each[at].range.start = word;
    if (word < 0) variant->captured_decision = 0;
  }
}

/* Fills in what the launch would reach. Returns false if it must run. */
static bool find_reaches(const Launch *launch, Reaches *reached) {
  LOCKED;
  const KernelVariant *variant = launch->variant;
  if (variant->captured_decision != launch->decision_id) return false;
  *reached = variant->captured_reaches;
  reached->each = duplicate(reached->each, reached->count * sizeof(Reach));
  for (Reach *each = reached->each; each < reached->each + reached->count; each++) {
    each->range.start = words_of(launch)[each->range.start];
    const TensorStorage *tensor = storage_holding(each->range.start);
    if (!tensor || allocation_at((const void *)each->range.start).type != cudaMemoryTypeDevice ||
        each->range.start + each->range.size > tensor->exact.start + tensor->exact.size ||
        kernelgate_is_uncomputed(tensor->exact) ||
        (each->writes && tensor->exact.size > MOST_CLEARED))
      return false;
  }
  return true;
}

static void clear_storage_at(uint64_t address, Capture *capture) {
  LOCKED;
  const TensorStorage *tensor = storage_holding(address);
  if (!tensor) return;
  Region whole = tensor->exact;
  open_device_memory(whole);
  save_until_end(capture, (void *)whole.start, whole.size);
  memset((void *)whole.start, 0, whole.size);
  note_written(whole);
}

bool skip_captured_product(const Launch *launch, Capture *capture) {
  Reaches reached = {0};
  bool is_skipped = find_reaches(launch, &reached);
  for (size_t at = 0; is_skipped && at < reached.count; at++) {
    if (reached.each[at].writes) clear_storage_at(reached.each[at].range.start, capture);
  }
  if (is_skipped) note_launch_in_capture(launch, reached);
  free(reached.each);
  return is_skipped;
}
