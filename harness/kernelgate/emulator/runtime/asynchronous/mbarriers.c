/* The mbarrier instructions. Operand 0 is the mbarrier's address, and any result replaces it. */
#include <string.h>

#include "asynchrony.h"
#include "observer.h"

typedef struct {
  int64_t bytes : 22;
  uint64_t pending : 20, expected : 20, parity : 1;
} Mbarrier;

enum { MAX_ARRIVALS = (1 << 20) - 1, FAILURES_BEFORE_DIVERGING = 64 };

INLINE Place barrier_of(const Issuer *by) {
  return place_of(by, operand(by, 0), sizeof(Mbarrier), sizeof(Mbarrier));
}

INLINE Mbarrier *state_at(Place place) { return (Mbarrier *)memory_at(place); }

static void settle(const Issuer *by, Place place) {
  Mbarrier *barrier = state_at(place);
  by->warp->worker->signals++;
  if (barrier->pending || barrier->bytes) return;
  barrier->pending = barrier->expected;
  barrier->parity ^= 1;
  if (is_sanitized(by->warp)) on_phase_complete(by, place);
  if (place.block->tensor_use.is_observed) on_tensor_phase_complete(place);
}

void complete_bytes(const Issuer *by, Place barrier, int32_t bytes) {
  if (is_sanitized(by->warp)) on_mbarrier_signal(by, barrier);
  state_at(barrier)->bytes -= bytes;
  settle(by, barrier);
}

static void count_arrivals(const Issuer *by, Place place, uint32_t count) {
  Mbarrier *barrier = state_at(place);
  if (count > barrier->pending) {
    FAIL(by, EXIT_TRAP, "arrives %u times at an mbarrier that awaits %u more arrivals and %d bytes",
         count, (uint32_t)barrier->pending, (int32_t)barrier->bytes);
  }
  barrier->pending -= count;
  settle(by, place);
}

static void observe_arrival(const Issuer *by, Place place, uint32_t count) {
  if (count) on_mbarrier_arrival(by, place);
  on_mbarrier_signal(by, place);
}

void arrive(const Issuer *by, Place place, uint32_t count) {
  if (is_sanitized(by->warp)) observe_arrival(by, place, count);
  count_arrivals(by, place, count);
}

/* Arrives for one lane of an instruction. The observer follows whole warps, so it hears only once
   of consecutive lanes that arrive in one phase. `previous` has that phase, or is zero. */
static void arrive_with_warp(const Issuer *by, Place place, uint32_t count, uintptr_t *previous) {
  uintptr_t phase = (uintptr_t)memory_at(place) | state_at(place)->parity;
  if (phase != *previous && is_sanitized(by->warp)) observe_arrival(by, place, count);
  *previous = phase;
  count_arrivals(by, place, count);
}

bool awaits_only_bytes(const char *memory) { return !((const Mbarrier *)memory)->pending; }

void describe_mbarrier(const char *memory, char *out, size_t room) {
  const Mbarrier *barrier = (const Mbarrier *)memory;
  uint32_t pending = barrier->pending;
  int32_t bytes = barrier->bytes;
  if (pending) {
    snprintf(out, room, "lacks %u of its %u arrivals", pending, (uint32_t)barrier->expected);
    return;
  }
  snprintf(out, room, "was told to expect %d bytes %s than have come", bytes < 0 ? -bytes : bytes,
           bytes < 0 ? "fewer" : "more");
}

EXPORTED void kg_mbarrier_init(Warp *warp, uint32_t mask, uint32_t number) {
  EACH_ISSUER(by) {
    uint32_t count = operand(by, 1) & MAX_ARRIVALS;
    Place place = barrier_of(by);
    *state_at(place) = (Mbarrier){.pending = count, .expected = count};
    if (is_sanitized(warp)) on_mbarrier_init(by, place);
  }
}

/* Runs `mbarrier.inval`, which only the sanitizer needs to know of. */
EXPORTED void kg_mbarrier_inval(Warp *warp, uint32_t mask, uint32_t number) {
  EACH_ISSUER(by) on_mbarrier_inval(by, barrier_of(by));
}

