/* Checks and runs copies. Only the bytes of each row are written, so padding stays uninitialised.
 */
#include <string.h>

#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "errors.h"
#include "storages.h"
#include "transfers.h"
#include "unfinished.h"
#include "values.h"

/* The source or the destination of a copy. The pitches are in bytes. */
typedef struct {
  char *start;
  size_t row_pitch, slice_pitch;
} Side;

/* A pitch or a height of zero means that the rows or the slices are packed. */
static Side side_of(cudaPitchedPtr memory, cudaPos at, cudaExtent extent) {
  size_t row = memory.pitch ? memory.pitch : extent.width;
  size_t slice = span_of(memory.ysize ? memory.ysize : extent.height, row, 0);
  return (Side){(char *)((uintptr_t)memory.ptr + at.z * slice + at.y * row + at.x), row, slice};
}

static Side source_of(const cudaMemcpy3DParms *copy) {
  return side_of(copy->srcPtr, copy->srcPos, copy->extent);
}

static Side destination_of(const cudaMemcpy3DParms *copy) {
  return side_of(copy->dstPtr, copy->dstPos, copy->extent);
}

static size_t size_of_side(Side side, cudaExtent extent) {
  size_t slice = span_of(extent.height - 1, side.row_pitch, extent.width);
  return span_of(extent.depth - 1, side.slice_pitch, slice);
}

static Range written_by(const cudaMemcpy3DParms *copy) {
  Side side = destination_of(copy);
  bool on_device = copy->kind == cudaMemcpyDeviceToDevice || copy->kind == cudaMemcpyHostToDevice;
  return (Range){side.start, size_of_side(side, copy->extent), on_device, true};
}

static Range read_by(const cudaMemcpy3DParms *copy) {
  Side side = source_of(copy);
  bool on_device = copy->kind == cudaMemcpyDeviceToDevice || copy->kind == cudaMemcpyDeviceToHost;
  return (Range){side.start, size_of_side(side, copy->extent), on_device, false};
}

/* `row` counts through the rows of all the slices. */
static char *row_at(Side side, cudaExtent extent, size_t row) {
  return side.start + row / extent.height * side.slice_pitch + row % extent.height * side.row_pitch;
}

static bool is_empty(cudaExtent extent) { return !extent.width || !extent.height || !extent.depth; }

cudaMemcpy3DParms linear_copy(void *to, const void *from, size_t size, int kind) {
  return (cudaMemcpy3DParms){
      .srcPtr.ptr = (char *)from, .dstPtr.ptr = to, .extent = {size, 1, 1}, .kind = kind};
}

bool is_linear(const cudaMemcpy3DParms *copy) {
  return copy->extent.height == 1 && copy->extent.depth == 1;
}

static bool shows_device_memory_to_host(void *to, const void *from) {
  int source = allocation_at(from).type;
  return (source == cudaMemoryTypeDevice || source == cudaMemoryTypeManaged) &&
         allocation_at(to).type != cudaMemoryTypeDevice;
}

static void copy_row(void *to, const void *from, size_t size) {
  bool uncomputed = kernelgate_is_uncomputed(region_at(from, size));
  if (shows_device_memory_to_host(to, from)) {
    kernelgate_note_host_read(uncomputed);
    check_copy_to_host(region_at(from, size));
  } else {
    kernelgate_mark(region_at(to, size), uncomputed);
  }
  note_touch(region_at(from, size), TOUCH_READS, "a copy");
  copy_written((uintptr_t)to, (uintptr_t)from, size);
  note_touch(region_at(to, size), TOUCH_WRITES | TOUCH_COPIES, "a copy");
  memmove(to, from, size);
  watch_copy(to, from, size, current_call());
}

static void run_copy(const Work *work) {
  cudaExtent extent = work->copy.extent;
  Side to = destination_of(&work->copy), from = source_of(&work->copy);
  for (size_t row = 0; row < extent.height * extent.depth; row++)
    copy_row(row_at(to, extent, row), row_at(from, extent, row), extent.width);
}

static void run_copy_node(const Work *work) {
  if (can_access_now(written_by(&work->copy)) && can_access_now(read_by(&work->copy)))
    run_copy(work);
}

static int check_shape(cudaPitchedPtr memory, cudaPos at, cudaExtent extent) {
  size_t right = span_of(1, at.x, extent.width), bottom = span_of(1, at.y, extent.height);
  if (memory.pitch && right > memory.pitch)
    return refuse_pitch(CUDA_ERROR_INVALID_VALUE, right, memory.pitch);
  if (memory.ysize && bottom > memory.ysize)
    return refuse_height(CUDA_ERROR_INVALID_VALUE, bottom, memory.ysize);
  return CUDA_SUCCESS;
}

static int check_form(const cudaMemcpy3DParms *copy) {
  if (copy->srcArray || copy->dstArray) return unmodelled_in_driver("a copy of a CUDA array");
  return (unsigned)copy->kind > cudaMemcpyDefault ? cudaErrorInvalidMemcpyDirection : CUDA_SUCCESS;
}

static int check_sides(const cudaMemcpy3DParms *copy, bool is_for_node) {
  int code = check_shape(copy->dstPtr, copy->dstPos, copy->extent);
  if (!code) code = check_shape(copy->srcPtr, copy->srcPos, copy->extent);
  if (!code) code = check_range(written_by(copy), is_for_node);
  return code ? code : check_range(read_by(copy), is_for_node);
}

int copy_work(Work *out, const cudaMemcpy3DParms *copy) {
  *out = (Work){.run = run_copy_node, .type = CU_GRAPH_NODE_TYPE_MEMCPY, .copy = *copy};
  int code = is_empty(copy->extent) ? CUDA_ERROR_INVALID_VALUE : check_form(copy);
  return code ? code : check_sides(copy, true);
}

static void preserve_destination(const cudaMemcpy3DParms *copy, void *stream) {
  Side to = destination_of(copy);
  if (freed_at((uintptr_t)to.start).size) return;
  for (size_t row = 0; row < copy->extent.height * copy->extent.depth; row++)
    kernelgate_preserve(stream, row_at(to, copy->extent, row), copy->extent.width);
}

int submit_copy(const cudaMemcpy3DParms *copy, void *stream) {
  if (is_empty(copy->extent)) return check_empty_transfer(stream);
  int code = check_form(copy);
  if (code) return code;
  bool is_captured = capture_of(stream);
  code = check_stream(stream);
  if (!code) code = check_sides(copy, is_captured);
  if (code) return code;
  if (is_captured) preserve_destination(copy, stream);
  Work work = {.run = is_captured ? run_copy_node : run_copy,
               .type = CU_GRAPH_NODE_TYPE_MEMCPY,
               .copy = *copy};
  code = submit_write(stream, work);
  /* CUDA may wait for the stream when one side of the copy is pageable host memory. */
  if (!code && !(allocation_at(copy->dstPtr.ptr).size && allocation_at(copy->srcPtr.ptr).size))
    kernelgate_wait_for(stream);
  return code;
}

static bool is_on_device(const void *address) {
  return allocation_at(address).type == cudaMemoryTypeDevice;
}

/* The rules for what the copy waits for are those of CUDA's "API synchronization behavior", and an
 * H200 keeps to them. */
int submit_copy_and_wait(const cudaMemcpy3DParms *copy) {
  notice_fault();
  int code = submit_copy(copy, NULL);
  if (code || is_empty(copy->extent)) return code;
  if (!is_on_device(copy->dstPtr.ptr) || !is_on_device(copy->srcPtr.ptr)) kernelgate_wait_for(NULL);
  return CUDA_SUCCESS;
}
