/* Puts work on a stream, which either runs the work or captures it. */
#include "streams.h"

#include <stdint.h>
#include <stdlib.h>

#include "calls.h"
#include "device.h"
#include "errors.h"
#include "hook.h"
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

Graph *capture_of(void *stream) {
  Graph *graph = stream_of(stream)->graph;
  return graph && graph->capturing ? graph : NULL;
}

bool capture_work(void *stream, Work work) {
  LOCKED;
  Graph *graph = capture_of(stream);
  if (graph) add_node(stream_of(stream), work);
  return graph != NULL;
}

/* Saves these bytes until the stream's capture, if any, ends. Python calls this too, before the CPU
 * computes into device memory. */
void kernelgate_preserve(void *stream, void *start, size_t size) {
  LOCKED;
  Graph *graph = capture_of(stream);
  if (graph) save_until_end(graph, start, size);
}

void run_nothing(UNUSED const Work *work) {}

static void run_python_step(const Work *work) { notify_python(HOOK_REPLAY, work->python_step); }

/* Adds a Python step to the stream's capture, by number. Python keeps the steps themselves. */
void kernelgate_record(void *stream, long step) {
  capture_work(stream, (Work){.run = run_python_step, .python_step = step});
}

void submit(void *stream, Work work) {
  WORKING_ON(stream);
  if (!capture_work(stream, work)) work.run(&work);
}

int submit_write(void *stream, Work work, void *written, size_t size) {
  if (current_fault()) return current_fault();
  WORKING_ON(stream);
  if (capture_work(stream, work)) kernelgate_preserve(stream, written, size);
  work.run(&work);
  return CUDA_SUCCESS;
}
