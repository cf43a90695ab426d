/* Checks that each access stays within the tensor or shared variable that its address came from.

   A GPU notices nothing while an access stays within the device's memory. So such an access is a
   finding and is still performed. Only an access that would leave that memory ends the launch. */

#include "bounds.h"
#include "findings.h"
#include "observer.h"
#include "state.h"

typedef struct {
  Region region;
  int32_t parameter;
} RootStorage;

static uint64_t bit_of(int32_t parameter) { return UINT64_C(1) << parameter / 8 % 64; }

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
static void defer_finding(Run *run, const Fault *fault) {
  pthread_mutex_lock(&run->sanitizer->lock);
  if (!run->sanitizer->deferred.kind) run->sanitizer->deferred = *fault;
  pthread_mutex_unlock(&run->sanitizer->lock);
}

void report_deferred(Run *run) {
  const Fault *fault = &run->sanitizer->deferred;
  if (fault->kind && run->sanitizer->followed & bit_of(fault->parameter)) add_finding(run, fault);
}

static Region within(Region one, Region other) {
  uint64_t start = one.start > other.start ? one.start : other.start;
  uint64_t end = one.start + one.size, other_end = other.start + other.size;
  return (Region){start, (end < other_end ? end : other_end) - start};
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
    if (own.parameter >= 0)
      __atomic_fetch_or(&run->sanitizer->followed, bit_of(own.parameter), __ATOMIC_RELAXED);
    return is_reachable ? within(reachable, own.region) : reachable;
  }
  Fault fault = out_of_bounds(warp, lane, access, own, writes);
  if (!is_reachable || !there.region.size) die_of(warp, &fault);
  bool may_be_an_end = own.parameter >= 0 && !there.is_vacant &&
                       parameter_at(run, own.parameter) == there.region.start + there.region.size;
  (may_be_an_end ? defer_finding : add_finding)(run, &fault);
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
