/* Checks that each access stays within the tensor or shared variable that its address came from.

   A GPU notices nothing while an access stays within the device's memory. So such an access is a
   finding and is still performed. Only an access that would leave that memory ends the launch. */

#include "bounds.h"

#include <stdlib.h>
#include <string.h>

#include "findings.h"
#include "observer.h"
#include "state.h"

typedef struct Deferred {
  struct Deferred *next;
  Fault fault;
} Deferred;

/* The flags of a parameter or variable. ROOT_FOLLOWED says that the launch has accessed the root's
 * own storage through it, and ROOT_DEFERRED that the root has a Deferred finding. */
enum { ROOT_FOLLOWED = 1, ROOT_DEFERRED = 2 };

bool begin_bounds(Run *run) {
  static uint8_t *flags;
  static size_t room;
  const Program *program = run->grid->program;
  size_t count = program->variable_count + program->parameter_bytes / sizeof(uint64_t) + 1;
  flags = with_room(flags, &room, count);
  if (!flags) return false;
  run->sanitizer->root_flags = memset(flags, 0, count);
  return true;
}

/* Returns the flags of a root. Those of the variables come first, and then one byte for each 8
 * bytes of parameters. */
static uint8_t *flags_of(const Run *run, int32_t root) {
  uint8_t *flags = run->sanitizer->root_flags;
  if (root >= FIRST_VARIABLE) return flags + (root - FIRST_VARIABLE);
  return flags + run->grid->program->variable_count + root / sizeof(uint64_t);
}

/* Sets one flag of a root, and returns whether the flag was set before. */
static bool set_flag(const Run *run, int32_t root, uint8_t flag) {
  return __atomic_fetch_or(flags_of(run, root), flag, __ATOMIC_RELAXED) & flag;
}

static Storage storage_at(const Run *run, uint64_t address) {
  return run->grid->hooks->storage_at(run->grid->context, address);
}

static uint64_t distance(Region region, uint64_t address) {
  if (address < region.start) return region.start - address;
  return holds(region, address, 1) ? 0 : address - region.start - region.size + 1;
}

/* Returns the nearest storage that the address may be derived from, or an empty region if the
   address may come from elsewhere. */
static RootStorage nearest_root_storage(const Run *run, const Root *root, uint64_t address) {
  RootStorage none = {{0}, -1}, own = none;
  uint32_t ways = 0;
  for (; root && root->offset >= 0; root++) {
    Storage storage = storage_at(run, parameter_at(run, root->offset));
    if (!storage.region.size || storage.is_vacant) continue;
    ways |= root->ways;
    if (!own.region.size || distance(storage.region, address) < distance(own.region, address))
      own = (RootStorage){storage.region, root->offset};
  }
  return root && ways == root->ways ? own : none;
}

RootStorage storage_behind(const Run *run, const Root *roots, uint64_t address) {
  RootStorage own = nearest_root_storage(run, roots, address);
  if (own.region.size) return own;
  Storage there = storage_at(run, address);
  return (RootStorage){there.is_vacant ? (Region){0} : there.region, -1};
}

static Fault out_of_bounds(Warp *warp, uint32_t lane, const Access *access, RootStorage own,
                           bool writes) {
  const char *description = writes ? "writes {access}" : "reads {access}";
  Fault fault = fault_of(warp, 1u << lane, access->number, EXIT_ILLEGAL_ADDRESS, description);
  fault.accessed = (Region){warp->scratch->addresses[lane], access->size};
  fault.storage = own.region;
  fault.parameter = own.parameter;
  fault.is_shared = access->space == SPACE_SHARED;
  return fault;
}

/* Defers a finding until the launch ends. A pointer to the start of one storage is also the end of
   the storage before. It counts as an end pointer if the launch never follows it forwards. */
static void defer_finding(Warp *warp, const Fault *fault) {
  Run *run = warp->worker->run;
  if (set_flag(run, fault->parameter, ROOT_DEFERRED)) return;
  Deferred *deferred = malloc(sizeof *deferred);
  if (!deferred) give_up(warp, EXIT_NO_MEMORY);
  pthread_mutex_lock(&run->sanitizer->lock);
  *deferred = (Deferred){run->sanitizer->deferred, *fault};
  run->sanitizer->deferred = deferred;
  pthread_mutex_unlock(&run->sanitizer->lock);
}

void report_deferred(Run *run) {
  while (run->sanitizer->deferred) {
    Deferred *each = run->sanitizer->deferred;
    run->sanitizer->deferred = each->next;
    if (*flags_of(run, each->fault.parameter) & ROOT_FOLLOWED) add_finding(run, &each->fault);
    free(each);
  }
}

static Region check_global(Warp *warp, uint32_t lane, const Access *access, Region reachable,
                           bool writes) {
  Run *run = warp->worker->run;
  uint64_t address = warp->scratch->addresses[lane];
  Storage there = storage_at(run, address);
  RootStorage own = nearest_root_storage(run, access->roots, address);
  bool is_reachable = holds(reachable, address, access->size);
  if (!own.region.size && !there.is_vacant) own.region = there.region;
  if (!own.region.size && !there.is_vacant) return reachable;
  /* A 16-bit atomic is performed on the 32-bit word that contains it. */
  bool is_widened = access->strength == STRENGTH_SIGNAL && holds(own.region, address, 1);
  if (is_reachable && is_widened && !holds(own.region, address, access->size))
    return (Region){address, access->size};
  if (holds(own.region, address, access->size)) {
    if (own.parameter >= 0) set_flag(run, own.parameter, ROOT_FOLLOWED);
    return is_reachable ? overlap(reachable, own.region) : reachable;
  }
  Fault fault = out_of_bounds(warp, lane, access, own, writes);
  if (!is_reachable || !there.region.size) die_of(warp, &fault);
  bool may_be_an_end = own.parameter >= 0 && !there.is_vacant &&
                       parameter_at(run, own.parameter) == there.region.start + there.region.size;
  if (may_be_an_end) {
    defer_finding(warp, &fault);
  } else {
    add_finding(run, &fault);
  }
  return reachable;
}

Region on_region_miss(Warp *warp, uint32_t lane, const Access *access, Region reachable,
                      bool writes) {
  if (access->space == SPACE_GLOBAL) return check_global(warp, lane, access, reachable, writes);
  if (!access->shared_start) return reachable;
  Run *run = warp->worker->run;
  bool is_reachable = holds(reachable, warp->scratch->addresses[lane], access->size);
  if (is_reachable && !is_new_finding(run, EXIT_ILLEGAL_ADDRESS, access->number)) return reachable;
  Fault fault =
      out_of_bounds(warp, lane, access, (RootStorage){likely_region(warp, access), -1}, writes);
  if (!is_reachable) die_of(warp, &fault);
  add_finding(run, &fault);
  return reachable;
}
