/* Race detection for tensor memory. Each column of each band keeps its last write and the reads
   since then. An earlier access must be complete before a later one is issued.

   The ISA pipelines only some pairs of one thread's operations on the tensor core. But CUTLASS
   copies new scales over those that its last product reads, and its attention multiplies into the
   columns that the last product reads as A. So those operations count as in order, except that only
   another product's sums may follow a product's sums.

   CUTLASS's attention also hands each row's maximum to another warp, by a narrow store and a load
   that neither warp waits for. Such a message needs only barriers around its issue. */
#include "tensor_races.h"

#include <string.h>

#include "findings.h"
#include "tensor_order.h"

enum { WIDEST_MESSAGE = 4 };

/* For each kind of operation: its instruction, and its queue if it has to be waited for. */
static const struct {
  const char *name;
  int queue;
} KINDS[] = {
    [TENSOR_ALLOC] = {"alloc", -1},
    [TENSOR_DEALLOC] = {"dealloc", -1},
    [TENSOR_LOAD] = {"ld", QUEUE_LOADS},
    [TENSOR_MESSAGE_LOAD] = {"ld", -1},
    [TENSOR_STORE] = {"st", QUEUE_STORES},
    [TENSOR_NARROW_STORE] = {"st", QUEUE_STORES},
    [TENSOR_AGREED_STORE] = {"st", QUEUE_STORES},
    [TENSOR_COPY] = {"cp", QUEUE_TENSOR_CORE},
    [TENSOR_FACTORS] = {"mma", QUEUE_TENSOR_CORE},
    [TENSOR_SUMS] = {"mma", QUEUE_TENSOR_CORE},
};

INLINE int queue_of(TensorAccess access) { return KINDS[access.kind].queue; }
INLINE bool is_a_load(TensorAccess access) {
  return access.kind == TENSOR_LOAD || access.kind == TENSOR_MESSAGE_LOAD;
}

TensorOperation begin_operation(const Issuer *by, Block *block, TensorKind kind) {
  Warp *warp = by->warp;
  Queue *queues = tensor_state_of(warp, warp->block)->warps[warp->index].queues;
  TensorAccess access = {
      .time = issue_to(warp, KINDS[kind].queue < 0 ? NULL : &queues[KINDS[kind].queue]),
      .instruction = by->number,
      .thread = warp->index * WARP + by->lane,
      .kind = kind,
      .is_by_peer = block != warp->block,
  };
  return (TensorOperation){by, block, tensor_state_of(warp, block), access};
}

TensorKind kind_of_move(const Issuer *by, const TensorMove *move, bool changes) {
  const TensorState *state = tensor_state_of(by->warp, by->warp->block);
  TensorAccess last = state->writers[move->lane / BAND][move->area.first];
  bool follows_other_warp = queue_of(last) == QUEUE_STORES && last.thread / WARP != by->warp->index;
  bool is_narrow = move->area.count <= WIDEST_MESSAGE;
  if (!move->stores) {
    bool is_a_message = follows_other_warp && is_narrow && last.kind != TENSOR_STORE;
    return is_a_message ? TENSOR_MESSAGE_LOAD : TENSOR_LOAD;
  }
  /* Triton has two warpgroups store a value alike, where a tile is too small to share out. */
  if (follows_other_warp && !changes) return TENSOR_AGREED_STORE;
  return is_narrow ? TENSOR_NARROW_STORE : TENSOR_STORE;
}

static Warp *issuer_of(const TensorOperation *operation, TensorAccess access) {
  Block *block = block_in_pair(operation->by, access.is_by_peer != operation->access.is_by_peer);
  return &block->warps[access.thread / WARP];
}

INLINE TensorWarp *record_of(const Warp *warp) {
  return &warp->block_sanitizer->tensor->warps[warp->index];
}

static bool can_be_pipelined(TensorAccess earlier, TensorAccess own) {
  if (earlier.kind == TENSOR_SUMS) return own.kind == TENSOR_SUMS;
  return queue_of(earlier) == QUEUE_TENSOR_CORE && queue_of(own) == QUEUE_TENSOR_CORE;
}

/* Returns whether another warp's operation on the tensor core is pipelined before the warp's next
   one, which takes a fence on each side of a barrier. */
static bool is_pipelined(const Warp *warp, const Warp *issuer, uint32_t time) {
  uint32_t fenced_at = record_of(warp)->fenced_at;
  return fenced_at > (issuer->block == warp->block ? time : 0) &&
         has_completed(warp, &record_of(issuer)->queues[QUEUE_FENCED], time);
}

static bool is_ordered(const TensorOperation *operation, TensorAccess earlier) {
  const Warp *warp = operation->by->warp, *issuer = issuer_of(operation, earlier);
  TensorAccess own = operation->access;
  int queue = queue_of(earlier);
  /* The blocks of a pair allocate together, so the check of the issuer's own block covers both. */
  if (earlier.kind == TENSOR_ALLOC && own.is_by_peer) return true;
  if (own.kind == TENSOR_AGREED_STORE && queue != QUEUE_TENSOR_CORE) return true;
  if (earlier.kind == TENSOR_AGREED_STORE && is_a_load(own) && issuer != warp) return true;
  if (queue < 0) return was_issued_before(warp, issuer, earlier.time);
  bool forms_a_pair = can_be_pipelined(earlier, own);
  Queue *operations = &record_of(issuer)->queues[queue];
  if ((forms_a_pair && issuer == warp) || has_completed(warp, operations, earlier.time))
    return true;
  if (forms_a_pair && is_pipelined(warp, issuer, earlier.time)) {
    add_successor(operations, earlier.time, &record_of(warp)->queues[queue]);
    return true;
  }
  bool is_a_message = own.kind == TENSOR_MESSAGE_LOAD && earlier.kind == TENSOR_NARROW_STORE &&
                      was_issued_before(warp, issuer, earlier.time);
  if (is_a_message) note_completion(warp, operations, earlier.time);
  return is_a_message;
}

