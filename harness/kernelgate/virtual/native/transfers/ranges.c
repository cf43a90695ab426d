/* Checks the ranges of memory that copies and fills access. */
#include "allocations.h"
#include "calls.h"
#include "errors.h"
#include "pools.h"
#include "support.h"
#include "transfers.h"
#include "values.h"
#include "vmm.h"

size_t span_of(size_t steps, size_t step, size_t rest) {
  size_t span;
  bool overflows =
      __builtin_mul_overflow(steps, step, &span) || __builtin_add_overflow(span, rest, &span);
  return overflows ? SIZE_MAX : span;
}

static char *describe(Range range) {
  const char *verb = range.is_written ? "writes" : "reads";
  char *reason = describe_bad_range(verb, range.start, range.size, range.is_on_device);
  if (reason || !range.is_written || !has_read_only_mapping(region_at(range.start, range.size)))
    return reason;
  return duplicate_text("writes mapped memory to which cuMemSetAccess has given only read access");
}

static bool is_in_graph_memory(Range range) {
  const GraphMemory *memory = graph_memory_at(range.start);
  if (!memory) return false;
  size_t offset = (const char *)range.start - memory->request.dptr;
  return range.size <= memory->request.bytesize - offset;
}

int check_empty_transfer(void *stream) {
  return is_runtime_call() ? CUDA_SUCCESS : check_stream_context(stream);
}

int check_range(Range range, bool is_for_node) {
  AUTO_FREE char *reason = describe(range);
  if (!reason || (is_for_node && is_in_graph_memory(range))) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "bad-copy", reason);
}

bool can_access_now(Range range) {
  AUTO_FREE char *reason = describe(range);
  if (!reason) return true;
  if (!working_stream() || has_kernel_died()) return false;
  AUTO_FREE char *words = format_text("runs a node that %s", reason);
  note_trap_error(refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal-address", words));
  return false;
}

int refuse_pitch(int error, size_t width, size_t pitch) {
  AUTO_FREE char *reason =
      format_text("has rows that end at byte %zu, and a pitch of %zu", width, pitch);
  return refuse(error, "bad-copy", reason);
}

int refuse_height(int error, size_t height, size_t rows) {
  AUTO_FREE char *reason = format_text("needs %zu rows of a slice that has %zu", height, rows);
  return refuse(error, "bad-copy", reason);
}
