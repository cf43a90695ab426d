/* The runtime: the graph calls that differ from the driver's. */
#include "driver.h"
#include "nodes.h"
#include "real_runtime.h"
#include "runtime.h"
#include "transfers.h"

static int runtime_major(void) { return runtime_version() / VERSION_PER_MAJOR; }

int rtGraphAddKernelNode(NEW_NODE, const cudaKernelNodeParams *given) {
  return put_kernel(ADDED, given, runtime_major());
}

int rtGraphKernelNodeSetParams(Node *node, const cudaKernelNodeParams *given) {
  return put_kernel(in_graph(node), given, runtime_major());
}

int rtGraphExecKernelNodeSetParams(Instance *instance, Node *node,
                                   const cudaKernelNodeParams *given) {
  return put_kernel(in_instance(instance, node), given, runtime_major());
}

int rtGraphKernelNodeGetParams(Node *node, cudaKernelNodeParams *out) {
  return get_kernel(node, out, runtime_major());
}

static int put_pitched(Place place, const cudaMemcpy3DParms *copy) {
  int code = check_pitches(copy);
  return code ? code : put_copy(place, copy);
}

int rtGraphAddMemcpyNode(NEW_NODE, const cudaMemcpy3DParms *copy) {
  return put_pitched(ADDED, copy);
}

int rtGraphMemcpyNodeSetParams(Node *node, const cudaMemcpy3DParms *copy) {
  return put_pitched(in_graph(node), copy);
}

int rtGraphExecMemcpyNodeSetParams(Instance *instance, Node *node, const cudaMemcpy3DParms *copy) {
  return put_pitched(in_instance(instance, node), copy);
}

int rtGraphMemcpyNodeGetParams(const Node *node, cudaMemcpy3DParms *out) {
  if (!out || !has_type(node, CU_GRAPH_NODE_TYPE_MEMCPY)) return cudaErrorInvalidValue;
  *out = node->work.copy;
  return cudaSuccess;
}

