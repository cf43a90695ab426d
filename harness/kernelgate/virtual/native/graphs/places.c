/* Finds the place that a call puts a node's work in, and puts it there. */
#include "nodes.h"
#include "support.h"

Place added(Node **out, Graph *graph, Dependencies after) {
  int error = out ? check_dependencies(graph, after) : CUDA_ERROR_INVALID_VALUE;
  return (Place){.error = error, .graph = graph, .after = after, .out = out};
}

Place in_graph(Node *node) {
  return (Place){.error = node ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, .node = node};
}

static Node *find_copy(const Graph *graph, const Node *original) {
  Node *found = NULL;
  for (size_t at = 0; at < graph->count && !found; at++) {
    Node *node = graph->nodes[at];
    if (node->original == original->id) return node;
    if (child_of(node)) found = find_copy(child_of(node), original);
  }
  return found;
}

Place in_instance(const Instance *instance, const Node *node) {
  Place place = in_graph(instance && node ? find_copy(instance->graph, node) : NULL);
  place.is_in_instance = true;
  return place;
}

bool has_type(const Node *node, int type) { return node && node->work.type == type; }

int check_place(Place place, int type, const void *parameters) {
  if (place.error) return place.error;
  if (!parameters || (place.node && !has_type(place.node, type))) return CUDA_ERROR_INVALID_VALUE;
  int code = CUDA_SUCCESS;
  for (size_t at = 0; place.after.data && at < place.after.count && !code; at++)
    code = check_edge(place.after.nodes[at], type, &place.after.data[at]);
  return code;
}

int put_work(Place place, Work work) {
  if (place.is_in_instance && !can_change_transfer(&place.node->work, &work))
    return CUDA_ERROR_INVALID_VALUE;
  if (place.node) {
    set_work(place.node, work);
    return CUDA_SUCCESS;
  }
  /* Another thread may be capturing into the same graph. */
  LOCKED;
  *place.out = add_node(place.graph, work, place.after);
  return CUDA_SUCCESS;
}
