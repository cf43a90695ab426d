/* Leaves out a launch that repeats an earlier one on the same bytes.

   When a large launch comes again with the same arguments, the memory that it accessed is saved. An
   output is a storage that the launch writes whole and never reads. If the launch leaves the rest
   of its memory as it was, then any later one that starts from those bytes gives the same outputs,
   and has been checked already. It still gets its footprints, since it may race with the work of
   other streams. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "dependents.h"
#include "protection.h"
#include "running.h"
#include "sampling.h"
#include "support.h"
#include "values.h"
#include "vmm.h"

enum {
  KEPT = 4,
  FIRST_PAUSE = 16,
  /* A launch is worth saving memory for from this many instructions on. */
  LARGE = 1 << 16,
  BYTES_PER_INSTRUCTION = 16,
  MOST_BYTES = 1 << 27,
};

/* One region that a launch has accessed. */
typedef struct {
  Region region;
  /* The bounds of its storage, or zeros if it has none, and the id of its allocation. */
  Region exact;
  long allocation;
  bool is_output;
} Part;

typedef struct {
  const KernelVariant *variant;
  long decision_id;
  int device;
  char *parameters;
  Part parts[MOST_ACCESSED];
  size_t count, size;
  /* The bytes of all the parts end to end, or NULL. */
  char *contents;
  /* Whether a run has confirmed `contents`, and what else that run has left. */
  bool is_confirmed;
  Footprint *footprints;
  uint32_t flags;
  /* How many more runs go by before the memory is saved again, and the length of the last pause. */
  unsigned pause, last_pause;
} Repeat;

static Repeat repeats[KEPT];

#define EACH_PART(part, repeat) \
  for (const Part *part = (repeat)->parts; part < (repeat)->parts + (repeat)->count; part++)

static bool may_be_skipped(const LaunchContext *launch_context) {
  const Launch *launch = launch_context->launch;
  const Program *program = launch->grid.program;
  return program->is_sanitized && !program->reads_clock && !program->has_side_effects &&
         launch->grid.find == find_region && !kernelgate_captures && !launch_context->is_replay &&
         !kernelgate_sampling.is_on && !is_dependent();
}

static Repeat *repeat_of(const Launch *launch) {
  for (Repeat *each = repeats; each < repeats + KEPT; each++) {
    if (each->variant == launch->variant && each->decision_id == launch->decision_id &&
        each->device == launch->device &&
        !memcmp(each->parameters, launch->parameters, launch->variant->parameter_bytes))
      return each;
  }
  return NULL;
}

static bool is_same(Region one, Region other) {
  return one.start == other.start && one.size == other.size;
}

static Part part_at(Region region) {
  const TensorStorage *tensor = storage_holding(region.start);
  return (Part){region, tensor ? tensor->exact : (Region){0},
                allocation_at((const void *)region.start).id, false};
}

/* A volatile read leaves no footprint, so a kernel that has one has no outputs. */
static bool is_output(const LaunchContext *launch_context, Region storage) {
  bool is_written_whole = false;
  for (const Footprint *each = launch_context->footprints; each; each = each->next) {
    if (!is_same(each->range, storage)) continue;
    if ((each->record->traits & (FOOTPRINT_WRITES | FOOTPRINT_ATOMIC)) != FOOTPRINT_WRITES)
      return false;
    uint64_t lead = storage.start - each->bits_start;
    is_written_whole |= are_all(true, each->bits, lead, lead + storage.size);
  }
  return is_written_whole && !launch_context->launch->grid.program->reads_flags;
}

/* Returns whether the parts still have their bounds, and all that is read is computed and
 * initialised. With `has_run`, the outputs must be initialised too. */
static bool is_intact(const Repeat *repeat, bool has_run) {
  EACH_PART(part, repeat) {
    Part now = part_at(part->region);
    TensorStorage *tensor = storage_holding(part->region.start);
    if (now.allocation != part->allocation || !is_same(now.exact, part->exact) ||
        !is_same(reachable_part(storage_at(now.region.start), now.region.start), part->region) ||
        ((has_run || !part->is_output) && tensor && written_bits(tensor)) ||
        kernelgate_is_uncomputed(part->region))
      return false;
    open_device_memory(part->region);
  }
  return true;
}

static bool has_saved_inputs(const Repeat *repeat) {
  const char *saved = repeat->contents;
  EACH_PART(part, repeat) {
    if (!part->is_output && memcmp(saved, (const void *)part->region.start, part->region.size))
      return false;
    saved += part->region.size;
  }
  return true;
}

static void save_parts(Repeat *repeat, bool outputs) {
  char *saved = repeat->contents;
  EACH_PART(part, repeat) {
    if (part->is_output == outputs)
      memcpy(saved, (const void *)part->region.start, part->region.size);
    saved += part->region.size;
  }
}

