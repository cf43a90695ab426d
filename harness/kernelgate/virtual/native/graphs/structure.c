/* The driver: a graph's life, its nodes and its edges. */
#include "nodes.h"
#include "support.h"

int cuGraphCreate(Graph **out, unsigned flags) {
  if (!out || flags) return CUDA_ERROR_INVALID_VALUE;
  *out = new_graph();
  return CUDA_SUCCESS;
}

int cuGraphDestroy(Graph *graph) {
  if (!is_graph(graph) || graph->is_child) return CUDA_ERROR_INVALID_VALUE;
  if (graph->is_being_captured) return CUDA_ERROR_ILLEGAL_STATE;
  destroy_graph(graph);
  return CUDA_SUCCESS;
}

int cuGraphClone(Graph **out, const Graph *graph) {
  if (!out || !is_graph(graph)) return CUDA_ERROR_INVALID_VALUE;
  if (has_memory_nodes(graph)) return CUDA_ERROR_NOT_SUPPORTED;
  *out = copy_graph(graph);
  return CUDA_SUCCESS;
}

int cuGraphNodeFindInClone(Node **out, const Node *original, const Graph *clone) {
  for (size_t at = 0; out && original && is_graph(clone) && at < clone->count; at++) {
    if (clone->nodes[at]->original != original->id) continue;
    *out = clone->nodes[at];
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

int cuGraphNodeGetType(const Node *node, int *out) {
  if (!node || !out) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.type;
  return CUDA_SUCCESS;
}

int cuGraphDestroyNode(Node *node) {
  if (!node) return CUDA_ERROR_INVALID_VALUE;
  if (node->graph->is_being_captured) return CUDA_ERROR_ILLEGAL_STATE;
  if (has_memory_nodes(node->graph)) return CUDA_ERROR_NOT_SUPPORTED;
  destroy_node(node);
  return CUDA_SUCCESS;
}

/* The arrays that a query fills, any of which may be NULL. A query with no arrays only counts. */
typedef struct {
  Node **from, **to;
  CUgraphEdgeData *data;
  size_t *count, found;
  bool is_lossy;
} Listing;

static bool is_ordinary(const CUgraphEdgeData *data) {
  return !data || !(data->from_port || data->to_port || data->type);
}

static bool has_arrays(const Listing *list) { return list->from || list->to; }

static bool can_fill(const Listing *list) {
  return list->count && (has_arrays(list) ? *list->count > 0 : !list->data);
}

static void list_one(Listing *list, Node *from, Node *to, const CUgraphEdgeData *data) {
  size_t at = list->found++;
  if (!has_arrays(list) || at >= *list->count) return;
  if (list->from) list->from[at] = from;
  if (list->to) list->to[at] = to;
  if (list->data) list->data[at] = data ? *data : (CUgraphEdgeData){0};
  list->is_lossy |= !list->data && !is_ordinary(data);
}

/* Clears the rest of the arrays, and gives the count. */
static int finish(Listing *list) {
  if (list->is_lossy) return CUDA_ERROR_LOSSY_QUERY;
  size_t found = list->found;
  while (has_arrays(list) && list->found < *list->count) list_one(list, NULL, NULL, NULL);
  if (!has_arrays(list) || found < *list->count) *list->count = found;
  return CUDA_SUCCESS;
}

static int list_nodes(const Graph *graph, Listing list, bool only_roots) {
  if (!is_graph(graph) || !can_fill(&list)) return CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at < graph->count; at++) {
    Node *node = graph->nodes[at];
    if (!only_roots || !node->dependencies.count) list_one(&list, NULL, node, NULL);
  }
  return finish(&list);
}

int cuGraphGetNodes(const Graph *graph, Node **out, size_t *count) {
  return list_nodes(graph, (Listing){.to = out, .count = count}, false);
}

int cuGraphGetRootNodes(const Graph *graph, Node **out, size_t *count) {
  return list_nodes(graph, (Listing){.to = out, .count = count}, true);
}

/* Lists the edges that lead to `node`: all of them, or those from `source` if that is given. */
static void list_edges(Listing *list, const Node *source, Node *node) {
  const Dependencies *after = &node->dependencies;
  for (size_t at = 0; at < after->count; at++) {
    if (!source || after->nodes[at] == source)
      list_one(list, after->nodes[at], node, &after->data[at]);
  }
}

int cuGraphGetEdges_v2(const Graph *graph, Node **from, Node **to, CUgraphEdgeData *data,
                       size_t *count) {
  Listing list = {.from = from, .to = to, .data = data, .count = count};
  if (!is_graph(graph) || !from != !to || !can_fill(&list)) return CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at < graph->count; at++) list_edges(&list, NULL, graph->nodes[at]);
  return finish(&list);
}

