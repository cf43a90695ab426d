/* The driver: updating an instance from a graph of the same topology.
 *
 * The nodes are paired as CUDA pairs them: the nodes that nothing depends on in the order of their
 * creation, and then each pair's dependencies in the order of their edges. */
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "nodes.h"
#include "running.h"
#include "support.h"
#include "transfers.h"

typedef CUgraphExecUpdateResultInfo Outcome;

/* The pairs of two graphs. `partners` has the new node for each of the instance's, by its index,
 * and `is_taken` says which new nodes are in a pair. `found` lists the instance's paired nodes. */
typedef struct {
  Node **partners, **found;
  bool *is_taken;
  size_t count;
} Pairing;

static bool is_same_side(cudaPitchedPtr one, cudaPos at, cudaPitchedPtr other, cudaPos other_at) {
  return one.ptr == other.ptr && one.pitch == other.pitch && one.ysize == other.ysize &&
         !memcmp(&at, &other_at, sizeof at);
}

static bool can_change_copy(const cudaMemcpy3DParms *old, const cudaMemcpy3DParms *new) {
  if (is_linear(old) && is_linear(new)) return true;
  return !memcmp(&old->extent, &new->extent, sizeof old->extent) &&
         is_same_side(old->srcPtr, old->srcPos, new->srcPtr, new->srcPos) &&
         is_same_side(old->dstPtr, old->dstPos, new->dstPtr, new->dstPos);
}

static bool can_change_fill(const cudaMemsetParams *old, const cudaMemsetParams *new) {
  if (old->height == 1 && new->height == 1) return true;
  return old->width == new->width && old->height == new->height && old->pitch == new->pitch &&
         old->elementSize == new->elementSize;
}

bool can_change_transfer(const Work *old, const Work *new) {
  if (old->type == CU_GRAPH_NODE_TYPE_MEMCPY) return can_change_copy(&old->copy, &new->copy);
  return old->type != CU_GRAPH_NODE_TYPE_MEMSET || can_change_fill(&old->fill, &new->fill);
}

static int attribute_of(const Work *work, int id) {
  const Launch *launch = launch_in(work);
  return launch ? launch->attributes[id].val.priority : 0;
}

static bool differ_in(int id, const Work *old, const Work *new) {
  return attribute_of(old, id) != attribute_of(new, id);
}

static int result_of_change(const Work *old, const Work *new, uint64_t flags) {
  if (old->type != new->type) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
  if (!can_change_transfer(old, new)) return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
  bool uses_priorities = flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  if (differ_in(cudaLaunchAttributeCooperative, old, new) ||
      (uses_priorities && differ_in(cudaLaunchAttributePriority, old, new)))
    return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
  return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

/* Pairs the two nodes. Returns false if either is in another pair. */
static bool pair(Pairing *pairing, Node *own, Node *node) {
  if (pairing->partners[own->index]) return pairing->partners[own->index] == node;
  if (pairing->is_taken[node->index]) return false;
  pairing->is_taken[node->index] = true;
  pairing->partners[own->index] = node;
  pairing->found[pairing->count++] = own;
  return true;
}

/* Returns the nodes that nothing depends on, in an array that ends with NULL. */
static Node **sinks_of(const Graph *graph) {
  Node **sinks = allocated(calloc(graph->count + 1, sizeof *sinks));
  for (size_t at = 0; at < graph->count; at++) sinks[at] = graph->nodes[at];
  for (size_t at = 0; at < graph->count; at++) {
    const Dependencies *after = &graph->nodes[at]->dependencies;
    for (size_t edge = 0; edge < after->count; edge++) sinks[after->nodes[edge]->index] = NULL;
  }
  size_t count = 0;
  for (size_t at = 0; at < graph->count; at++) {
    if (sinks[at]) sinks[count++] = sinks[at];
  }
  sinks[count] = NULL;
  return sinks;
}

static bool pair_sinks(Pairing *pairing, const Graph *own, const Graph *graph) {
  Node **own_sinks = sinks_of(own), **sinks = sinks_of(graph);
  size_t at = 0;
  for (; own_sinks[at] && sinks[at]; at++) pair(pairing, own_sinks[at], sinks[at]);
  bool are_as_many = !own_sinks[at] && !sinks[at];
  free(own_sinks);
  free(sinks);
  return are_as_many;
}

static Outcome changed_topology(Node *node, Node *dependency) {
  return (Outcome){CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, node, dependency};
}

static Outcome pair_all(Pairing *pairing, const Graph *own, const Graph *graph) {
  if (own->count != graph->count || !pair_sinks(pairing, own, graph))
    return changed_topology(NULL, NULL);
  for (size_t at = 0; at < pairing->count; at++) {
    Node *node = pairing->partners[pairing->found[at]->index];
    const Dependencies *old = &pairing->found[at]->dependencies, *new = &node->dependencies;
    if (old->count != new->count) return changed_topology(node, NULL);
    for (size_t edge = 0; edge < old->count; edge++) {
      if (memcmp(&old->data[edge], &new->data[edge], sizeof *old->data) ||
          !pair(pairing, old->nodes[edge], new->nodes[edge]))
        return changed_topology(node, new->nodes[edge]);
    }
  }
  return (Outcome){0};
}

/* Checks the update, or with `applies` makes one that has been checked. */
static Outcome update(Graph *own, const Graph *graph, uint64_t flags, bool applies) {
  Pairing pairing = {
      .partners = allocated(calloc(own->count + 1, sizeof(Node *))),
      .found = allocated(calloc(own->count + 1, sizeof(Node *))),
      .is_taken = allocated(calloc(graph->count + 1, sizeof(bool))),
  };
  Outcome outcome = pair_all(&pairing, own, graph);
  for (size_t at = 0; at < own->count && !outcome.result; at++) {
    Node *old = own->nodes[at], *new = pairing.partners[at];
    int result = result_of_change(&old->work, &new->work, flags);
    if (result) {
      outcome = (Outcome){.result = result, .errorNode = new};
    } else if (child_of(old)) {
      outcome = update(child_of(old), child_of(new), flags, applies);
    } else if (applies) {
      share_work(old, new);
    }
  }
  if (applies) replace_references(own, graph);
  free(pairing.partners);
  free(pairing.found);
  free(pairing.is_taken);
  return outcome;
}

Outcome update_graph(Graph *own, const Graph *graph, uint64_t flags) {
  Outcome outcome = update(own, graph, flags, false);
  return outcome.result ? outcome : update(own, graph, flags, true);
}

int cuGraphExecUpdate_v2(Instance *instance, const Graph *graph, Outcome *out) {
  if (out) *out = (Outcome){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
  if (!instance || !is_graph(graph)) return CUDA_ERROR_INVALID_VALUE;
  ensure_runtime_context();
  Outcome outcome = update_graph(instance->graph, graph, instance->flags);
  if (out) *out = outcome;
  return outcome.result ? CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE : CUDA_SUCCESS;
}

int cuGraphExecUpdate(Instance *instance, const Graph *graph, void **error_node, int *result) {
  Outcome outcome;
  int code = cuGraphExecUpdate_v2(instance, graph, &outcome);
  if (error_node) *error_node = outcome.errorNode;
  if (result) *result = outcome.result;
  return code;
}
