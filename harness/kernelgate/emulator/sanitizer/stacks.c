/* Carries taints through the threads' stacks, and so through calls. Each byte there has a byte for
   its taint, which is kept up only once its warp has stored a tainted value. */
#include <string.h>

#include "sanitizer.h"

static uint8_t *marks_of(const Warp *warp) {
  return warp->block->watch->stack_taints + warp->index * window(warp, SPACE_LOCAL).size;
}

static uint8_t *marks_at(const Warp *warp, uint32_t lane, uint32_t offset) {
  return marks_of(warp) + (size_t)lane * warp->worker->run->grid->program->local + offset;
}

bool load_stack_taints(Warp *warp, const Access *access, uint32_t lanes, bool has_some) {
  Region stacks = window(warp, SPACE_LOCAL);
  uint32_t element = access->size / access->count;
  EACH_LANE(lane, watch_of(warp)->has_stack_taints ? lanes : 0) {
    uint64_t offset = warp->scratch->addresses[lane] - stacks.start;
    for (uint32_t byte = 0; offset < stacks.size && byte < access->size; byte++) {
      if (!marks_of(warp)[offset + byte]) continue;
      if (!has_some) memset(warp->scratch->taints, 0, sizeof warp->scratch->taints);
      has_some = true;
      warp->scratch->taints[byte / element][lane] |= 1u << byte % element;
    }
  }
  return has_some;
}

void store_stack_taints(Warp *warp, const Access *access, uint32_t lanes) {
  Region stacks = window(warp, SPACE_LOCAL);
  uint32_t element = access->size / access->count, tainted = tainted_lanes(warp, access, lanes);
  if (!watch_of(warp)->has_stack_taints) {
    if (!tainted) return;
    memset(marks_of(warp), 0, stacks.size);
    watch_of(warp)->has_stack_taints = true;
  }
  EACH_LANE(lane, lanes) {
    uint64_t offset = warp->scratch->addresses[lane] - stacks.start;
    for (uint32_t byte = 0; offset < stacks.size && byte < access->size; byte++) {
      uint32_t taint = warp->scratch->taints[byte / element][lane];
      marks_of(warp)[offset + byte] = tainted >> lane & taint >> byte % element & 1;
    }
  }
}

/* These two come before an access that names local memory or a call's parameter. */
EXPORTED const void *kg_watch_stack_load(ACCESS) {
  if (!watch_of(warp)->has_stack_taints) return NO_TAINTS;
  resolve(PASSED, false);
  return load_stack_taints(warp, access, mask, false) ? warp->scratch->taints : NO_TAINTS;
}

EXPORTED void kg_watch_stack_store(ACCESS) {
  if (!watch_of(warp)->has_stack_taints && !tainted_lanes(warp, access, mask)) return;
  resolve(PASSED, true);
  store_stack_taints(warp, access, mask);
}

/* An earlier call's taints would pass for those of a struct's padding, or of `malloc`'s result. */
EXPORTED void kg_watch_new_frame(Warp *warp, uint32_t mask, uint32_t frame, uint32_t size) {
  EACH_LANE(lane, watch_of(warp)->has_stack_taints ? mask : 0) {
    memset(marks_at(warp, lane, frame), 0, size);
  }
}

EXPORTED void kg_watch_copy_local(Warp *warp, uint32_t mask, uint32_t to, uint32_t from,
                                  uint32_t size) {
  EACH_LANE(lane, watch_of(warp)->has_stack_taints ? mask : 0) {
    memcpy(marks_at(warp, lane, to), marks_at(warp, lane, from), size);
  }
}
