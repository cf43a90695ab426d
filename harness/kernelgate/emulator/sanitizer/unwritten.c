/* Bytes that nothing has written. A load of them is no fault. It taints its result, generated code
   carries that taint along, and `kg_undefined` is called where it reaches something that matters.
 */
#include <string.h>

#include "sanitizer.h"

enum { WIDEST_SWEEP = 256 };

const uint8_t NO_TAINTS[MOST_ELEMENTS][WARP];

INLINE uint32_t low_bits(uint32_t count) { return ~0u >> (32 - count); }

/* An access is aligned, so its bits lie in one byte or fill whole ones. */
INLINE uint32_t bits_at(const uint8_t *bits, uint64_t offset, uint32_t size) {
  uint32_t found = bits[offset / 8];
  if (size <= 8) return found >> offset % 8 & low_bits(size);
  memcpy(&found, bits + offset / 8, sizeof found);
  return found & low_bits(size);
}

void set_bits(const Visit *visit, uint8_t *bits, bool atomically) {
  uint32_t size = visit->access->size;
  if (visit->is_dense && visit->low % 8 == 0) return set_run(bits, visit->low, size);
  const Visit copy = *visit;
  EACH_LANE(lane, copy.first_lanes) {
    uint64_t offset = offset_of(&copy, lane);
    uint8_t *byte = bits + offset / 8, own = low_bits(size) << offset % 8;
    if (size >= 8) {
      byte[0] = byte[size / 32] = byte[size / 16] = byte[size / 8 - 1] = 0xFF;
    } else if (!atomically) {
      *byte |= own;
    } else if (own & ~*byte) {
      __atomic_fetch_or(byte, own, __ATOMIC_RELAXED);
    }
  }
}

uint32_t unwritten_lanes(const Visit *visit) {
  const uint8_t *bits = visit->shadow->written;
  uint32_t size = visit->access->size, lanes = 0;
  if (visit->high - visit->low <= 8 * WIDEST_SWEEP) {
    uint64_t at = visit->low / 8, end = (visit->high + 7) / 8, all = UINT64_MAX, word;
    for (; at + 8 <= end; at += 8) memcpy(&word, bits + at, 8), all &= word;
    for (; at < end; at++) all &= bits[at] | ~UINT64_C(0xFF);
    if (!~all) return 0;
  }
  EACH_LANE(lane, visit->mask) {
    lanes |= (uint32_t)(bits_at(bits, offset_of(visit, lane), size) != low_bits(size)) << lane;
  }
  return lanes;
}

/* Then its taint was stored there, and the origin is that of the value. */
static bool was_stored_to(const Shadow *shared, uint64_t offset) {
  return shared->writers[offset >> shared->grain] >> EVENT_SHIFT >= owner_of(shared)->first_event;
}

void taint_lanes(const Visit *visit, uint32_t lanes, bool wholly) {
  const Access *access = visit->access;
  uint32_t element = access->size / access->count;
  EACH_LANE(lane, lanes) {
    uint64_t offset = offset_of(visit, lane);
    uint32_t bad = wholly ? ~0u : ~bits_at(visit->shadow->written, offset, access->size);
    for (uint32_t at = 0; at < access->count; at++) {
      visit->warp->scratch->taints[at][lane] |= bad >> at * element & low_bits(element);
    }
  }
}

void note_origin(const Visit *visit, uint32_t lanes, const Actor *writer) {
  const Access *access = visit->access;
  const Warp *warp = visit->warp;
  WorkerWatch *watch = warp->worker->watch;
  Origin *origin = &watch->origins[access->origin];
  const Shadow *shadow = visit->shadow;
  uint32_t fresh = 0;
  bool may_be_padding = shadow->is_shared;
  EACH_LANE(lane, lanes) {
    uint64_t offset = offset_of(visit, lane);
    if (shadow->is_shared) {
      uint32_t written = __builtin_ctz(~bits_at(shadow->written, offset, access->size));
      if (was_stored_to(shadow, offset + written)) continue;
      may_be_padding &= written > 0;
    }
    fresh |= 1u << lane;
    origin->offsets[lane] = offset;
  }
  if (!fresh) return;
  origin->stamp = ++watch->stamp;
  origin->block = warp->block->number;
  origin->warp = warp->index;
  origin->lanes = fresh;
  origin->access = access;
  origin->shadow = shadow;
  origin->may_be_padding = may_be_padding;
  origin->is_race = writer;
  if (writer) origin->writer = *writer;
}

