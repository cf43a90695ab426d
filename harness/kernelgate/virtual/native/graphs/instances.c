/* The driver: instantiating graphs, and launching the instances. */
#include <stdlib.h>

#include "captures.h"
#include "errors.h"
#include "nodes.h"
#include "pools.h"
#include "support.h"

enum {
  AUTO_FREES = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
  /* A real GPU gives back only these flags. */
  REPORTED_FLAGS = AUTO_FREES | CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH,
  ALL_FLAGS = REPORTED_FLAGS | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
      CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
};

int cuGraphInstantiateWithParams(Instance **out, Graph *graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how) {
  if (!how) return CUDA_ERROR_INVALID_VALUE;
  how->hErrNode_out = NULL;
  how->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  if (!out || !is_graph(graph) || how->flags > ALL_FLAGS) return CUDA_ERROR_INVALID_VALUE;
  if (graph->instances && has_memory_nodes(graph)) return CUDA_ERROR_NOT_SUPPORTED;
  Instance instance = {.graph = copy_graph(graph), .source = graph, .flags = how->flags};
  if (!sort_graph(instance.graph)) {
    destroy_graph(instance.graph);
    how->result_out = CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
    return CUDA_ERROR_INVALID_VALUE;
  }
  graph->instances++;
  *out = duplicate(&instance, sizeof instance);
  how->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return CUDA_SUCCESS;
}

int cuGraphInstantiateWithFlags(Instance **out, Graph *graph, uint64_t flags) {
  /* An upload needs a stream, which only the parameters can name. */
  if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) return CUDA_ERROR_INVALID_VALUE;
  return cuGraphInstantiateWithParams(out, graph, &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = flags});
}

int cuGraphInstantiate_v2(Instance **out, Graph *graph) {
  return cuGraphInstantiateWithFlags(out, graph, 0);
}

int cuGraphExecGetFlags(const Instance *instance, uint64_t *out) {
  if (!instance || !out) return CUDA_ERROR_INVALID_VALUE;
  *out = instance->flags & REPORTED_FLAGS;
  return CUDA_SUCCESS;
}

int cuGraphExecDestroy(Instance *instance) {
  if (!instance) return CUDA_ERROR_INVALID_VALUE;
  instance->source->instances--;
  destroy_graph(instance->graph);
  clock_clear(&instance->last_launch);
  free(instance);
  return CUDA_SUCCESS;
}

int cuGraphUpload(const Instance *instance, void *stream) {
  int code = check_not_captured(stream);
  if (!code) code = check_stream(stream);
  return code || instance ? code : CUDA_ERROR_INVALID_VALUE;
}

int cuGraphLaunch(Instance *instance, void *stream) {
  int code = cuGraphUpload(instance, stream);
  if (!code) code = check_memory_nodes(instance->graph, instance->flags & AUTO_FREES);
  if (code) return code;
  WORKING_ON(stream);
  stream_waits_for(&instance->last_launch);
  replay(instance->graph);
  join_working_clock(&instance->last_launch);
  return current_fault();
}

static Node *node_to_switch(const Instance *instance, const Node *original) {
  Node *node = in_instance(instance, original).node;
  bool can_switch = has_type(node, CU_GRAPH_NODE_TYPE_KERNEL) ||
                    has_type(node, CU_GRAPH_NODE_TYPE_MEMCPY) ||
                    has_type(node, CU_GRAPH_NODE_TYPE_MEMSET);
  return can_switch ? node : NULL;
}

int cuGraphNodeSetEnabled(const Instance *instance, const Node *original, unsigned is_enabled) {
  Node *node = node_to_switch(instance, original);
  if (!node) return CUDA_ERROR_INVALID_VALUE;
  node->is_disabled = !is_enabled;
  return CUDA_SUCCESS;
}

int cuGraphNodeGetEnabled(const Instance *instance, const Node *original, unsigned *out) {
  const Node *node = node_to_switch(instance, original);
  if (!node || !out) return CUDA_ERROR_INVALID_VALUE;
  *out = !node->is_disabled;
  return CUDA_SUCCESS;
}
