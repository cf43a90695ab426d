/* NCCL: collectives, sends and receives. Each operation is a set of messages between ranks. */
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "dependents.h"
#include "elements.h"
#include "errors.h"
#include "nvidia.h"
#include "ranks.h"
#include "rights.h"
#include "storages.h"
#include "support.h"
#include "values.h"

/* An Operation's `to` or `from` is a rank, or one of these values. */
enum { EVERY = -1, NOBODY = -2 };

/* The traits of an Operation. SCATTERS gives each peer its own part of the input, and GATHERS gives
 * each peer its own part of the output. */
enum { SCATTERS = 1, GATHERS = 2, REDUCES = 4, IS_ROOTED = 8, IS_POINT_TO_POINT = 16 };

typedef struct {
  Communicator *own;
  const char *input;
  char *output;
  /* The number of elements in one message. */
  size_t count;
  int type, reduction, traits, to, from;
  void *stream;
  /* A number that the operations of one group share. */
  long group;
} Operation;

static __thread Operation *grouped;
static __thread size_t grouped_count, group_depth;

static Element type_of(const Operation *op) {
  static const Element ELEMENTS[] = {
      [ncclInt8] = INT8,
      [ncclUint8] = UINT8,
      [ncclInt32] = INT32,
      [ncclUint32] = UINT32,
      [ncclInt64] = INT64,
      [ncclUint64] = UINT64,
      [ncclFloat16] = FLOAT16,
      [ncclFloat32] = FLOAT32,
      [ncclFloat64] = FLOAT64,
      [ncclBfloat16] = BFLOAT16,
      [ncclFloat8e4m3] = FLOAT8_E4M3,
      [ncclFloat8e5m2] = FLOAT8_E5M2,
  };
  return (size_t)op->type < sizeof ELEMENTS / sizeof *ELEMENTS ? ELEMENTS[op->type] : NO_ELEMENT;
}

/* Ranks may describe the same bytes with different types, unless the operation is a reduction. */
static Signature signature_of(const Operation *op) {
  size_t size = op->count * size_of_element(type_of(op));
  int type = op->traits & REDUCES ? op->type : 0;
  return (Signature){
      .size = size, .operation = op->traits, .type = type, .reduction = op->reduction};
}

static Channel channel_of(const Operation *op) {
  return op->traits & IS_POINT_TO_POINT ? POINT_TO_POINT : COLLECTIVE;
}

static size_t size_of_side(const Operation *op, int peer, int trait) {
  return peer == NOBODY ? 0 : signature_of(op).size * (op->traits & trait ? op->own->size : 1);
}

static void run_sends(const Work *work) {
  const Operation *op = work->owned;
  Signature signature = signature_of(op);
  note_touch(region_at(op->input, size_of_side(op, op->to, SCATTERS)), TOUCH_READS, "NCCL");
  if (op->traits & IS_POINT_TO_POINT && op->to != NOBODY)
    note_blocking_send(op->own, op->to, op->group);
  for (int to = 0; to < op->own->size; to++) {
    const char *part = op->input + (op->traits & SCATTERS ? to * signature.size : 0);
    if (op->to == EVERY || op->to == to) send_message(op->own, channel_of(op), to, signature, part);
  }
}

#define COMBINED(a, b)                                  \
  (op->reduction == ncclProd  ? (a) * (b)               \
   : op->reduction == ncclMax ? ((a) > (b) ? (a) : (b)) \
   : op->reduction == ncclMin ? ((a) < (b) ? (a) : (b)) \
                              : (a) + (b))

static double rounded_to(Element type, double value) {
  double room;
  store_real(type, &room, 0, value);
  return load_real(type, &room, 0);
}

/* Combines the output with the input of rank `from`. For an average, NCCL divides the sum of
 * integers, but scales each float before it adds them. */