uint32_t tainted_lanes(const Warp *warp, const Access *access, uint32_t mask) {
  const Scratch *scratch = warp->scratch;
  uint64_t words[WARP / 8], any = 0;
  uint32_t lanes = 0;
  for (uint32_t at = 0; access->sources && at < access->count; at++) {
    memcpy(words, scratch->taints[at], sizeof words);
    any |= words[0] | words[1] | words[2] | words[3];
  }
  for (uint32_t at = 0; any && at < access->count; at++) {
    EACH_LANE(lane, mask) lanes |= (uint32_t)(scratch->taints[at][lane] != 0) << lane;
  }
  return lanes;
}

/* The latest of this block's among `sources`. A value that came through shared or local memory has
 * none. */
static const Origin *origin_among(const Warp *warp, uint64_t sources) {
  const Origin *origins = warp->worker->watch->origins, *best = NULL;
  uint64_t best_rank = 0;
  for (int at = 0; at < ORIGINS; at++) {
    uint64_t is_own = origins[at].block == warp->block->number;
    uint64_t rank = is_own << 63 | (sources >> at & 1) << 62 | origins[at].stamp;
    if (origins[at].stamp && rank > best_rank) best = origins + at, best_rank = rank;
  }
  return best;
}

/* A struct is stored with its padding, which never comes first and is only moved. Padding that was
   loaded by itself is told from a stray value by being in every lane. */
static uint32_t less_padding(const Visit *visit, uint32_t lanes) {
  uint64_t sources = visit->access->sources;
  const Origin *origin = origin_among(visit->warp, sources);
  if (!origin || !origin->shadow->is_shared) return lanes;
  uint32_t leading = 0;
  EACH_LANE(lane, lanes) leading |= (visit->warp->scratch->taints[0][lane] & 1u) << lane;
  if (origin->may_be_padding) return sources >> COMPUTED ? leading : 0;
  return leading || lanes != visit->mask ? lanes : 0;
}

/* Shared memory keeps a value's taint. What reaches global memory is a result. */
void store_taints(const Visit *visit) {
  const Access *access = visit->access;
  Shadow *shadow = visit->shadow;
  uint32_t lanes = tainted_lanes(visit->warp, access, visit->mask);
  uint32_t element = access->size / access->count;
  if (shadow->written) set_bits(visit, shadow->written, !shadow->is_shared);
  if (lanes && !shadow->is_shared && (lanes = less_padding(visit, lanes)))
    kg_undefined(visit->warp, lanes, access->number, USE_RESULT, access->sources);
  EACH_LANE(lane, shadow->is_shared ? lanes : 0) {
    for (uint32_t byte = 0; byte < access->size; byte++) {
      uint64_t offset = offset_of(visit, lane) + byte;
      uint32_t bad = visit->warp->scratch->taints[byte / element][lane] >> byte % element % 8 & 1;
      shadow->written[offset / 8] &= ~(bad << offset % 8);
    }
  }
}

EXPORTED void kg_undefined(Warp *warp, uint32_t lanes, uint32_t number, uint32_t use,
                           uint64_t sources) {
  static const char *const USES[] = {"a result", "an address", "a branch"};
  Run *run = warp->worker->run;
  const Origin *origin = origin_among(warp, sources);
  Ending kind = origin && origin->is_race ? ENDING_RACE : ENDING_UNWRITTEN;
  if (!origin || !is_news(run, kind, origin->access->number)) return;
  uint32_t own = origin->warp == warp->index ? origin->lanes & lanes : 0;
  uint32_t lane = __builtin_ctz(own ? own : origin->lanes);
  Fault fault = fault_of(warp, lanes, number, kind,
                         "reads {access}, which {other} writes with no order between them");
  fault.actor = actor_of(run, origin->block, origin->warp * WARP + lane, origin->access->number);
  if (origin->is_race) {
    fault.other = origin->writer;
  } else {
    snprintf(fault.deed, sizeof fault.deed,
             "reads {access}, which nothing has written, and the value reaches %s{there}",
             USES[use]);
  }
  locate_fault(&fault, run, origin->access, origin->shadow, origin->offsets[lane]);
  add_finding(run, &fault);
}
