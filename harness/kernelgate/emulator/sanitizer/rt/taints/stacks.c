/* Propagates taints through the threads' stacks, and so through calls. Each byte of a stack has a
   taint mark, which is maintained only once its warp has stored a tainted value. */
#include <string.h>

#include "stacks.h"
#include "state.h"
#include "taints.h"

static uint8_t *marks_of(const Warp *warp) {
  return warp->block->sanitizer->stack_taints + warp->index * window(warp, SPACE_LOCAL).size;
}

static uint8_t *marks_at(const Warp *warp, uint32_t lane, uint32_t offset) {
  return marks_of(warp) + (size_t)lane * warp->worker->run->grid->program->local + offset;
}

static void begin_marks(Warp *warp) {
  if (!state_of(warp)->has_stack_taints) memset(marks_of(warp), 0, window(warp, SPACE_LOCAL).size);
  state_of(warp)->has_stack_taints = true;
}

bool load_stack_taints(Warp *warp, const Access *access, uint32_t lanes, bool has_some) {
  Region stacks = window(warp, SPACE_LOCAL);
  Taints *taints = &warp->scratch->taints;
  uint32_t element = access->size / access->count;
  EACH_LANE(lane, state_of(warp)->has_stack_taints ? lanes : 0) {
    uint64_t offset = warp->scratch->addresses[lane] - stacks.start;
    for (uint32_t byte = 0; offset < stacks.size && byte < access->size; byte++) {
      uint8_t mark = marks_of(warp)[offset + byte];
      if (!mark) continue;
      if (!has_some) *taints = NO_TAINTS;
      has_some = true;
      taints->bytes[byte / element][lane] |= 1u << byte % element;
      if (mark & MARK_COMPUTED) taints->computed[byte / element] |= 1u << lane;
    }
  }
  return has_some;
}

void store_stack_taints(Warp *warp, const Access *access, uint32_t lanes) {
  Region stacks = window(warp, SPACE_LOCAL);
  uint32_t element = access->size / access->count, tainted = tainted_lanes(warp, access, lanes);
  const Taints *taints = &warp->scratch->taints;
  if (!tainted && !state_of(warp)->has_stack_taints) return;
  begin_marks(warp);
  EACH_LANE(lane, lanes) {
    uint64_t offset = warp->scratch->addresses[lane] - stacks.start;
    for (uint32_t byte = 0; offset < stacks.size && byte < access->size; byte++) {
      uint32_t at = byte / element;
      bool is_tainted = tainted >> lane & taints->bytes[at][lane] >> byte % element & 1;
      uint8_t mark = MARK_UNINITIALISED | (taints->computed[at] >> lane & 1 ? MARK_COMPUTED : 0);
      marks_of(warp)[offset + byte] = is_tainted ? mark : 0;
    }
  }
}

/* `kg_sanitize_stack_load` and `kg_sanitize_stack_store` run before an access that names local
   memory or a call's parameter. */
EXPORTED const Taints *kg_sanitize_stack_load(ACCESS) {
  if (!state_of(warp)->has_stack_taints) return &NO_TAINTS;
  resolve(PASSED, false);
  return load_stack_taints(warp, access, mask, false) ? &warp->scratch->taints : &NO_TAINTS;
}

EXPORTED void kg_sanitize_stack_store(ACCESS) {
  if (!state_of(warp)->has_stack_taints && !tainted_lanes(warp, access, mask)) return;
  resolve(PASSED, true);
  store_stack_taints(warp, access, mask);
}

/* Taints a local array at the join of a tainted branch, if one of the branch's paths writes it. */
EXPORTED void kg_taint_frame(Warp *warp, uint32_t lanes, uint32_t start, uint32_t size) {
  begin_marks(warp);
  EACH_LANE(lane, lanes)
  memset(marks_at(warp, lane, start), MARK_UNINITIALISED | MARK_COMPUTED, size);
}

/* Clears the marks of a new frame. An earlier call's taints would otherwise appear in a struct's
   padding, or in `malloc`'s result. */
EXPORTED void kg_sanitize_new_frame(Warp *warp, uint32_t mask, uint32_t frame, uint32_t size) {
  EACH_LANE(lane, state_of(warp)->has_stack_taints ? mask : 0) {
    memset(marks_at(warp, lane, frame), 0, size);
  }
}

EXPORTED void kg_sanitize_copy_local(Warp *warp, uint32_t mask, uint32_t to, uint32_t from,
                                     uint32_t size) {
  EACH_LANE(lane, state_of(warp)->has_stack_taints ? mask : 0) {
    memcpy(marks_at(warp, lane, to), marks_at(warp, lane, from), size);
  }
}