static void reduce(const Operation *op, const void *more, int from) {
  Element type = type_of(op);
  int size = op->own->size, divisor = op->reduction == ncclAvg && from == size - 1 ? size : 1;
  bool scales = op->reduction == ncclAvg && !is_integer(type);
  double scale = scales ? rounded_to(type, 1.0 / size) : 1;
  for (size_t at = 0; at < op->count; at++) {
    if (is_integer(type)) {
      __int128_t a = load_integer(type, op->output, at), b = load_integer(type, more, at);
      store_integer(type, op->output, at, from ? COMBINED(a, b) / divisor : b);
    } else {
      double a = load_real(type, op->output, at), b = load_real(type, more, at);
      if (scales) b = rounded_to(type, b * scale);
      store_real(type, op->output, at, from ? COMBINED(a, b) : b);
    }
  }
}

/* Records the writes to the output. An operation that only moves data in place leaves the rank's
 * own part as it is, so other streams may go on reading that. */
static void touch_output(const Operation *op, Region output) {
  size_t size = signature_of(op).size, own = op->own->rank * size;
  uint64_t from = (uintptr_t)op->input + (op->traits & SCATTERS ? own : 0);
  uint64_t to = output.start + (op->traits & GATHERS ? own : 0), end = output.start + output.size;
  bool sends_to_itself = op->to == EVERY || op->to == op->own->rank;
  if (output.size && sends_to_itself && from == to && !(op->traits & REDUCES)) {
    note_touch((Region){output.start, to - output.start}, TOUCH_WRITES, "NCCL");
    note_touch((Region){to + size, end - to - size}, TOUCH_WRITES, "NCCL");
  } else {
    note_touch(output, TOUCH_WRITES, "NCCL");
  }
}

static void run_receives(const Work *work) {
  const Operation *op = work->owned;
  Signature signature = signature_of(op);
  int size = op->own->size;
  bool uncomputed = false;
  if (op->traits & IS_POINT_TO_POINT && op->from != NOBODY)
    check_for_deadlock(op->own, op->from, op->group);
  for (int from = 0; from < size; from++) {
    if (op->from != EVERY && op->from != from) continue;
    const RankMessage *message = receive_message(op->own, channel_of(op), from, signature);
    if (!message) return;
    uncomputed |= message->is_uncomputed;
    if (!(op->traits & REDUCES) || (from == 0 && op->reduction != ncclAvg)) {
      char *part = op->output + (op->traits & GATHERS ? from * signature.size : 0);
      memcpy(part, message->contents, signature.size);
    } else if (!uncomputed) {
      reduce(op, message->contents, from);
    }
    discard_message(message);
  }
  Region written = region_at(op->output, size_of_side(op, op->from, GATHERS));
  kernelgate_mark(written, uncomputed);
  touch_output(op, written);
  end_library_kernel();
}

/* Submits an operation's sends or its receives. A capture does not run them, since the other ranks
 * need not take part until a replay. */
static void put_on_stream(Operation *op, void (*run)(const Work *)) {
  void *kept = capture_of(op->stream) ? duplicate(op, sizeof *op) : op;
  /* The output counts as written, so that the rest of the capture goes on as if the receives had
   * run. */
  if (kept != op && run == run_receives)
    note_written(region_at(op->output, size_of_side(op, op->from, GATHERS)));
  submit(op->stream, (Work){.run = run, .owned = kept});
}

int ncclGroupStart(void) {
  group_depth++;
  return ncclSuccess;
}

int ncclGroupEnd(void) {
  NAMED_CALL;
  if (!group_depth) return nccl_failure(ncclInvalidUsage, "No group was started");
  if (--group_depth) return ncclSuccess;
  static _Atomic long groups;
  long group = ++groups;
  int result = ncclSuccess;
  for (size_t i = 0; i < grouped_count; i++) grouped[i].group = group;
  for (size_t i = 0; i < grouped_count; i++) put_on_stream(grouped + i, run_sends);
  for (size_t i = 0; i < grouped_count; i++) {
    put_on_stream(grouped + i, run_receives);
    if (!result) result = grouped[i].own->error;
  }
  grouped_count = 0;
  return result;
}