/* Arrives at an mbarrier. Operand 1 counts arrivals, and operand 2 more bytes to expect. */
EXPORTED void kg_mbarrier_arrive(Warp *warp, uint32_t mask, uint32_t number, uint32_t drops) {
  uintptr_t previous = 0;
  EACH_ISSUER(by) {
    Place place = barrier_of(by);
    Mbarrier *barrier = state_at(place);
    uint32_t count = operand(by, 1);
    memcpy(&warp->scratch->operands[0][by->lane], barrier, sizeof *barrier);
    barrier->bytes += (int32_t)operand(by, 2);
    if (drops) barrier->expected -= count;
    arrive_with_warp(by, place, count, &previous);
  }
}

/* Runs `cp.async.mbarrier.arrive` at once, since the thread's earlier copies are done. */
EXPORTED void kg_mbarrier_after_copies(Warp *warp, uint32_t mask, uint32_t number,
                                       uint32_t arrivals) {
  uintptr_t previous = 0;
  EACH_ISSUER(by) {
    Place place = barrier_of(by);
    if (by->lane == (uint32_t)__builtin_ctz(mask) && is_sanitized(warp))
      on_commit_to_mbarrier(by, place, PENDING_COPY);
    arrive_with_warp(by, place, arrivals, &previous);
  }
}

/* Returns the lanes whose phase has completed. Operand 1 is a parity with `by_parity`, and
   otherwise the mbarrier's state at an arrival. */
EXPORTED uint32_t kg_mbarrier_test(Warp *warp, uint32_t mask, uint32_t number, uint32_t by_parity) {
  Worker *worker = warp->worker;
  const Scratch *scratch = warp->scratch;
  uint32_t passed = 0;
  for (uint32_t left = mask, alike; left; left &= ~alike) {
    Issuer by = {warp, __builtin_ctz(left), number};
    alike = 0;
    for (uint32_t lane = 0; lane < WARP; lane++) {
      alike |= (uint32_t)((scratch->operands[0][lane] == operand(&by, 0)) &
                          (scratch->operands[1][lane] == operand(&by, 1)))
               << lane;
    }
    Place place = barrier_of(&by);
    uint32_t parity = by_parity ? operand(&by, 1) & 1
                                : ((const Mbarrier *)&scratch->operands[1][by.lane])->parity;
    if (state_at(place)->parity == parity) {
      worker->current->awaited = memory_at(place);
    } else {
      passed |= alike & left;
      if (is_sanitized(warp)) on_phase_seen(&by, place);
      if (place.block->tensor_use.is_observed) on_tensor_phase_seen(&by, place);
    }
  }
  WarpSplit *self = worker->current;
  if (passed == mask) {
    self->awaited = NULL;
    self->lone_polls = 0;
    /* On a GPU, no warp gets a pipeline's whole stage ahead of those that left a barrier with it.
       Kernels with a race rely on that, and their values should be the GPU's. */
    if (self->has_left_barrier) {
      self->has_left_barrier = false;
      suspend(worker);
    }
    return passed;
  }
  /* The split diverges, to let its other lanes run, only when nothing else can make progress, since
     a diverged warp is slow. */
  if (self->signals != worker->signals) self->lone_polls = 0;
  self->lone_polls += self->lone_polls < FAILURES_BEFORE_DIVERGING;
  self->signals = worker->signals;
  self->loop = number;
  self->looping = mask & ~passed;
  if (self->lone_polls >= FAILURES_BEFORE_DIVERGING && diverge(warp, mask)) return 0;
  suspend(worker);
  return passed;
}

/* Counts the bytes of an `st.async` or a `red.async` as complete at its mbarrier. */
EXPORTED void kg_mbarrier_complete(Warp *warp, uint32_t mask, uint32_t number, uint32_t bytes) {
  EACH_ISSUER(by) {
    Place place = barrier_of(by);
    if (is_sanitized(warp)) on_async_store(by, place);
    complete_bytes(by, place, bytes);
  }
}