static void restore_outputs(const Repeat *repeat) {
  const char *saved = repeat->contents;
  EACH_PART(part, repeat) {
    if (part->is_output) {
      memcpy((void *)part->exact.start, saved + (part->exact.start - part->region.start),
             part->exact.size);
      note_written(part->exact);
    }
    saved += part->region.size;
  }
}

static void drop_contents(Repeat *repeat) {
  while (repeat->footprints) {
    Footprint *footprint = repeat->footprints;
    repeat->footprints = footprint->next;
    release_record(footprint->record);
    free(footprint->bits);
    free(footprint);
  }
  free(repeat->contents);
  repeat->contents = NULL;
  repeat->is_confirmed = false;
}

/* Saving and comparing cost a part of the launch's time, so each failure doubles the pause. */
static void pause_repeat(Repeat *repeat) {
  drop_contents(repeat);
  repeat->pause = repeat->last_pause = repeat->last_pause ? 2 * repeat->last_pause : FIRST_PAUSE;
}

static Footprint *copies_of(const Footprint *footprints, const LaunchContext *launch_context) {
  if (!footprints) return NULL;
  Footprint copy = *footprints;
  const TensorStorage *tensor = storage_holding(copy.range.start);
  Accessor by = copy.record->by;
  by.site = launch_context->launch->site;
  copy.record =
      new_record(launch_context->stream, by, copy.record->traits, tensor ? tensor->id : 0);
  copy.bits = duplicate(copy.bits, bitmap_size(&(TensorStorage){.exact = copy.range}));
  copy.next = copies_of(copy.next, launch_context);
  return duplicate(&copy, sizeof copy);
}

bool skip_repeat(LaunchContext *launch_context) {
  LOCKED;
  Repeat *repeat = repeat_of(launch_context->launch);
  if (!repeat || !may_be_skipped(launch_context)) return false;
  if (repeat->pause) {
    repeat->pause--;
  } else if (!is_intact(repeat, false) || (repeat->is_confirmed && !has_saved_inputs(repeat))) {
    pause_repeat(repeat);
  } else if (!repeat->is_confirmed) {
    drop_contents(repeat);
    repeat->contents = malloc(repeat->size);
    if (repeat->contents) save_parts(repeat, false);
  } else {
    restore_outputs(repeat);
    launch_context->footprints = copies_of(repeat->footprints, launch_context);
    end_kernel(repeat->flags);
    return true;
  }
  return false;
}

/* Returns whether a run has accessed only the parts of `repeat`, with the same outputs. */
static bool has_same_parts(const Repeat *repeat, const LaunchContext *launch_context) {
  const AccessedRegions *accessed = launch_context->accessed;
  size_t found = 0;
  EACH_PART(part, repeat) {
    for (size_t at = 0; at < accessed->count; at++)
      found += is_same(accessed->each[at], part->region);
    if (part->is_output && !is_output(launch_context, part->exact)) return false;
  }
  return found == accessed->count;
}

static void note_parts(Repeat *repeat, const LaunchContext *launch_context, size_t size) {
  repeat->count = launch_context->accessed->count;
  repeat->size = size;
  for (size_t at = 0; at < repeat->count; at++) {
    Part *part = &repeat->parts[at];
    *part = part_at(launch_context->accessed->each[at]);
    part->is_output = is_output(launch_context, part->exact) &&
                      is_same(hull(part->exact, part->region), part->region);
  }
}

static Repeat *new_repeat(const Launch *launch) {
  static unsigned oldest;
  Repeat *repeat = &repeats[oldest++ % KEPT];
  drop_contents(repeat);
  free(repeat->parameters);
  *repeat = (Repeat){
      .variant = launch->variant,
      .decision_id = launch->decision_id,
      .device = launch->device,
      .parameters = duplicate(launch->parameters, launch->variant->parameter_bytes + 1),
  };
  return repeat;
}

void note_run(const LaunchContext *launch_context, const GridResult *result, bool is_clean) {
  const AccessedRegions *accessed = launch_context->accessed;
  size_t size = 0;
  for (size_t at = 0; at < accessed->count; at++) size += accessed->each[at].size;
  LOCKED;
  bool is_fit = result->spent >= LARGE && is_clean && may_be_skipped(launch_context) &&
                !launch_context->met_others_memory && accessed->count < MOST_ACCESSED &&
                size <= MOST_BYTES && size <= (size_t)result->spent * BYTES_PER_INSTRUCTION;
  Repeat *repeat = repeat_of(launch_context->launch);
  if (!repeat || !repeat->contents) {
    if (is_fit && !(repeat && repeat->pause))
      note_parts(repeat ? repeat : new_repeat(launch_context->launch), launch_context, size);
  } else if (is_fit && !repeat->is_confirmed && has_same_parts(repeat, launch_context) &&
             is_intact(repeat, true) && has_saved_inputs(repeat)) {
    save_parts(repeat, true);
    repeat->footprints = copies_of(launch_context->footprints, launch_context);
    repeat->flags = launch_context->flags;
    repeat->is_confirmed = true;
  } else {
    pause_repeat(repeat);
  }
}
