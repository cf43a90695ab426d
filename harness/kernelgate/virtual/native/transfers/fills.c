/* Checks and runs fills, whose elements have 1, 2 or 4 bytes. */
#include <string.h>

#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "storages.h"
#include "transfers.h"
#include "values.h"

static size_t size_of_row(const cudaMemsetParams *fill) {
  return span_of(fill->width, fill->elementSize, 0);
}

static Range written_by(const cudaMemsetParams *fill) {
  size_t size = span_of(fill->height - 1, fill->pitch, size_of_row(fill));
  return (Range){fill->dst, size, .is_on_device = true, .is_written = true};
}

static void fill_row(char *to, const cudaMemsetParams *fill) {
  size_t size = size_of_row(fill);
  kernelgate_mark(region_at(to, size), false);
  note_touch(region_at(to, size), TOUCH_WRITES, "a memset");
  if (!fill->value) {
    clear_memory(to, size);
  } else if (fill->elementSize == 1) {
    memset(to, fill->value, size);
  } else {
    for (size_t at = 0; at < size; at += fill->elementSize)
      memcpy(to + at, &fill->value, fill->elementSize);
  }
}

static void run_fill(const Work *work) {
  const cudaMemsetParams *fill = &work->fill;
  for (size_t row = 0; row < fill->height; row++) fill_row(fill->dst + row * fill->pitch, fill);
}

static void run_fill_node(const Work *work) {
  if (can_access_now(written_by(&work->fill))) run_fill(work);
}

static int check_shape(const cudaMemsetParams *fill) {
  size_t pitch = fill->height > 1 ? fill->pitch : 0;
  if (((uintptr_t)fill->dst | pitch) % fill->elementSize)
    return refuse(CUDA_ERROR_INVALID_VALUE, "bad-copy", "writes a misaligned address");
  if (fill->height > 1 && size_of_row(fill) > pitch)
    return refuse_pitch(CUDA_ERROR_INVALID_VALUE, size_of_row(fill), pitch);
  return CUDA_SUCCESS;
}

int fill_work(Work *out, cudaMemsetParams fill) {
  *out = (Work){.run = run_fill_node, .type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = fill};
  unsigned size = fill.elementSize;
  if (!fill.width || !fill.height || (size != 1 && size != 2 && size != 4))
    return CUDA_ERROR_INVALID_VALUE;
  int code = check_shape(&fill);
  return code ? code : check_range(written_by(&fill), true);
}

static void preserve_rows(const cudaMemsetParams *fill, void *stream) {
  if (freed_at((uintptr_t)fill->dst).size) return;
  for (size_t row = 0; row < fill->height; row++)
    kernelgate_preserve(stream, fill->dst + row * fill->pitch, size_of_row(fill));
}

int submit_fill(cudaMemsetParams fill, void *stream) {
  if (!fill.width || !fill.height) return check_empty_transfer(stream);
  int code = check_stream(stream);
  if (!code) code = check_shape(&fill);
  if (code) return code;
  bool is_captured = capture_of(stream);
  code = check_range(written_by(&fill), is_captured);
  /* A real GPU captures an invalid fill with no error. Here the fill is a finding all the same, and
   * writes nothing. */
  if (code) return is_captured ? CUDA_SUCCESS : code;
  if (is_captured) preserve_rows(&fill, stream);
  Work work = {.run = is_captured ? run_fill_node : run_fill,
               .type = CU_GRAPH_NODE_TYPE_MEMSET,
               .fill = fill};
  return submit_write(stream, work);
}