static bool reaches(const char *verb, const void *start, size_t size) {
  AUTO_FREE char *reason = size ? describe_bad_range(verb, start, size, true) : NULL;
  return !reason || !refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal-address", reason);
}

static bool has_rights(const Operation *op) {
  Region input = region_at(op->input, size_of_side(op, op->to, SCATTERS));
  Region output = region_at(op->output, size_of_side(op, op->from, GATHERS));
  AUTO_FREE char *reason = describe_denied_range(op->own->device, input, false);
  if (!reason) reason = describe_denied_range(op->own->device, output, true);
  return !reason || !refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal-address", reason);
}

static int enqueue(Operation op) {
  if (!op.own || !type_of(&op) || op.reduction < 0 || op.reduction > ncclAvg)
    return nccl_failure(ncclInvalidArgument, "The communicator, type or reduction is invalid");
  if (!reaches("reads", op.input, size_of_side(&op, op.to, SCATTERS)) ||
      !reaches("writes", op.output, size_of_side(&op, op.from, GATHERS)) || !has_rights(&op) ||
      check_stream(op.stream) || current_fault())
    return nccl_failure(ncclUnhandledCudaError, "CUDA has refused it");
  if (!op.count) return ncclSuccess;
  ncclGroupStart();
  grouped = allocated(realloc(grouped, (grouped_count + 1) * sizeof op));
  grouped[grouped_count++] = op;
  return ncclGroupEnd();
}

static int enqueue_with_peer(Operation op, int peer) {
  if (!op.own || peer < 0 || peer >= op.own->size)
    return nccl_failure(ncclInvalidArgument, "The root or the peer is no rank");
  return enqueue(op);
}

/* In a rooted operation the root serves every rank. Returns EVERY on the root, or else NOBODY. */
static int others_of(const Communicator *own, int root) {
  return own && own->rank == root ? EVERY : NOBODY;
}

#define BUFFERS const void *input, void *output, size_t count, int type
#define OPERATION(...) ((Operation){own, input, output, count, type, __VA_ARGS__, stream, 0})

int ncclAllReduce(BUFFERS, int reduction, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue(OPERATION(reduction, REDUCES, EVERY, EVERY));
}

int ncclReduceScatter(BUFFERS, int reduction, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue(OPERATION(reduction, REDUCES | SCATTERS, EVERY, EVERY));
}

int ncclAllGather(BUFFERS, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue(OPERATION(0, GATHERS, EVERY, EVERY));
}

int ncclAlltoAll(BUFFERS, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue(OPERATION(0, SCATTERS | GATHERS, EVERY, EVERY));
}

int ncclReduce(BUFFERS, int reduction, int root, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue_with_peer(OPERATION(reduction, IS_ROOTED | REDUCES, root, others_of(own, root)),
                           root);
}

int ncclGather(BUFFERS, int root, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue_with_peer(OPERATION(0, IS_ROOTED | GATHERS, root, others_of(own, root)), root);
}

int ncclBroadcast(BUFFERS, int root, Communicator *own, void *stream) {
  NAMED_CALL;
  return enqueue_with_peer(OPERATION(0, IS_ROOTED, others_of(own, root), root), root);
}

int ncclBcast(void *buffer, size_t count, int type, int root, Communicator *own, void *stream) {
  NAMED_CALL;
  return ncclBroadcast(buffer, buffer, count, type, root, own, stream);
}

int ncclSend(const void *input, size_t count, int type, int peer, Communicator *own, void *stream) {
  NAMED_CALL;
  void *output = NULL;
  return enqueue_with_peer(OPERATION(0, IS_POINT_TO_POINT, peer, NOBODY), peer);
}

int ncclRecv(void *output, size_t count, int type, int peer, Communicator *own, void *stream) {
  NAMED_CALL;
  const void *input = NULL;
  return enqueue_with_peer(OPERATION(0, IS_POINT_TO_POINT, NOBODY, peer), peer);
}