/* Returns what must stand between two accesses that race. */
static const char *remedy_for(TensorAccess own, TensorAccess earlier, bool is_issue_ordered) {
  int queue = queue_of(earlier);
  if (can_be_pipelined(earlier, own))
    return "wait for the mbarrier of a tcgen05.commit, or barrier with a tcgen05.fence on each "
           "side,";
  if (queue == QUEUE_TENSOR_CORE) return "wait for the mbarrier of a tcgen05.commit";
  if (!is_issue_ordered) return "barrier or wait for an mbarrier";
  return queue == QUEUE_LOADS ? "tcgen05.wait::ld" : "tcgen05.wait::st";
}

static Fault race_of(const TensorOperation *operation, TensorAccess earlier, uint32_t column,
                     bool writes) {
  const Issuer *by = operation->by;
  const Warp *issuer = issuer_of(operation, earlier);
  TensorAccess own = operation->access;
  bool is_issue_ordered = was_issued_before(by->warp, issuer, earlier.time);
  bool has_barrier =
      is_issue_ordered && issuer != by->warp && queue_of(earlier) != QUEUE_TENSOR_CORE;
  const char *verb = writes ? "writes" : "reads";
  Fault fault = fault_of(by->warp, 1u << by->lane, by->number, EXIT_RACE, "");
  fault.other =
      actor_of(by->warp->worker->run, issuer->block->number, earlier.thread, earlier.instruction);
  snprintf(
      fault.description, sizeof fault.description,
      "%s %stensor memory while the tcgen05.%s of {other} may still be under way in column %u: "
      "no %s %s",
      own.kind == TENSOR_DEALLOC ? "frees" : verb, own.is_by_peer ? "its peer block's " : "",
      KINDS[earlier.kind].name, column, remedy_for(own, earlier, is_issue_ordered),
      has_barrier ? "comes before the barrier between them" : "stands between them");
  return fault;
}

/* Reports a race, once for the earlier operation. A load that is only not waited for does no harm
   if its values are dropped, so that race is reported when the loading warp needs them. */
static void report(const TensorOperation *operation, TensorAccess earlier, uint32_t column,
                   bool writes) {
  const Warp *warp = operation->by->warp, *issuer = issuer_of(operation, earlier);
  TensorWarp *other = record_of(issuer);
  Fault fault = race_of(operation, earlier, column, writes);
  if (earlier.kind == TENSOR_LOAD && other->queues[QUEUE_LOADS].completed < earlier.time &&
      was_issued_before(warp, issuer, earlier.time)) {
    other->deferred = fault;
    other->has_deferred = true;
  } else {
    add_finding(warp->worker->run, &fault);
  }
  if (queue_of(earlier) >= 0) forget_operations(&other->queues[queue_of(earlier)], earlier.time);
}

/* Checks the accesses in some columns of a band. Neighbouring columns and bands mostly hold the
   same access, so `checked` has the last one that was checked. */
static void check_accesses(const TensorOperation *operation, const TensorAccess *accesses,
                           TensorArea area, bool writes, uint64_t *checked) {
  uint64_t last = *checked, own = operation->access.bits, differences = 0;
  const TensorAccess *start = accesses + area.first, *end = start + area.count;
  for (const TensorAccess *each = start; each < end; each++) differences |= each->bits ^ last;
  for (const TensorAccess *each = start; differences && each < end; each++) {
    if (!each->bits || each->bits == last || each->bits == own) continue;
    last = each->bits;
    if (!is_ordered(operation, *each)) report(operation, *each, each - accesses, writes);
  }
  *checked = last;
}

INLINE void fill_accesses(TensorAccess *accesses, TensorArea area, uint64_t bits) {
  TensorAccess *start = accesses + area.first;
  for (TensorAccess *each = start; each < start + area.count; each++) each->bits = bits;
}

void check_tensor_read(const TensorOperation *operation, TensorArea area) {
  TensorState *state = operation->state;
  uint32_t reader = is_a_load(operation->access) ? 1 + operation->by->warp->index / 4 % 2 : 0;
  uint64_t checked = 0;
  EACH_LANE(band, area.count ? area.bands : 0) {
    check_accesses(operation, state->writers[band], area, false, &checked);
    fill_accesses(state->readers[reader][band], area, operation->access.bits);
    state->read_tiles[band] |= tiles_over(area.first, area.count);
  }
}

INLINE bool has_readers(const TensorState *state, uint32_t band, TensorArea area) {
  return state->read_tiles[band] & tiles_over(area.first, area.count);
}

void reset_accesses(const TensorOperation *operation, TensorArea area) {
  TensorState *state = operation->state;
  EACH_LANE(band, area.bands) {
    fill_accesses(state->writers[band], area, operation->access.bits);
    if (!has_readers(state, band, area)) continue;
    for (int reader = 0; reader < READERS; reader++)
      fill_accesses(state->readers[reader][band], area, 0);
    state->read_tiles[band] &= ~tiles_within(area.first, area.count);
  }
}

void check_tensor_write(const TensorOperation *operation, TensorArea area) {
  TensorState *state = operation->state;
  uint64_t checked = 0;
  EACH_LANE(band, area.bands) {
    for (int reader = 0; has_readers(state, band, area) && reader < READERS; reader++)
      check_accesses(operation, state->readers[reader][band], area, true, &checked);
  }
  EACH_LANE(band, area.bands) check_accesses(operation, state->writers[band], area, true, &checked);
  reset_accesses(operation, area);
}
