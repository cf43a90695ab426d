/* The captures that are under way, and what they forbid. */
#include "captures.h"

#include "calls.h"
#include "nvidia.h"
#include "support.h"

static Graph *under_way;
static __thread int thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void exchange_capture_mode(int *mode) {
  int before = thread_mode;
  thread_mode = *mode;
  *mode = before;
}

/* Only the first cause is a finding, since the later failures follow from it. */
int invalidate(Graph *capture, int error, const char *reason) {
  bool first = !__atomic_exchange_n(&capture->invalidated, true, __ATOMIC_RELAXED);
  return first ? refuse(error, "capture-broken", reason) : error;
}

static Graph *first_that(bool (*forbids)(const Graph *), bool also_invalidated) {
  LOCKED;
  Graph *graph = under_way;
  while (graph && !(forbids(graph) && (also_invalidated || !graph->invalidated)))
    graph = graph->next;
  return graph;
}

static int invalidate_all(bool (*forbids)(const Graph *), int error, const char *reason) {
  if (!first_that(forbids, true)) return CUDA_SUCCESS;
  for (Graph *graph = first_that(forbids, false); graph; graph = first_that(forbids, false))
    invalidate(graph, error, reason);
  return error;
}

static bool forbids_unsafe_calls(const Graph *capture) {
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

static bool is_any(UNUSED const Graph *capture) { return true; }

int check_device_wait(void) {
  return invalidate_all(is_any, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        "waits for the device while a CUDA graph is being captured");
}

static bool blocks_legacy_stream(const Graph *capture) { return capture->has_blocking_stream; }

bool legacy_stream_is_blocked(void) { return first_that(blocks_legacy_stream, true) != NULL; }

int check_stream(void *stream) {
  if (is_legacy_stream(stream)) {
    return invalidate_all(blocks_legacy_stream, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          "uses the default stream while a blocking stream is being captured");
  }
  Graph *capture = capture_of(stream);
  return capture && capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

int check_not_captured(void *stream) {
  Graph *capture = capture_of(stream);
  if (!capture) return CUDA_SUCCESS;
  return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    "is not allowed on a stream that is being captured into a CUDA graph");
}

int begin_capture(void *stream, int mode) {
  LOCKED;
  if (mode < 0 || mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  if (is_legacy_stream(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (capture_of(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  set_unsafe_call_check(check_unsafe_call);
  Graph *graph = new_graph();
  graph->origin = stream_of(stream);
  graph->mode = mode;
  graph->thread = pthread_self();
  graph->next = under_way;
  under_way = graph;
  add_stream(graph, graph->origin);
  return CUDA_SUCCESS;
}

static void stop(Graph *capture) {
  LOCKED;
  Graph **link = &under_way;
  while (*link != capture) link = &(*link)->next;
  *link = capture->next;
  finish_graph(capture);
}

void abandon_capture(void *stream) {
  Graph *capture = capture_of(stream);
  if (!capture || capture->origin != stream_of(stream)) return;
  stop(capture);
  release_graph(capture);
}

static int check_end(Graph *capture) {
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      !pthread_equal(capture->thread, pthread_self())) {
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                      "ends a capture that another thread began");
  }
  if (capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (has_reached(capture->origin->clock, capture->captured)) return CUDA_SUCCESS;
  return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                    "ends a capture with work on a side stream that the first has not waited for");
}

int end_capture(void *stream, Graph **out) {
  Graph *capture = capture_of(stream);
  *out = NULL;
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
  if (code) {
    release_graph(capture);
  } else {
    *out = capture;
  }
  return code;
}

int wait_for_capture(void *stream, Graph *capture, VectorClock point) {
  Graph *own = capture_of(stream);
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
  clock_join(&stream_of(stream)->clock, point);
  return CUDA_SUCCESS;
}
