/* The driver: capturing a stream's work into a graph. */
#include "captures.h"
#include "nodes.h"
#include "support.h"

int cuStreamBeginCapture_v2(void *stream, int mode) {
  int code = is_legacy_stream(stream) && (unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED
                 ? check_stream(stream)
                 : CUDA_SUCCESS;
  return code ? code : begin_capture(stream, mode, NULL, (Dependencies){0});
}

int cuStreamBeginCaptureToGraph(void *stream, Graph *graph, Node **nodes, CUgraphEdgeData *data,
                                size_t count, int mode) {
  Dependencies after = {nodes, data, count};
  int code = check_dependencies(graph, after);
  return code ? code : begin_capture(stream, mode, graph, after);
}

int cuStreamEndCapture(void *stream, Graph **out) { return end_capture(stream, out); }

int cuThreadExchangeStreamCaptureMode(int *mode) {
  exchange_capture_mode(mode);
  return CUDA_SUCCESS;
}

static int capture_status(const Capture *capture) {
  if (!capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

int cuStreamIsCapturing(void *stream, int *status) {
  int code = check_stream_context(stream);
  if (code) return code;
  *status = capture_status(capture_of(stream));
  bool blocked = is_legacy_stream(stream) && legacy_stream_is_blocked();
  return blocked ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

int cuStreamGetCaptureInfo_v3(void *stream, int *status, uint64_t *id, Graph **graph, Node ***nodes,
                              CUgraphEdgeData **data, size_t *count) {
  LOCKED;
  Capture *capture = capture_of(stream);
  Dependencies after = capture ? stream_of(stream)->dependencies : (Dependencies){0};
  if (id && capture) *id = capture->id;
  if (graph) *graph = capture ? capture->graph : NULL;
  if (nodes) *nodes = after.nodes;
  if (data) *data = after.data;
  if (count) *count = after.count;
  return cuStreamIsCapturing(stream, status);
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, Graph **graph, Node ***nodes,
                              size_t *count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, NULL, count);
}

int cuStreamUpdateCaptureDependencies_v2(void *stream, Node **nodes, CUgraphEdgeData *data,
                                         size_t count, unsigned flags) {
  int code =
      flags > CU_STREAM_SET_CAPTURE_DEPENDENCIES ? CUDA_ERROR_INVALID_VALUE : check_stream(stream);
  if (code) return code;
  LOCKED;
  Capture *capture = capture_of(stream);
  Dependencies given = {nodes, data, count}, *own = &stream_of(stream)->dependencies;
  code = capture ? check_dependencies(capture->graph, given) : CUDA_ERROR_ILLEGAL_STATE;
  if (code) return code;
  /* The program may pass the very arrays that cuStreamGetCaptureInfo gave it. */
  Dependencies next = {0};
  if (flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES) add_dependencies(&next, *own);
  add_dependencies(&next, given);
  clear_dependencies(own);
  *own = next;
  return CUDA_SUCCESS;
}

int cuStreamUpdateCaptureDependencies(void *stream, Node **nodes, size_t count, unsigned flags) {
  return cuStreamUpdateCaptureDependencies_v2(stream, nodes, NULL, count, flags);
}
