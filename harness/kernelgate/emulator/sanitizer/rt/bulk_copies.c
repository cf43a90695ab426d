/* Passes each bulk or TMA copy to the checks. */
#include "asynchrony.h"
#include "bitmaps.h"
#include "bulk_groups.h"
#include "bulk_races.h"
#include "bulk_taints.h"
#include "findings.h"
#include "footprints.h"
#include "observer.h"
#include "pending.h"
#include "ranges.h"
#include "tensor_maps.h"

/* The sanitizer's state for the global memory of one copy. */
typedef struct {
  Storage storage;
  uint8_t *footprint;
  /* Whether the copy has read any uninitialised byte. */
  bool has_uninitialised;
  GlobalAccesses accesses;
} BulkState;

INLINE BulkState *bulk_state_of(BulkGlobal *global) {
  _Static_assert(sizeof(BulkState) <= sizeof global->sanitizer, "BulkGlobal needs more room.");
  return (BulkState *)global->sanitizer;
}

void on_bulk_start(BulkGlobal *global, uint64_t map) {
  const Issuer *by = global->by;
  GlobalAccesses *accesses = &bulk_state_of(global)->accesses;
  accesses->first_event = by->warp->block_sanitizer->next_event;
  accesses->shadow = cells_at(by->warp, global->base, global->writes);
  if (map) read_tensor_map(by, accesses, map);
}

void on_bulk_end(BulkGlobal *global) {
  const GlobalAccesses *accesses = &bulk_state_of(global)->accesses;
  begin_global_accesses(global->by, accesses->first_event, accesses->read, accesses->write);
}

void on_bulk_store(BulkGlobal *global, char *to, const char *from, size_t size, uint32_t how,
                   uint32_t type) {
  const Issuer *by = global->by;
  GlobalAccesses *accesses = &bulk_state_of(global)->accesses;
  if (!accesses->shadow) return reduce_into(by, to, from, size, how, type);
  bool reduces = how != REDUCTION_NONE;
  bool agrees = check_bulk_write(by, accesses, (uintptr_t)to, size, reduces ? NULL : from);
  reduce_into(by, to, from, size, how, type);
  record_bulk_write(by, accesses, (uintptr_t)to, size, reduces, agrees);
}

void on_bulk_access(BulkGlobal *global, uint64_t address, uint64_t size) {
  const Issuer *by = global->by;
  Run *run = by->warp->worker->run;
  BulkState *state = bulk_state_of(global);
  const Grid *grid = run->grid;
  if (!state->storage.region.size) {
    state->storage = grid->hooks->storage_at(grid->context, global->base);
    if (!state->storage.region.size) return;
    uint32_t how =
        (global->writes ? FOOTPRINT_WRITES : 0) | (global->reduces ? FOOTPRINT_ATOMIC : 0);
    if (run->is_sanitized && !state->storage.is_vacant)
      state->footprint = footprint_of(by->warp, state->storage.region, how, by->number);
  }
  Storage storage = state->storage;
  if (storage.is_vacant || !holds(storage.region, address, size)) {
    const char *description = global->writes ? "writes {access}" : "reads {access}";
    Fault fault = fault_of(by->warp, 1u << by->lane, by->number, EXIT_ILLEGAL_ADDRESS, description);
    fault.accessed = (Region){address, size};
    fault.storage = storage.is_vacant ? (Region){0} : storage.region;
    return add_finding(run, &fault);
  }
  if (state->accesses.shadow && !global->writes) read_in_bulk(by, &state->accesses, address, size);
  uint64_t offset = address - (storage.region.start & -(uint64_t)WIDEST_ACCESS);
  if (state->footprint) set_range(state->footprint, offset, offset + size);
  if (!storage.written) return;
  if (global->writes) {
    set_range(storage.written, offset, offset + size);
  } else {
    state->has_uninitialised |= !are_all(true, storage.written, offset, offset + size);
  }
}

uint8_t *on_bulk_loaded(BulkGlobal *from, size_t size) {
  return bulk_state_of(from)->has_uninitialised ? new_marks(from->by->warp, size) : NULL;
}

const uint8_t *on_bulk_store_source(const Issuer *by, Place from, uint32_t size) {
  read_asynchronously(by, from, size, PENDING_STORE);
  return load_shared_marks(by, from, size);
}

/* The source counts as being read until the phase of the receiver's mbarrier completes. */
const uint8_t *on_bulk_send_source(const Issuer *by, Place from, uint32_t size, Place barrier) {
  uint32_t reader = read_asynchronously(by, from, size, PENDING_SEND);
  if (reader) end_at_mbarrier(by, barrier, PENDING_SEND, reader);
  return load_shared_marks(by, from, size);
}

void on_bulk_write(const Issuer *by, Place to, const BulkLayout *layout, Place barrier) {
  write_asynchronously(by, to, layout->size, barrier);
  if (layout->marks) store_shared_marks(to, layout);
}
