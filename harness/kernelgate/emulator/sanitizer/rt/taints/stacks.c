/* Propagates taints through the threads' stacks, and so through calls. Each byte of a stack has a
   taint mark, which is maintained only while some byte of the warp's stacks may be tainted. */
#include <string.h>

#include "origins.h"
#include "stacks.h"
#include "state.h"
#include "taints.h"

/* A load of a byte with this mark is an origin. Any other taint has been stored there. */
enum { MARK_NEVER_WRITTEN = 2 * MARK_COMPUTED };

static uint8_t *marks_of(const Warp *warp) {
  return warp->block_sanitizer->stack_taints + warp->index * window(warp, SPACE_LOCAL).size;
}

static uint8_t *marks_at(const Warp *warp, uint32_t lane, uint32_t offset) {
  return marks_of(warp) + (size_t)lane * warp->worker->run->grid->program->local + offset;
}

static void begin_marks(Warp *warp) {
  if (!state_of(warp)->has_stack_taints) memset(marks_of(warp), 0, window(warp, SPACE_LOCAL).size);
  state_of(warp)->has_stack_taints = true;
}

/* Stops maintaining the marks if none is left, as when the threads have filled their arrays. */
static void end_marks_if_clear(Warp *warp) {
  enum { LARGEST_SCAN = 1024 * WARP };
  uint64_t size = window(warp, SPACE_LOCAL).size;
  if (size <= LARGEST_SCAN && are_all(false, marks_of(warp), 0, 8 * size))
    state_of(warp)->has_stack_taints = false;
}

/* Returns the union of the marks of an access, which is aligned to its size. */
INLINE uint64_t any_marks(const uint8_t *marks, uint64_t offset, uint32_t size) {
  const uint64_t *words = (const uint64_t *)marks + offset / 8;
  if (size < 8) return *words >> offset % 8 * 8 << (64 - 8 * size);
  return words[0] | words[size / 32] | words[size / 16] | words[size / 8 - 1];
}

INLINE void clear_marks(uint8_t *marks, uint64_t offset, uint32_t size) {
  uint64_t *words = (uint64_t *)marks + offset / 8;
  if (size < 8) {
    *words &= ~(UINT64_MAX >> (64 - 8 * size) << offset % 8 * 8);
  } else {
    words[0] = words[size / 32] = words[size / 16] = words[size / 8 - 1] = 0;
  }
}

bool load_stack_taints(Warp *warp, const Access *access, uint32_t lanes, bool has_some) {
  if (!state_of(warp)->has_stack_taints) return has_some;
  Region stacks = window(warp, SPACE_LOCAL);
  Taints *taints = &warp->scratch->taints;
  const uint8_t *marks = marks_of(warp);
  uint32_t size = access->size, element = size / access->count, never_written = 0;
  EACH_LANE(lane, lanes) {
    uint64_t offset = warp->scratch->addresses[lane] - stacks.start;
    if (offset >= stacks.size || !any_marks(marks, offset, size)) continue;
    if (!has_some) *taints = NO_TAINTS;
    has_some = true;
    for (uint32_t byte = 0; byte < size; byte++) {
      uint8_t mark = marks[offset + byte];
      if (mark) taints->bytes[byte / element][lane] |= 1u << byte % element;
      if (mark & MARK_COMPUTED) taints->computed[byte / element] |= 1u << lane;
      if (mark & MARK_NEVER_WRITTEN) never_written |= 1u << lane;
    }
  }
  if (never_written) {
    note_undefined_result(warp, never_written, access->number, EXIT_UNWRITTEN,
                          "reads bytes of a local variable that nothing has written");
  }
  return has_some;
}

void store_stack_taints(Warp *warp, const Access *access, uint32_t lanes) {
  Region stacks = window(warp, SPACE_LOCAL);
  uint32_t size = access->size, tainted = tainted_lanes(warp, access, lanes);
  const Taints *taints = &warp->scratch->taints;
  if (!tainted && !state_of(warp)->has_stack_taints) return;
  begin_marks(warp);
  uint8_t *marks = marks_of(warp);
  uint32_t element = size / access->count;
  EACH_LANE(lane, lanes) {
    uint64_t offset = warp->scratch->addresses[lane] - stacks.start;
    if (offset >= stacks.size) continue;
    clear_marks(marks, offset, size);
    for (uint32_t byte = 0; tainted >> lane & 1 && byte < size; byte++) {
      uint32_t at = byte / element;
      uint8_t mark = MARK_UNINITIALISED | (taints->computed[at] >> lane & 1 ? MARK_COMPUTED : 0);
      if (taints->bytes[at][lane] >> byte % element & 1) marks[offset + byte] = mark;
    }
  }
  if (!tainted) end_marks_if_clear(warp);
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

/* Runs when a routine starts, for each of its variables in local memory. */
EXPORTED void kg_begin_local_variable(Warp *warp, uint32_t mask, uint32_t start, uint32_t size) {
  begin_marks(warp);
  EACH_LANE(lane, mask) {
    memset(marks_at(warp, lane, start), MARK_UNINITIALISED | MARK_NEVER_WRITTEN, size);
  }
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
