/* Puts work on a stream, which either runs the work or captures it. */
#include "streams.h"

#include <stdint.h>
#include <stdlib.h>

#include "calls.h"
#include "device.h"
#include "errors.h"
#include "graphs.h"
#include "nvidia.h"
#include "support.h"

bool is_legacy_stream(void *stream) {
  return stream ? (uintptr_t)stream == CU_STREAM_LEGACY : !null_stream_is_per_thread();
}

static const Stream *newest;
static _Atomic size_t stream_count;

Stream *new_stream(Stream stream) {
  Stream *made = duplicate(&stream, sizeof stream);
  stream_count++;
  newest = made;
  return made;
}

bool has_other_streams(const Stream *stream) { return stream_count > (stream == newest); }

Stream *stream_of(void *stream) {
  static Stream legacy[MAX_DEVICES];
  /* The per-thread stream is on the heap, since a capture may outlive the thread. */
  static __thread Stream *per_thread;
  if (is_legacy_stream(stream)) return &legacy[current_device()];
  if (stream && (uintptr_t)stream != CU_STREAM_PER_THREAD) return stream;
  if (!per_thread) per_thread = new_stream((Stream){0});
  return per_thread;
}

int device_of_stream(void *stream) {
  return (uintptr_t)stream > CU_STREAM_PER_THREAD ? stream_of(stream)->device : current_device();
}

int check_stream_context(void *stream) {
  return (uintptr_t)stream > CU_STREAM_PER_THREAD ? current_fault() : require_context();
}

Capture *capture_of(void *stream) {
  Capture *capture = stream_of(stream)->capture;
  return capture && capture->is_under_way ? capture : NULL;
}

bool capture_work(void *handle, Work work) {
  LOCKED;
  Capture *capture = capture_of(handle);
  if (!capture) return false;
  Stream *stream = stream_of(handle);
  Node *node = add_node(capture->graph, work, stream->dependencies);
  node->capture = capture;
  node->stream = stream;
  stream->dependencies.count = 0;
  add_dependency(&stream->dependencies, node, NULL);
  return true;
}

void kernelgate_preserve(void *stream, void *start, size_t size) {
  LOCKED;
  Capture *capture = capture_of(stream);
  if (capture) save_until_end(capture, start, size);
}

void run_nothing(UNUSED const Work *work) {}

void submit(void *stream, Work work) {
  WORKING_ON(stream);
  if (!capture_work(stream, work)) work.run(&work);
}

int submit_write(void *stream, Work work) {
  if (current_fault()) return current_fault();
  WORKING_ON(stream);
  capture_work(stream, work);
  work.run(&work);
  return CUDA_SUCCESS;
}
