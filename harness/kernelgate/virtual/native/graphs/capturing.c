/* The driver: capturing and launching graphs. An instance (CUgraphExec) is the graph itself, with
 * one more reference. */
#include "captures.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "support.h"

int cuStreamBeginCapture_v2(void *stream, int mode) { return begin_capture(stream, mode); }
int cuStreamEndCapture(void *stream, Graph **out) { return end_capture(stream, out); }

int cuThreadExchangeStreamCaptureMode(int *mode) {
  exchange_capture_mode(mode);
  return CUDA_SUCCESS;
}

static int capture_status(const Graph *capture) {
  if (!capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                              : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

int cuStreamIsCapturing(void *stream, int *status) {
  *status = capture_status(capture_of(stream));
  bool blocked = is_legacy_stream(stream) && legacy_stream_is_blocked();
  return blocked ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

int cuStreamGetCaptureInfo_v3(void *stream, int *status, uint64_t *id, Graph **graph,
                              void **dependencies, void **edges, size_t *dependency_count) {
  Graph *capture = capture_of(stream);
  if (id && capture) *id = capture->id;
  if (graph) *graph = capture;
  if (dependencies) *dependencies = NULL;
  if (edges) *edges = NULL;
  if (dependency_count) *dependency_count = 0;
  return cuStreamIsCapturing(stream, status);
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, Graph **graph,
                              void **dependencies, size_t *dependency_count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, dependency_count);
}

int cuGraphInstantiateWithFlags(Graph **out, Graph *graph) {
  LOCKED;
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  graph->users++;
  *out = graph;
  return CUDA_SUCCESS;
}

int cuGraphDestroy(Graph *graph) {
  LOCKED;
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  release_graph(graph);
  return CUDA_SUCCESS;
}

int cuGraphUpload(const Graph *graph, void *stream) {
  int code = graph ? check_not_captured(stream) : CUDA_ERROR_INVALID_VALUE;
  return code ? code : check_stream(stream);
}

int cuGraphLaunch(const Graph *graph, void *stream) {
  int code = cuGraphUpload(graph, stream);
  if (code) return code;
  WORKING_ON(stream);
  replay(graph);
  return current_fault();
}

int cuGraphGetNodes(const Graph *graph, void **nodes, size_t *count) {
  if (nodes) return unmodelled_in_driver("cudaGraphGetNodes, for more than their number");
  *count = graph->node_count;
  return CUDA_SUCCESS;
}