static int put_linear(Place place, void *to, const void *from, size_t size, int kind) {
  if (size && (unsigned)kind > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
  cudaMemcpy3DParms copy = linear_copy(to, from, size, kind);
  return put_copy(place, &copy);
}

int rtGraphAddMemcpyNode1D(NEW_NODE, void *to, const void *from, size_t size, int kind) {
  return put_linear(ADDED, to, from, size, kind);
}

int rtGraphMemcpyNodeSetParams1D(Node *node, void *to, const void *from, size_t size, int kind) {
  return put_linear(in_graph(node), to, from, size, kind);
}

int rtGraphExecMemcpyNodeSetParams1D(Instance *instance, Node *node, void *to, const void *from,
                                     size_t size, int kind) {
  return put_linear(in_instance(instance, node), to, from, size, kind);
}

/* Finds the `size` bytes at `offset` in a variable. A copy of them must have the kind `with_host`,
 * or one that does not name the host. */
static int find_bytes(char **out, const void *symbol, size_t size, size_t offset, int kind,
                      int with_host) {
  if (kind != with_host && kind != cudaMemcpyDeviceToDevice && kind != cudaMemcpyDefault)
    return cudaErrorInvalidMemcpyDirection;
  size_t whole;
  int code = rtGetSymbolSize(&whole, symbol);
  if (!code) code = rtGetSymbolAddress((void **)out, symbol);
  if (code) return code;
  *out += offset;
  return span_of(1, offset, size) > whole ? cudaErrorInvalidValue : cudaSuccess;
}

static int put_to_symbol(Place place, const void *symbol, const void *from, size_t size,
                         size_t offset, int kind) {
  char *to;
  int code = find_bytes(&to, symbol, size, offset, kind, cudaMemcpyHostToDevice);
  return code ? code : put_linear(place, to, from, size, kind);
}

static int put_from_symbol(Place place, void *to, const void *symbol, size_t size, size_t offset,
                           int kind) {
  char *from;
  int code = find_bytes(&from, symbol, size, offset, kind, cudaMemcpyDeviceToHost);
  return code ? code : put_linear(place, to, from, size, kind);
}

int rtGraphAddMemcpyNodeToSymbol(NEW_NODE, const void *symbol, const void *from, size_t size,
                                 size_t offset, int kind) {
  return put_to_symbol(ADDED, symbol, from, size, offset, kind);
}

int rtGraphMemcpyNodeSetParamsToSymbol(Node *node, const void *symbol, const void *from,
                                       size_t size, size_t offset, int kind) {
  return put_to_symbol(in_graph(node), symbol, from, size, offset, kind);
}

int rtGraphExecMemcpyNodeSetParamsToSymbol(Instance *instance, Node *node, const void *symbol,
                                           const void *from, size_t size, size_t offset, int kind) {
  return put_to_symbol(in_instance(instance, node), symbol, from, size, offset, kind);
}

int rtGraphAddMemcpyNodeFromSymbol(NEW_NODE, void *to, const void *symbol, size_t size,
                                   size_t offset, int kind) {
  return put_from_symbol(ADDED, to, symbol, size, offset, kind);
}

int rtGraphMemcpyNodeSetParamsFromSymbol(Node *node, void *to, const void *symbol, size_t size,
                                         size_t offset, int kind) {
  return put_from_symbol(in_graph(node), to, symbol, size, offset, kind);
}

int rtGraphExecMemcpyNodeSetParamsFromSymbol(Instance *instance, Node *node, void *to,
                                             const void *symbol, size_t size, size_t offset,
                                             int kind) {
  return put_from_symbol(in_instance(instance, node), to, symbol, size, offset, kind);
}

int rtGraphNodeSetParams(Node *node, CUgraphNodeParams *parameters) {
  return put_any(in_graph(node), parameters, runtime_major());
}

int rtGraphExecNodeSetParams(Instance *instance, Node *node, CUgraphNodeParams *parameters) {
  return put_any(in_instance(instance, node), parameters, runtime_major());
}

int rtGraphAddNode_v2(Node **out, Graph *graph, Node **after, CUgraphEdgeData *data, size_t count,
                      CUgraphNodeParams *parameters) {
  return put_any(added(out, graph, (Dependencies){after, data, count}), parameters,
                 runtime_major());
}

/* In CUDA 13 the calls below have the parameters of their `_v2`, with the data of edges. In CUDA 12
 * they lack that parameter, so each one after it comes a place earlier. */
static bool takes_edge_data(void) { return runtime_version() >= CUDA_13_0; }

int rtGraphAddNode(Node **out, Graph *graph, Node **after, void *fourth, void *fifth, void *sixth) {
  if (takes_edge_data()) return rtGraphAddNode_v2(out, graph, after, fourth, (size_t)fifth, sixth);
  return rtGraphAddNode_v2(out, graph, after, NULL, (size_t)fourth, fifth);
}

int rtGraphGetEdges(const Graph *graph, Node **from, Node **to, void *fourth, void *fifth) {
  if (takes_edge_data()) return cuGraphGetEdges_v2(graph, from, to, fourth, fifth);
  return cuGraphGetEdges_v2(graph, from, to, NULL, fourth);
}

int rtGraphNodeGetDependencies(const Node *node, Node **out, void *third, void *fourth) {
  if (takes_edge_data()) return cuGraphNodeGetDependencies_v2(node, out, third, fourth);
  return cuGraphNodeGetDependencies_v2(node, out, NULL, third);
}

int rtGraphNodeGetDependentNodes(const Node *node, Node **out, void *third, void *fourth) {
  if (takes_edge_data()) return cuGraphNodeGetDependentNodes_v2(node, out, third, fourth);
  return cuGraphNodeGetDependentNodes_v2(node, out, NULL, third);
}

int rtGraphAddDependencies(Graph *graph, Node **from, Node **to, void *fourth, size_t fifth) {
  if (takes_edge_data()) return cuGraphAddDependencies_v2(graph, from, to, fourth, fifth);
  return cuGraphAddDependencies_v2(graph, from, to, NULL, (size_t)fourth);
}

int rtGraphRemoveDependencies(Graph *graph, Node **from, Node **to, void *fourth, size_t fifth) {
  if (takes_edge_data()) return cuGraphRemoveDependencies_v2(graph, from, to, fourth, fifth);
  return cuGraphRemoveDependencies_v2(graph, from, to, NULL, (size_t)fourth);
}

int rtStreamUpdateCaptureDependencies(void *stream, Node **nodes, void *third, size_t fourth,
                                      unsigned fifth) {
  if (takes_edge_data())
    return cuStreamUpdateCaptureDependencies_v2(stream, nodes, third, fourth, fifth);
  return cuStreamUpdateCaptureDependencies_v2(stream, nodes, NULL, (size_t)third, fourth);
}
