/* The driver: copying and filling memory. */
#include <string.h>

#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "driver.h"
#include "errors.h"
#include "hook.h"
#include "nvidia.h"
#include "storages.h"
#include "support.h"
#include "values.h"

static int check_bytes(const char *verb, const void *start, size_t size, bool on_device) {
  AUTO_FREE char *reason = describe_bad_range(verb, start, size, on_device);
  return reason ? refuse(CUDA_ERROR_INVALID_VALUE, "bad-copy", reason) : CUDA_SUCCESS;
}

static bool shows_device_memory_to_host(void *to, const void *from) {
  int source = allocation_at(from).type;
  return (source == cudaMemoryTypeDevice || source == cudaMemoryTypeManaged) &&
         allocation_at(to).type != cudaMemoryTypeDevice;
}

static void run_copy(const Work *work) {
  bool uncomputed = kernelgate_is_uncomputed(region_at(work->copy.from, work->copy.size));
  if (shows_device_memory_to_host(work->copy.to, work->copy.from)) {
    kernelgate_note_host_read(uncomputed);
    check_copy_to_host((uintptr_t)work->copy.from);
  } else {
    kernelgate_mark(region_at(work->copy.to, work->copy.size), uncomputed);
  }
  note_touch(region_at(work->copy.from, work->copy.size), TOUCH_READS, "a copy");
  copy_written((uintptr_t)work->copy.to, (uintptr_t)work->copy.from, work->copy.size);
  note_touch(region_at(work->copy.to, work->copy.size), TOUCH_WRITES | TOUCH_COPIES, "a copy");
  memmove(work->copy.to, work->copy.from, work->copy.size);
}

static size_t span_of(Rows rows, size_t pitch) { return (rows.count - 1) * pitch + rows.width; }

int copy_rows(char *to, const char *from, Rows rows, int kind, void *stream) {
  if (kind < cudaMemcpyHostToHost || kind > cudaMemcpyDefault)
    return cudaErrorInvalidMemcpyDirection;
  if (!rows.width || !rows.count) return CUDA_SUCCESS;
  bool both = kind == cudaMemcpyDeviceToDevice;
  int code = check_stream(stream);
  if (!code)
    code = check_bytes("writes", to, span_of(rows, rows.to_pitch),
                       both || kind == cudaMemcpyHostToDevice);
  if (!code)
    code = check_bytes("reads", from, span_of(rows, rows.from_pitch),
                       both || kind == cudaMemcpyDeviceToHost);
  for (size_t row = 0; row < rows.count && !code; row++) {
    Work work = {.run = run_copy,
                 .copy = {to + row * rows.to_pitch, from + row * rows.from_pitch, rows.width}};
    code = submit_write(stream, work, work.copy.to, rows.width);
  }
  /* CUDA may wait for the stream when one side of the copy is pageable host memory. */
  if (!code && !(allocation_at(to).size && allocation_at(from).size)) kernelgate_wait_for(stream);
  return code;
}

static bool is_on_device(const void *address) {
  return allocation_at(address).type == cudaMemoryTypeDevice;
}

/* Runs a copy without "Async" in its name. The rules for what it waits for are those of CUDA's "API
 * synchronization behavior", and an H200 keeps to them. */
int copy_rows_and_wait(char *to, const char *from, Rows rows, int kind) {
  notice_fault();
  int code = copy_rows(to, from, rows, kind, NULL);
  bool involves_host = rows.width && rows.count && !(is_on_device(to) && is_on_device(from));
  if (!code && involves_host) kernelgate_wait_for(NULL);
  return code;
}

int copy_async(void *to, const void *from, size_t size, int kind, void *stream) {
  return copy_rows(to, from, (Rows){.width = size, .count = 1}, kind, stream);
}

int copy_and_wait(void *to, const void *from, size_t size, int kind) {
  return copy_rows_and_wait(to, from, (Rows){.width = size, .count = 1}, kind);
}

int cuMemcpy(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyDefault);
}
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyHostToDevice);
}
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyDeviceToHost);
}
int cuMemcpyDtoD_v2(void *to, const void *from, size_t size) {
  return copy_and_wait(to, from, size, cudaMemcpyDeviceToDevice);
}

int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDefault, stream);
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyHostToDevice, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDeviceToHost, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

int cuMemcpyPeerAsync(void *to, UNUSED Word to_device, const void *from, UNUSED Word from_device,
                      size_t size, void *stream) {
  return copy_async(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

static void run_fill(const Work *work) {
  char *to = work->fill.to;
  size_t width = work->fill.width;
  kernelgate_mark(region_at(to, work->fill.count * width), false);
  note_touch(region_at(to, work->fill.count * width), TOUCH_WRITES, "a memset");
  if (!work->fill.value) {
    clear_memory(to, work->fill.count * width);
    return;
  }
  if (width == 1) {
    memset(to, work->fill.value, work->fill.count);
    return;
  }
  for (size_t i = 0; i < work->fill.count; i++) memcpy(to + i * width, &work->fill.value, width);
}

static int fill(void *to, unsigned value, size_t count, size_t width, void *stream) {
  int code = count ? check_stream(stream) : CUDA_SUCCESS;
  if (code || !count) return code;
  if ((uintptr_t)to % width)
    return refuse(CUDA_ERROR_INVALID_VALUE, "bad-copy", "writes a misaligned address");
  AUTO_FREE char *reason =
      describe_bad_range("writes", to, count > SIZE_MAX / width ? SIZE_MAX : count * width, true);
  /* A real GPU captures an invalid fill with no error. Here the fill is a finding all the same, and
   * writes nothing. */
  if (reason)
    return refuse(capture_of(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, "bad-copy", reason);
  Work work = {.run = run_fill, .fill = {.to = to, .count = count, .width = width, .value = value}};
  return submit_write(stream, work, to, count * width);
}

int cuMemsetD8Async(void *to, unsigned value, size_t count, void *stream) {
  return fill(to, value, count, sizeof(uint8_t), stream);
}

int cuMemsetD32Async(void *to, unsigned value, size_t count, void *stream) {
  return fill(to, value, count, sizeof(uint32_t), stream);
}

int cuMemsetD8_v2(void *to, unsigned value, size_t count) {
  return cuMemsetD8Async(to, value, count, NULL);
}

int cuMemsetD32_v2(void *to, unsigned value, size_t count) {
  return cuMemsetD32Async(to, value, count, NULL);
}