int cuGraphNodeGetDependencies_v2(const Node *node, Node **out, CUgraphEdgeData *data,
                                  size_t *count) {
  Listing list = {.from = out, .data = data, .count = count};
  if (!node || !can_fill(&list)) return CUDA_ERROR_INVALID_VALUE;
  list_edges(&list, NULL, node->graph->nodes[node->index]);
  return finish(&list);
}

int cuGraphNodeGetDependentNodes_v2(const Node *node, Node **out, CUgraphEdgeData *data,
                                    size_t *count) {
  Listing list = {.to = out, .data = data, .count = count};
  if (!node || !can_fill(&list)) return CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at < node->graph->count; at++)
    list_edges(&list, node, node->graph->nodes[at]);
  return finish(&list);
}

int cuGraphGetEdges(const Graph *graph, Node **from, Node **to, size_t *count) {
  return cuGraphGetEdges_v2(graph, from, to, NULL, count);
}

int cuGraphNodeGetDependencies(const Node *node, Node **out, size_t *count) {
  return cuGraphNodeGetDependencies_v2(node, out, NULL, count);
}

int cuGraphNodeGetDependentNodes(const Node *node, Node **out, size_t *count) {
  return cuGraphNodeGetDependentNodes_v2(node, out, NULL, count);
}

static bool are_in(const Graph *graph, Node *const *nodes, size_t count) {
  for (size_t at = 0; at < count; at++) {
    if (!nodes || !nodes[at] || nodes[at]->graph != graph) return false;
  }
  return is_graph(graph);
}

int check_dependencies(const Graph *graph, Dependencies after) {
  if (!are_in(graph, after.nodes, after.count)) return CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at < after.count; at++) {
    if (find_dependency(&after, after.nodes[at]) != at) return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

/* Only a kernel has ports, and only two kernels can have a programmatic edge. */
int check_edge(const Node *from, int type, const CUgraphEdgeData *data) {
  if (is_ordinary(data)) return CUDA_SUCCESS;
  bool is_valid = has_type(from, CU_GRAPH_NODE_TYPE_KERNEL) && !data->to_port &&
                  data->from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER &&
                  data->type <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
                  (!data->type || type == CU_GRAPH_NODE_TYPE_KERNEL);
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static bool has_edge(const Node *from, const Node *to) {
  return find_dependency(&to->dependencies, from) < to->dependencies.count;
}

int cuGraphAddDependencies_v2(Graph *graph, Node **from, Node **to, const CUgraphEdgeData *data,
                              size_t count) {
  if (!are_in(graph, from, count) || !are_in(graph, to, count)) return CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at < count; at++) {
    if (from[at] == to[at] || has_edge(from[at], to[at]) ||
        check_edge(from[at], to[at]->work.type, data ? &data[at] : NULL))
      return CUDA_ERROR_INVALID_VALUE;
  }
  for (size_t at = 0; at < count; at++)
    add_dependency(&to[at]->dependencies, from[at], data ? &data[at] : NULL);
  return CUDA_SUCCESS;
}

/* A real GPU removes an edge whatever its data. */
int cuGraphRemoveDependencies(Graph *graph, Node **from, Node **to, size_t count) {
  if (!are_in(graph, from, count) || !are_in(graph, to, count)) return CUDA_ERROR_INVALID_VALUE;
  if (has_memory_nodes(graph)) return CUDA_ERROR_NOT_SUPPORTED;
  for (size_t at = 0; at < count; at++) {
    if (!has_edge(from[at], to[at])) return CUDA_ERROR_INVALID_VALUE;
  }
  for (size_t at = 0; at < count; at++) remove_dependency(&to[at]->dependencies, from[at]);
  return CUDA_SUCCESS;
}

int cuGraphAddDependencies(Graph *graph, Node **from, Node **to, size_t count) {
  return cuGraphAddDependencies_v2(graph, from, to, NULL, count);
}

int cuGraphRemoveDependencies_v2(Graph *graph, Node **from, Node **to,
                                 UNUSED const CUgraphEdgeData *data, size_t count) {
  return cuGraphRemoveDependencies(graph, from, to, count);
}
