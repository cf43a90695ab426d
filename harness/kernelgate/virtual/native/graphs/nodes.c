/* The driver: every kind of node but the kernel's, and the calls that take a node of any kind. */
#include "nodes.h"

#include "calls.h"
#include "driver.h"
#include "errors.h"
#include "pools.h"
#include "transfers.h"

int put_copy(Place place, const cudaMemcpy3DParms *copy) {
  Work work;
  int code = check_place(place, CU_GRAPH_NODE_TYPE_MEMCPY, copy);
  if (!code) code = copy_work(&work, copy);
  if (!code && place.is_in_instance && !is_linear(copy)) code = CUDA_ERROR_INVALID_VALUE;
  return code ? code : put_work(place, work);
}

static int put_driver_copy(Place place, const CUDA_MEMCPY3D *given) {
  cudaMemcpy3DParms copy;
  int code = runtime_copy_of(&copy, given);
  return code ? code : put_copy(place, &copy);
}

int cuGraphAddMemcpyNode(NEW_NODE, const CUDA_MEMCPY3D *copy) {
  return put_driver_copy(ADDED, copy);
}

int cuGraphMemcpyNodeSetParams(Node *node, const CUDA_MEMCPY3D *copy) {
  return put_driver_copy(in_graph(node), copy);
}

int cuGraphExecMemcpyNodeSetParams(Instance *instance, Node *node, const CUDA_MEMCPY3D *copy) {
  return put_driver_copy(in_instance(instance, node), copy);
}

int cuGraphMemcpyNodeGetParams(const Node *node, CUDA_MEMCPY3D *out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_MEMCPY)) return CUDA_ERROR_INVALID_VALUE;
  *out = driver_copy_of(&node->work.copy);
  return CUDA_SUCCESS;
}

static int put_fill(Place place, const cudaMemsetParams *fill) {
  Work work;
  int code = check_place(place, CU_GRAPH_NODE_TYPE_MEMSET, fill);
  if (!code) code = fill_work(&work, *fill);
  return code ? code : put_work(place, work);
}

int cuGraphAddMemsetNode(NEW_NODE, const cudaMemsetParams *fill) { return put_fill(ADDED, fill); }

int cuGraphMemsetNodeSetParams(Node *node, const cudaMemsetParams *fill) {
  return put_fill(in_graph(node), fill);
}

int cuGraphExecMemsetNodeSetParams(Instance *instance, Node *node, const cudaMemsetParams *fill) {
  return put_fill(in_instance(instance, node), fill);
}

int cuGraphMemsetNodeGetParams(const Node *node, cudaMemsetParams *out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_MEMSET)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.fill;
  return CUDA_SUCCESS;
}

static int put_host(Place place, const CUDA_HOST_NODE_PARAMS *call) {
  int code = check_place(place, CU_GRAPH_NODE_TYPE_HOST, call && call->fn ? call : NULL);
  return code ? code : put_work(place, host_work(*call));
}

int cuGraphAddHostNode(NEW_NODE, const CUDA_HOST_NODE_PARAMS *call) {
  return put_host(ADDED, call);
}

int cuGraphHostNodeSetParams(Node *node, const CUDA_HOST_NODE_PARAMS *call) {
  return put_host(in_graph(node), call);
}

int cuGraphExecHostNodeSetParams(Instance *instance, Node *node,
                                 const CUDA_HOST_NODE_PARAMS *call) {
  return put_host(in_instance(instance, node), call);
}

int cuGraphHostNodeGetParams(const Node *node, CUDA_HOST_NODE_PARAMS *out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_HOST)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.host;
  return CUDA_SUCCESS;
}

static void run_child(const Work *work) { replay(work->child); }

/* The node gets a copy of the child, unless the program `moves` the child itself into it. */
static int put_child(Place place, Graph *child, bool moves) {
  int code = check_place(place, CU_GRAPH_NODE_TYPE_GRAPH, is_graph(child) ? child : NULL);
  if (code) return code;
  if (place.is_in_instance) {
    bool fails = update_graph(child_of(place.node), child, 0).result;
    return fails ? CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE : CUDA_SUCCESS;
  }
  if (child == place.graph || (moves && child->is_child)) return CUDA_ERROR_INVALID_VALUE;
  if (!moves && has_memory_nodes(child)) return CUDA_ERROR_NOT_SUPPORTED;
  if (!moves) child = copy_graph(child);
  return put_work(place,
                  (Work){.run = run_child, .type = CU_GRAPH_NODE_TYPE_GRAPH, .child = child});
}

int cuGraphAddChildGraphNode(NEW_NODE, Graph *child) { return put_child(ADDED, child, false); }

int cuGraphExecChildGraphNodeSetParams(Instance *instance, Node *node, Graph *child) {
  return put_child(in_instance(instance, node), child, false);
}

int cuGraphChildGraphNodeGetGraph(const Node *node, Graph **out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_GRAPH)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.child;
  return CUDA_SUCCESS;
}

static int put_empty(Place place) {
  Work work = {.run = run_nothing, .type = CU_GRAPH_NODE_TYPE_EMPTY};
  int code = check_place(place, work.type, &work);
  return code ? code : put_work(place, work);
}

int cuGraphAddEmptyNode(NEW_NODE) { return put_empty(ADDED); }

