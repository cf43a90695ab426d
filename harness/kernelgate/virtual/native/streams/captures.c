/* The captures that are under way, and what they forbid. */
#include "captures.h"

#include <stdlib.h>

#include "calls.h"
#include "graph_checks.h"
#include "graphs.h"
#include "hook.h"
#include "nvidia.h"
#include "support.h"

static Capture *under_way;
static __thread int thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void exchange_capture_mode(int *mode) {
  int before = thread_mode;
  thread_mode = *mode;
  *mode = before;
}

/* Only the first cause is a finding, since the later failures follow from it. */
int invalidate(Capture *capture, int error, const char *reason) {
  bool first = !__atomic_exchange_n(&capture->invalidated, true, __ATOMIC_RELAXED);
  return first ? refuse(error, "capture-broken", reason) : error;
}

static Capture *first_that(bool (*forbids)(const Capture *), bool also_invalidated) {
  LOCKED;
  Capture *capture = under_way;
  while (capture && !(forbids(capture) && (also_invalidated || !capture->invalidated)))
    capture = capture->next;
  return capture;
}

static int invalidate_all(bool (*forbids)(const Capture *), int error, const char *reason) {
  if (!first_that(forbids, true)) return CUDA_SUCCESS;
  for (Capture *capture = first_that(forbids, false); capture; capture = first_that(forbids, false))
    invalidate(capture, error, reason);
  return error;
}

static bool forbids_unsafe_calls(const Capture *capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (pthread_equal(capture->thread, pthread_self()))
    return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

int check_unsafe_call(void) {
  return invalidate_all(forbids_unsafe_calls, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        "is not allowed while a CUDA graph is being captured");
}

static bool is_any(UNUSED const Capture *capture) { return true; }

int check_device_wait(void) {
  return invalidate_all(is_any, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        "waits for the device while a CUDA graph is being captured");
}

static bool blocks_legacy_stream(const Capture *capture) { return capture->has_blocking_stream; }

bool legacy_stream_is_blocked(void) { return first_that(blocks_legacy_stream, true) != NULL; }

int check_stream(void *stream) {
  int code = check_stream_context(stream);
  if (code) return code;
  if (is_legacy_stream(stream)) {
    return invalidate_all(blocks_legacy_stream, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          "uses the default stream while a blocking stream is being captured");
  }
  Capture *capture = capture_of(stream);
  return capture && capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

int check_not_captured(void *stream) {
  Capture *capture = capture_of(stream);
  if (!capture) return check_stream_context(stream);
  return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    "is not allowed on a stream that is being captured into a CUDA graph");
}

static void add_stream(Capture *capture, Stream *stream) {
  stream->capture = capture;
  stream->dependencies.count = 0;
  if (!(stream->flags & CU_STREAM_NON_BLOCKING)) capture->has_blocking_stream = true;
}

static int start(void *stream, int mode, Graph *graph, Dependencies after) {
  static long last_id;
  LOCKED;
  if (mode < 0 || mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  if (is_legacy_stream(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (capture_of(stream) || (graph && graph->is_being_captured)) return CUDA_ERROR_ILLEGAL_STATE;
  set_unsafe_call_check(check_unsafe_call);
  Capture capture = {
      .graph = graph ? graph : new_graph(),
      .id = ++last_id,
      .is_under_way = true,
      .made_its_graph = !graph,
      .mode = mode,
      .thread = pthread_self(),
      .origin = stream_of(stream),
      .next = under_way,
  };
  under_way = duplicate(&capture, sizeof capture);
  capture.graph->is_being_captured = true;
  kernelgate_captures++;
  begin_escape_check(under_way);
  add_stream(under_way, capture.origin);
  add_dependencies(&capture.origin->dependencies, after);
  return CUDA_SUCCESS;
}

int begin_capture(void *stream, int mode, Graph *graph, Dependencies after) {
  int code = start(stream, mode, graph, after);
  notify_python(HOOK_CAPTURES_CHANGED, 0);
  return code;
}

static void stop(Capture *capture) {
  LOCKED;
  Capture **link = &under_way;
  while (*link != capture) link = &(*link)->next;
  *link = capture->next;
  restore_saved(capture);
  capture->is_under_way = capture->graph->is_being_captured = false;
  kernelgate_captures--;
}

void abandon_capture(void *stream) {
  Capture *capture = capture_of(stream);
  if (!capture || capture->origin != stream_of(stream)) return;
  stop(capture);
  cancel_escape_check(capture);
  notify_python(HOOK_CAPTURES_CHANGED, 0);
  if (capture->made_its_graph) destroy_graph(capture->graph);
}

/* Returns whether the stream that began the capture has waited for all that the others captured. */
static bool is_joined(const Capture *capture) {
  LOCKED;
  const Graph *graph = capture->graph;
  const Dependencies *last = &capture->origin->dependencies;
  bool *is_reached = allocated(calloc(graph->count + 1, sizeof(bool)));
  for (size_t at = 0; at < graph->count; at++)
    is_reached[at] = graph->nodes[at]->stream == capture->origin;
  for (size_t at = 0; at < last->count; at++) is_reached[last->nodes[at]->index] = true;
  mark_ancestors(graph, is_reached);
  bool all = true;
  for (size_t at = 0; at < graph->count; at++)
    all &= is_reached[at] || graph->nodes[at]->capture != capture;
  free(is_reached);
  return all;
}

static int check_end(Capture *capture) {
  if (capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      !pthread_equal(capture->thread, pthread_self())) {
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                      "ends a capture that another thread began");
  }
  if (is_joined(capture)) return CUDA_SUCCESS;
  return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                    "ends a capture with work on a side stream that the first has not waited for");
}

int end_capture(void *stream, Graph **out) {
  Capture *capture = capture_of(stream);
  if (out) *out = NULL;
  if (!capture) {
    int code = check_stream(stream);
    return code ? code : CUDA_ERROR_ILLEGAL_STATE;
  }
  if (capture->origin != stream_of(stream)) {
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                      "ends a capture on another stream than the one that began it");
  }
  int code = check_end(capture);
  stop(capture);
  (code ? cancel_escape_check : finish_escape_check)(capture);
  notify_python(HOOK_CAPTURES_CHANGED, 0);
  if (!code && out) *out = capture->graph;
  if (capture->made_its_graph && (code || !out)) destroy_graph(capture->graph);
  return code;
}

void allow_programmatic_launch(void *stream) {
  LOCKED;
  const Dependencies *after = &stream_of(stream)->dependencies;
  for (size_t at = 0; capture_of(stream) && at < after->count; at++) {
    if (after->nodes[at]->work.type != CU_GRAPH_NODE_TYPE_KERNEL) continue;
    after->data[at] = (CUgraphEdgeData){.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                        .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  }
}

int wait_for_capture(void *stream, Capture *capture, Dependencies point) {
  Capture *own = capture_of(stream);
  if (is_legacy_stream(stream)) {
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "makes the default stream wait for work that is being captured");
  }
  if (own && own != capture) {
    own->invalidated = true;
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "would merge two captures");
  }
  LOCKED;
  if (!own) add_stream(capture, stream_of(stream));
  add_dependencies(&stream_of(stream)->dependencies, point);
  return CUDA_SUCCESS;
}
