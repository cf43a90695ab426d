/* Answers the sanitizer's questions about memory. Several emulator threads ask at once. */
#include <stdlib.h>

#include "allocations.h"
#include "dependents.h"
#include "errors.h"
#include "running.h"
#include "storages.h"
#include "support.h"
#include "values.h"

static bool is_within(Region region, uint64_t address) {
  return address - region.start < region.size;
}

static bool is_whole_allocation(const TensorStorage *tensor) {
  Allocation allocation = allocation_at((const void *)tensor->block.start);
  return !allocation.is_pool && allocation.size == tensor->block.size;
}

/* Returns the storage at `address`. A graph goes on using the tensors of its capture after torch
 * has freed them, so a replay gets only whole allocations, and the storages that its arguments had
 * then. If that storage has been freed, the result is NULL and `gone` gets its bounds. */
static TensorStorage *tensor_storage_for(const LaunchContext *launch_context, uint64_t address,
                                         Region *gone) {
  TensorStorage *tensor = storage_holding(address);
  if (!launch_context->is_replay || (tensor && is_whole_allocation(tensor))) return tensor;
  const Launch *launch = launch_context->launch;
  for (const CapturedStorage *captured = launch->captured_storages;
       captured < launch->captured_storages + launch->captured_count; captured++) {
    if (!is_within(captured->block, address)) continue;
    if (tensor && tensor->id == captured->id) return tensor;
    *gone = captured->exact;
    break;
  }
  return NULL;
}

static uint8_t *unwrite(void *context, Region storage, const Fault *copy, bool are_sums) {
  const LaunchContext *launch_context = context;
  LOCKED;
  TensorStorage *tensor = storage_holding(storage.start);
  uint8_t *bits = tensor ? bits_to_clear(tensor) : NULL;
  if (bits) note_copy(tensor, launch_context->launch, copy, are_sums);
  return bits;
}

static Storage storage_for(void *context, uint64_t address) {
  const LaunchContext *launch_context = context;
  LOCKED;
  Region gone = {0};
  TensorStorage *tensor = tensor_storage_for(launch_context, address, &gone);
  if (tensor && !launch_context->launch->grid.program->is_sanitized)
    return (Storage){.region = tensor->exact};
  if (tensor)
    return (Storage){tensor->exact, written_bits(tensor),
                     .unwrite = can_become_uninitialised(tensor) ? unwrite : NULL};
  if (gone.size) return (Storage){.region = gone};
  Allocation allocation = allocation_at((const void *)address);
  if (!allocation.size)
    return (Storage){.region = freed_at(address), .is_vacant = freed_at(address).size};
  /* In a replay, only the bounds of the launch's own arguments are known. */
  if (launch_context->is_replay || !allocation.is_pool) return (Storage){0};
  return (Storage){.region = storage_at(address), .is_vacant = true};
}

/* Returns a footprint's rank. The higher ranks go into the history first, since a footprint may
 * replace an access of the kernel before, with which one of a higher rank races. */
static unsigned rank_of(unsigned how) { return how & (FOOTPRINT_BEFORE_WAIT | FOOTPRINT_WRITES); }

static uint8_t *footprint_for(void *context, Region storage, uint32_t how, uint32_t instruction) {
  LaunchContext *launch_context = context;
  LOCKED;
  Region gone = {0};
  const TensorStorage *tensor = tensor_storage_for(launch_context, storage.start, &gone);
  if ((!tensor && !gone.size) || !launch_context->stream) return NULL;
  for (const Footprint *each = launch_context->footprints; each; each = each->next) {
    if (each->range.start == storage.start && each->record->traits == how) return each->bits;
  }
  const TensorStorage bounds = {.exact = storage};
  const Launch *launch = launch_context->launch;
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; axis++)
    threads *= (uint64_t)launch->grid.grid[axis] * launch->grid.block[axis];
  uint8_t *bits = take_bitmap(bitmap_size(&bounds), threads);
  if (!bits) {
    report_internal_error("keep track of races between streams, for lack of memory");
    return NULL;
  }
  Accessor by = {
      .decision_id = launch->decision_id,
      .variant_id = launch->variant->id,
      .instruction = instruction,
      .site = launch->site,
  };
  AccessRecord *record = new_record(launch_context->stream, by, how, tensor ? tensor->id : 0);
  Footprint **link = &launch_context->footprints;
  while (*link && rank_of((*link)->record->traits) >= rank_of(how)) link = &(*link)->next;
  *link =
      duplicate(&(Footprint){*link, record, storage, bits, bitmap_start(&bounds)}, sizeof **link);
  return bits;
}