static int put_event(Place place, int type, Event *event) {
  int code = check_place(place, type, event);
  return code ? code : put_work(place, event_work(type, event));
}

int cuGraphAddEventRecordNode(NEW_NODE, Event *event) {
  if (event) ensure_runtime_context();
  return put_event(ADDED, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}

int cuGraphEventRecordNodeSetEvent(Node *node, Event *event) {
  return put_event(in_graph(node), CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}

int cuGraphExecEventRecordNodeSetEvent(Instance *instance, Node *node, Event *event) {
  return put_event(in_instance(instance, node), CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}

int cuGraphEventRecordNodeGetEvent(const Node *node, Event **out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.event;
  return CUDA_SUCCESS;
}

int cuGraphAddEventWaitNode(NEW_NODE, Event *event) {
  return put_event(ADDED, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}

int cuGraphEventWaitNodeSetEvent(Node *node, Event *event) {
  return put_event(in_graph(node), CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}

int cuGraphExecEventWaitNodeSetEvent(Instance *instance, Node *node, Event *event) {
  return put_event(in_instance(instance, node), CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}

int cuGraphEventWaitNodeGetEvent(const Node *node, Event **out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.event;
  return CUDA_SUCCESS;
}

/* A node that allocates or frees cannot be changed. */
static int check_memory_place(Place place, int type, const void *parameters) {
  int code = check_place(place, type, parameters);
  return !code && place.node ? CUDA_ERROR_NOT_SUPPORTED : code;
}

static int put_allocation(Place place, CUDA_MEM_ALLOC_NODE_PARAMS *request) {
  Work work;
  int code = check_memory_place(place, CU_GRAPH_NODE_TYPE_MEM_ALLOC, request);
  if (!code) code = allocation_work(&work, request, place.graph->is_being_captured);
  return code ? code : put_work(place, work);
}

static int put_free(Place place, void *start) {
  Work work;
  int code = check_memory_place(place, CU_GRAPH_NODE_TYPE_MEM_FREE, start);
  if (!code) code = free_work(&work, start, place.graph, place.graph->is_being_captured);
  return code ? code : put_work(place, work);
}

int cuGraphAddMemAllocNode(NEW_NODE, CUDA_MEM_ALLOC_NODE_PARAMS *request) {
  return put_allocation(ADDED, request);
}

int cuGraphAddMemFreeNode(NEW_NODE, void *start) { return put_free(ADDED, start); }

int cuGraphMemAllocNodeGetParams(const Node *node, CUDA_MEM_ALLOC_NODE_PARAMS *out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.memory->request;
  return CUDA_SUCCESS;
}

int cuGraphMemFreeNodeGetParams(const Node *node, void **out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_MEM_FREE)) return CUDA_ERROR_INVALID_VALUE;
  *out = node->work.memory->request.dptr;
  return CUDA_SUCCESS;
}

/* The union in a CUgraphNodeParams. */
typedef union {
  cudaKernelNodeParams kernel;
  CUDA_KERNEL_NODE_PARAMS driver_kernel;
  cudaMemcpyNodeParams copy;
  CUDA_MEMCPY_NODE_PARAMS driver_copy;
  cudaMemsetParams fill;
  CUDA_HOST_NODE_PARAMS host;
  CUDA_CHILD_GRAPH_NODE_PARAMS child;
  Event *event;
  CUDA_MEM_ALLOC_NODE_PARAMS allocation;
  void *freed;
} AnyParameters;

int put_any(Place place, CUgraphNodeParams *parameters, int runtime) {
  if (!parameters) return CUDA_ERROR_INVALID_VALUE;
  AnyParameters *given = (void *)parameters->reserved1;
  switch (parameters->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      if (runtime) return put_kernel(place, &given->kernel, runtime);
      return put_driver_kernel(place, &given->driver_kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      if (runtime) return put_copy(place, &given->copy.copyParams);
      return put_driver_copy(place, &given->driver_copy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return put_fill(place, &given->fill);
    case CU_GRAPH_NODE_TYPE_HOST:
      return put_host(place, &given->host);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return put_child(place, given->child.graph,
                       given->child.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return put_empty(place);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return put_event(place, parameters->type, given->event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return put_allocation(place, &given->allocation);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return put_free(place, given->freed);
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
      return unmodelled_in_driver("a graph's node for an external semaphore");
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return unmodelled_in_driver("a graph's node for a batch of memory operations");
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return unmodelled_in_driver("a graph's conditional node");
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

int cuGraphAddNode_v2(Node **out, Graph *graph, Node **after, CUgraphEdgeData *data, size_t count,
                      CUgraphNodeParams *parameters) {
  return put_any(added(out, graph, (Dependencies){after, data, count}), parameters, THROUGH_DRIVER);
}

int cuGraphAddNode(NEW_NODE, CUgraphNodeParams *parameters) {
  return put_any(ADDED, parameters, THROUGH_DRIVER);
}

int cuGraphNodeSetParams(Node *node, CUgraphNodeParams *parameters) {
  return put_any(in_graph(node), parameters, THROUGH_DRIVER);
}

int cuGraphExecNodeSetParams(Instance *instance, Node *node, CUgraphNodeParams *parameters) {
  return put_any(in_instance(instance, node), parameters, THROUGH_DRIVER);
}
