/* Checks the tensor maps that a launch writes in global memory.

   A TMA copy reads its map through the tensormap proxy. It sees a write of the same launch only
   after a release fence, and an acquire fence for that map in the copy's own block. A map must not
   change until the copy has been waited for.

   A map that the host or an earlier launch wrote is healthy with no fence. The programming guide
   asks for an acquire there too, but much working code has none. */
#include <string.h>

#include "hazards.h"
#include "observer.h"
#include "pending.h"
#include "proxies.h"
#include "ranges.h"
#include "summaries.h"
#include "tensor_maps.h"

INLINE uint64_t index_of(const Shadow *shadow, uint64_t address) {
  return (address - shadow->base) >> shadow->grain;
}

/* Returns the Shadow of a range of global memory if it has cells, and otherwise NULL. */
static Shadow *cells_holding(Warp *warp, uint64_t address, uint64_t size, bool writes) {
  Shadow *shadow = cells_at(warp, address, writes);
  if (!shadow || !holds(shadow->region, address, size)) return NULL;
  expand_range(shadow, address - shadow->base, address + size - shadow->base);
  return shadow;
}

EXPORTED void kg_release_maps(Warp *warp, uint32_t to_the_grid) {
  if (has_proxies(warp->worker->run)) fence_global_memory(warp, FENCE_TENSOR_MAPS, to_the_grid);
}

static Fences *acquires_of(Warp *warp, uint64_t address) {
  ProxyState *proxies = warp->block_sanitizer->proxies;
  for (AcquiredMap *each = proxies->maps; each < proxies->maps + proxies->map_count; each++) {
    if (each->address == address && each->warp == warp->index) return &each->fences;
  }
  proxies->maps =
      grown(warp, proxies->maps, proxies->map_count, &proxies->map_room, sizeof(AcquiredMap));
  AcquiredMap *added = &proxies->maps[proxies->map_count++];
  *added = (AcquiredMap){address, warp->index, {0}};
  return &added->fences;
}

/* Runs `fence.proxy.tensormap::generic.acquire`. Operand 0 is the map. */
EXPORTED void kg_acquire_map(Warp *warp, uint32_t mask) {
  if (!has_proxies(warp->worker->run)) return;
  uint64_t previous = 0;
  EACH_LANE(lane, mask) {
    uint64_t address = warp->scratch->operands[0][lane];
    if (address != previous && cells_at(warp, address, false))
      add_fence(warp, acquires_of(warp, address));
    previous = address;
  }
}

static bool is_acquired(const Warp *warp, uint64_t address, const Event *write) {
  const ProxyState *proxies = warp->block_sanitizer->proxies;
  for (const AcquiredMap *each = proxies->maps; each < proxies->maps + proxies->map_count; each++) {
    if (each->address == address && has_fence_between(&each->fences, write, warp)) return true;
  }
  return false;
}

static void check_write_before_use(const Issuer *by, uint64_t address, const Event *write) {
  Warp *warp = by->warp;
  if (write->time == STILL_RUNNING || !comes_before(warp, write)) {
    report_hazard(by, write, "uses a tensor map that {other} writes with no order between them");
  } else if (!is_fenced_in_global_memory(warp, write, FENCE_TENSOR_MAPS)) {
    report_hazard(by, write,
                  "uses a tensor map that {other} has written, with no "
                  "`fence.proxy.tensormap::generic.release` between them");
  } else if (!is_acquired(warp, address, write)) {
    report_hazard(by, write,
                  "uses a tensor map that {other} has written, with no "
                  "`fence.proxy.tensormap::generic.acquire` for that map in its own block between "
                  "them");
  }
}

void read_tensor_map(const Issuer *by, GlobalAccesses *own, uint64_t address) {
  Shadow *shadow = cells_holding(by->warp, address, sizeof(TensorMap), false);
  if (!shadow) return;
  uint64_t first = index_of(shadow, address), end = index_of(shadow, address + sizeof(TensorMap));
  for (uint64_t at = first, checked = 0; at < end; at++) {
    Cell cell = __atomic_load_n(shadow->writers + at, __ATOMIC_ACQUIRE);
    const Event *write = event_in_launch(shadow, cell);
    if (!write || cell & CELL_AGREED || cell >> EVENT_SHIFT == checked) continue;
    check_write_before_use(by, address, write);
    checked = cell >> EVENT_SHIFT;
  }
  record_bulk_read(by, own, shadow, first, end);
}

static void check_use_before_write(const Issuer *by, const Event *use) {
  if (!use) return;
  if (use->time == STILL_RUNNING) {
    report_hazard(by, use,
                  "changes a tensor map while the copy of {other} may still be reading it, with no "
                  "`cp.async.bulk.wait_group` or wait for its mbarrier between them");
  } else if (!may_be_dropped(by->warp, use) && !precedes_warp(by->warp, use)) {
    report_hazard(by, use, "changes a tensor map that {other} reads with no order between them");
  }
}

static void write_in_global_memory(const Issuer *by, uint64_t address, const void *bytes,
                                   uint32_t size) {
  Shadow *shadow = cells_holding(by->warp, address, size, true);
  if (!shadow) return;
  bool changes = memcmp((const void *)address, bytes, size);
  Event *own;
  Cell cell = new_global_event(by, shadow, &own);
  own->writes = true;
  atomic_thread_fence(memory_order_release);
  for (uint64_t at = index_of(shadow, address); at <= index_of(shadow, address + size - 1); at++) {
    if (changes) check_use_before_write(by, event_in_launch(shadow, shadow->last_readers[at]));
    /* Several blocks may each make the same map, and then each relies on its own fences. */
    Cell old = shadow->writers[at];
    const Event *write = event_in_launch(shadow, old);
    bool agrees = !changes && write && (old & CELL_AGREED || !comes_before(by->warp, write));
    shadow->writers[at] = agrees ? cell | CELL_AGREED : cell;
  }
}

void on_map_replace(const Issuer *by, uint64_t address, const void *bytes, uint32_t size) {
  Warp *warp = by->warp;
  if (holds(window(warp, SPACE_SHARED), address, size)) {
    check_writers(by, 1u << by->lane, address - (uintptr_t)warp->shared, size, true);
  } else {
    write_in_global_memory(by, address, bytes, size);
  }
}

void on_map_publish(const Issuer *by, uint32_t lanes, uint64_t address, Place from,
                    bool to_the_grid) {
  Warp *warp = by->warp;
  if (from.block == warp->block) {
    check_writers(by, lanes, from.offset, sizeof(TensorMap), false);
    note_use(by, from, sizeof(TensorMap), false);
  }
  write_in_global_memory(by, address, memory_at(from), sizeof(TensorMap));
  kg_release_maps(warp, to_the_grid);
  /* The lanes make the copy together, so it happens before the next access of each. */
  state_of(warp)->clock.of[warp->index] = warp->block_sanitizer->now;
}