static bool is_a_dependent(UNUSED void *context) { return is_dependent(); }

static void outlasts_trigger(void *context, const uint8_t *bits) {
  const LaunchContext *launch_context = context;
  for (Footprint *each = launch_context->footprints; each; each = each->next) {
    if (each->bits == bits) each->record->traits &= ~FOOTPRINT_BEFORE_TRIGGER;
  }
}

/* Returns the traits that a launch with these GRID_* flags gives to its footprint with `how`. */
static unsigned traits_from(const Program *program, uint32_t flags, unsigned how) {
  unsigned traits = flags & GRID_TRIGGERED ? 0 : TRAIT_NEVER_TRIGGERS | TRAIT_ALLOWS_PREFETCH;
  /* The emulator does not follow the fences of a kernel with no trigger, so any fence counts. */
  if (!program->triggers && (!(how & FOOTPRINT_WRITES) || flags & GRID_FENCED))
    traits |= FOOTPRINT_BEFORE_TRIGGER;
  if (program->polls || flags & GRID_USED_FLAGS) traits |= TRAIT_SIGNALS;
  uint32_t polling =
      how & FOOTPRINT_BEFORE_WAIT ? GRID_USED_FLAGS_EARLY : GRID_USED_FLAGS | GRID_FENCED;
  if (program->polls && flags & polling) traits |= TRAIT_POLLS;
  return traits;
}

static void has_ended(void *context, uint32_t flags) {
  LaunchContext *launch_context = context;
  launch_context->flags = flags;
  unsigned shared = 0;
  for (const Footprint *each = launch_context->footprints; each; each = each->next) {
    if (flags & GRID_WAITED && !(each->record->traits & (FOOTPRINT_WRITES | FOOTPRINT_BEFORE_WAIT)))
      shared = TRAIT_READS_AFTER_WAIT;
  }
  for (Footprint *each = launch_context->footprints; each; each = each->next) {
    each->record->traits |=
        shared | traits_from(launch_context->launch->grid.program, flags, each->record->traits);
  }
  end_kernel(flags);
}

/* Returns whether anything else could write to the kernel's memory while it runs. Other streams
 * count: here a launch ends before the next begins, but on a GPU it need not. */
static bool has_concurrent_writer(void *context, bool counts_streams) {
  const LaunchContext *launch_context = context;
  LOCKED;
  return launch_context->met_others_memory ||
         (counts_streams && has_other_streams(launch_context->stream));
}

static const GridOrderHooks ORDER_HOOKS = {is_a_dependent, outlasts_trigger, has_ended};
const SanitizerHooks SANITIZER_HOOKS = {storage_for, footprint_for, has_concurrent_writer,
                                        &ORDER_HOOKS};

/* Moves a bitmap of plain stores to its storage, for an autotuner's trial. A graph's launch is
 * never a trial. */
static void keep_if_stores(Footprint *footprint) {
  const AccessRecord *record = footprint->record;
  TensorStorage *tensor = storage_holding(footprint->range.start);
  bool stores = (record->traits & (FOOTPRINT_WRITES | FOOTPRINT_ATOMIC)) == FOOTPRINT_WRITES;
  if (!stores || record->replay || !tensor || tensor->id != record->storage) return;
  /* A launch that uses `griddepcontrol` may have several such bitmaps. */
  size_t size = is_same_time(tensor->stored_at, record->when) ? bitmap_size(tensor) : 0;
  for (size_t at = 0; at < size; at++) {
    if (tensor->stores[at]) footprint->bits[at] |= tensor->stores[at];
  }
  release_bitmap(tensor->stores);
  tensor->stores = footprint->bits;
  tensor->stored_at = record->when;
  footprint->bits = NULL;
}

void leave_footprints(LaunchContext *launch_context, bool are_sound) {
  while (launch_context->footprints) {
    Footprint *footprint = launch_context->footprints;
    launch_context->footprints = footprint->next;
    if (are_sound) add_footprint(footprint, footprint->range.start);
    LOCKED;
    if (are_sound) keep_if_stores(footprint);
    release_record(footprint->record);
    release_bitmap(footprint->bits);
    free(footprint);
  }
}

void remember_captured_storages(Launch *launch) {
  LOCKED;
  const uint64_t *words = (const uint64_t *)launch->parameters;
  for (size_t at = 0; at < launch->variant->parameter_bytes / sizeof *words; at++) {
    const TensorStorage *tensor = storage_holding(words[at]);
    if (tensor)
      launch->captured_storages[launch->captured_count++] =
          (CapturedStorage){tensor->id, tensor->block, tensor->exact};
  }
}
