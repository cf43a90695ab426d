/* What the emulator's sanitizer asks about memory. Several of its threads ask at once. */
#include <stdlib.h>

#include "allocations.h"
#include "errors.h"
#include "running.h"
#include "support.h"
#include "values.h"

static bool is_within(Region region, uint64_t address) {
  return address - region.start < region.size;
}

/* A graph goes on using the tensors of its capture after torch has freed them. */
static Held *held_for(const Reach *reach, uint64_t address, Region *gone) {
  Held *held = storage_holding(address);
  if (!reach->is_replay) return held;
  const Launch *launch = reach->launch;
  for (const Home *home = launch->homes; home < launch->homes + launch->home_count; home++) {
    if (!is_within(home->block, address)) continue;
    if (held && held->id == home->id) return held;
    *gone = home->exact;
    break;
  }
  return NULL;
}

static uint8_t *unwrite(void *context, Region storage, const Fault *copy) {
  const Reach *reach = context;
  LOCKED;
  Held *held = storage_holding(storage.start);
  uint8_t *bits = held ? bits_to_clear(held) : NULL;
  if (bits) note_copy(held, reach->launch, copy);
  return bits;
}

static Storage storage_for(void *context, uint64_t address) {
  const Reach *reach = context;
  LOCKED;
  Region gone = {0};
  Held *held = held_for(reach, address, &gone);
  if (held && !reach->launch->grid.program->is_watched) return (Storage){.region = held->exact};
  if (held)
    return (Storage){held->exact, written_bits(held),
                     .unwrite = can_unwrite(held) ? unwrite : NULL};
  if (gone.size) return (Storage){.region = gone};
  Allocation allocation = allocation_at((const void *)address);
  if (!allocation.size)
    return (Storage){.region = freed_at(address), .is_vacant = freed_at(address).size};
  /* Only the bounds of a replay's own arguments are known. */
  if (reach->is_replay || !allocation.is_pool) return (Storage){0};
  return (Storage){.region = storage_at(address), .is_vacant = true};
}

static uint8_t *footprint_for(void *context, Region storage, bool writes, uint32_t instruction) {
  Reach *reach = context;
  LOCKED;
  Region gone;
  const Held *held = held_for(reach, storage.start, &gone);
  if (!held || !reach->stream) return NULL;
  for (const Print *each = reach->prints; each < reach->prints + reach->print_count; each++) {
    if (each->storage == held->id && each->footprint->by.writes == writes)
      return each->footprint->bits;
  }
  const Launch *launch = reach->launch;
  Toucher by = {launch->ruling, launch->code->id, instruction, .writes = writes,
                .site = launch->site};
  Footprint *footprint = new_footprint(reach->stream, by);
  footprint->range = held->exact;
  footprint->polls = launch->grid.program->polls;
  footprint->bits = calloc(bitmap_size(held), 1);
  if (!footprint->bits) {
    report_internal_error("keep track of races between streams, for lack of memory");
    free(footprint);
    return NULL;
  }
  reach->prints = realloc(reach->prints, ++reach->print_count * sizeof(Print));
  reach->prints[reach->print_count - 1] = (Print){held->id, footprint};
  return footprint->bits;
}

/* A launch here ends before the next begins, and on a GPU it need not. */
static bool has_company(void *context) {
  const Reach *reach = context;
  LOCKED;
  return reach->met_others_memory || has_other_streams(reach->stream);
}

const Watcher WATCHER = {storage_for, footprint_for, has_company};

void leave_footprints(Reach *reach, bool are_sound) {
  for (Print *each = reach->prints; each < reach->prints + reach->print_count; each++) {
    if (are_sound) {
      add_footprint(each->footprint->range.start, each->storage, each->footprint);
    } else {
      free(each->footprint->bits);
      free(each->footprint);
    }
  }
  free(reach->prints);
}

void remember_homes(Launch *launch) {
  LOCKED;
  const uint64_t *words = (const uint64_t *)launch->parameters;
  for (size_t at = 0; at < launch->code->parameter_bytes / sizeof *words; at++) {
    const Held *held = storage_holding(words[at]);
    if (held) launch->homes[launch->home_count++] = (Home){held->id, held->block, held->exact};
  }
}
