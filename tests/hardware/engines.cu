// Graphs, memory pools, pitched memory, occupancy and batched cuBLAS, with valid and invalid calls.
// The program prints sm90/engines.tsv: each row's expressions, and then the value of each.
#include <cublas_v2.h>
#include <cuda.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <vector>

__global__ void add(int* p, int amount) { if (!threadIdx.x && !blockIdx.x) *p += amount; }
__global__ void times(int* p, int factor) { if (!threadIdx.x && !blockIdx.x) *p *= factor; }
__global__ void __launch_bounds__(200) bounded(int* p) { *p = 1; }
__global__ void tiled(int* p) {
  __shared__ int tile[5000];
  tile[threadIdx.x] = *p;
  __syncthreads();
  p[1] = tile[*p];
}
__global__ void __cluster_dims__() clustered(int* p, int amount) { if (!threadIdx.x && !blockIdx.x) *p += amount; }
__device__ int variable[4];

using Node = cudaGraphNode_t;
using Nodes = std::vector<Node>;
const auto ANY = cudaMemcpyDefault, UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
const auto GLOBAL = cudaStreamCaptureModeGlobal;
const size_t MIB = 1 << 20;

// Each row starts with these made anew. `data`, `spare` and `pinned` have 4096 bytes of zeros, and
// byte i of `host` is i + 1.
int *data, *spare, *pinned;
unsigned char host[4096];
cudaStream_t stream, side;
cudaEvent_t event, later;
cudaGraph_t graph, second;
cudaMemPool_t pool, usual;
CUcontext context;
cublasHandle_t blas;
int calls;

// The calls write their results to these.
Node a, b, c, d, list[8], ends[8];
cudaGraph_t third;
cudaGraphExec_t exec;
cudaGraphEdgeData edges[8];
cudaGraphNodeType type;
cudaGraphExecUpdateResultInfo info;
cudaGraphInstantiateParams how;
cudaKernelNodeParams launch;
CUDA_KERNEL_NODE_PARAMS driven;
cudaMemcpy3DParms copy;
CUDA_MEMCPY3D copy3;
cudaMemsetParams fill;
cudaHostNodeParams callback;
cudaMemAllocNodeParams allocation;
cudaLaunchAttributeValue option;
cudaUserObject_t object;
cudaStreamCaptureStatus status;
cudaMemAccessFlags granted;
cudaPitchedPtr volume;
const Node* frontier;
void *out, *more;
size_t count, pitch;
unsigned long long flags;
unsigned enabled;
int grid, block;

template <class T>
T* kept(T value) { return new T(value); }
CUdeviceptr at(const void* p, size_t offset = 0) { return CUdeviceptr(p) + offset; }

long value(const void* address = data) {
  int found = 0;
  int code = cudaDeviceSynchronize() ?: cudaMemcpy(&found, address, sizeof found, ANY);
  return code ? -code : found;
}

// Returns a checksum of `data`, in which both the value and the place of each byte count.
long digest() {
  unsigned char bytes[4096];
  if (int code = cudaDeviceSynchronize() ?: cudaMemcpy(bytes, data, sizeof bytes, ANY)) return -code;
  long sum = 0;
  for (size_t i = 0; i < sizeof bytes; i++) sum += (i + 1) * bytes[i];
  return sum;
}

// Graphs.

cudaKernelNodeParams* adds(int amount, int threads = 1, unsigned shared = 0, void* p = data,
                           void (*function)(int*, int) = add) {
  void** arguments = new void*[2]{kept(p), kept(amount)};
  return kept(cudaKernelNodeParams{(void*)function, dim3(1), dim3(threads), shared, arguments});
}
cudaKernelNodeParams* multiplies(int factor) { return adds(factor, 1, 0, data, times); }

CUfunction function_of(const void* kernel) {
  CUfunction function;
  cudaGetFuncBySymbol(&function, kernel);
  return function;
}

CUDA_KERNEL_NODE_PARAMS* driver_adds(int amount, unsigned threads = 1) {
  return kept(CUDA_KERNEL_NODE_PARAMS{function_of((void*)add), 1, 1, 1, threads, 1, 1, 0, adds(amount)->kernelParams});
}

int kernel(Node& node, Nodes after, cudaKernelNodeParams* p, cudaGraph_t in = graph) {
  return cudaGraphAddKernelNode(&node, in, after.data(), after.size(), p);
}
int empty(Node& node, Nodes after = {}, cudaGraph_t in = graph) {
  return cudaGraphAddEmptyNode(&node, in, after.data(), after.size());
}
cudaMemsetParams* fills(unsigned value, unsigned element, size_t width, size_t height = 1, size_t pitch = 0, void* to = data) {
  return kept(cudaMemsetParams{to, pitch, value, element, width, height});
}
int memset_node(Node& node, cudaMemsetParams* p, cudaGraph_t in = graph) {
  return cudaGraphAddMemsetNode(&node, in, nullptr, 0, p);
}
int copy_node(Node& node, void* to, const void* from, size_t size, cudaGraph_t in = graph) {
  return cudaGraphAddMemcpyNode1D(&node, in, nullptr, 0, to, from, size, ANY);
}
void counts(void* amount) { calls += int(intptr_t(amount)); }
cudaHostNodeParams* counting(intptr_t amount) { return kept(cudaHostNodeParams{counts, (void*)amount}); }
int called() { return cudaDeviceSynchronize(), usleep(50000), calls; }

int alloc_node(Node& node, size_t size = 4096, cudaGraph_t in = graph) {
  allocation = {{cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice}}};
  allocation.bytesize = size;
  int code = cudaGraphAddMemAllocNode(&node, in, nullptr, 0, &allocation);
  out = allocation.dptr;
  return code;
}
int free_node(Node& node, Nodes after, void* start, cudaGraph_t in = graph) {
  return cudaGraphAddMemFreeNode(&node, in, after.data(), after.size(), start);
}
// Adds nodes that allocate, fill with `value`, and copy to `data`. `c` is the last.
int scratch(int value) {
  return alloc_node(a) ?: cudaGraphAddMemsetNode(&b, graph, &a, 1, fills(value, 4, 1, 1, 0, out))
      ?: int(cudaGraphAddMemcpyNode1D(&c, graph, &b, 1, data, out, 4, ANY));
}

cudaGraphNodeParams* any_node(cudaGraphNodeType type) {
  auto* p = (cudaGraphNodeParams*)calloc(1, sizeof(cudaGraphNodeParams));
  p->type = type;
  return p;
}
cudaGraphNodeParams* any_adds(int amount) {
  auto* p = any_node(cudaGraphNodeTypeKernel);
  memcpy((void*)&p->kernel, adds(amount), sizeof p->kernel);
  return p;
}
cudaGraphNodeParams* any_copy(cudaMemcpy3DParms* given) {
  auto* p = any_node(cudaGraphNodeTypeMemcpy);
  p->memcpy.copyParams = *given;
  return p;
}
cudaGraphNodeParams* any_free(void* start) {
  auto* p = any_node(cudaGraphNodeTypeMemFree);
  p->free.dptr = start;
  return p;
}
cudaGraphNodeParams* any_child(cudaGraph_t child, int moves) {
  auto* p = any_node(cudaGraphNodeTypeGraph);
  p->graph = {child, cudaGraphChildGraphNodeOwnership(moves)};
  return p;
}
CUgraphNodeParams* driver_any_adds(int amount) {
  auto* p = (CUgraphNodeParams*)any_node(cudaGraphNodeTypeKernel);
  memcpy(&p->kernel, driver_adds(amount), sizeof p->kernel);
  return p;
}

int add_edge(Node from, Node to, cudaGraphEdgeData* edge = nullptr) { return cudaGraphAddDependencies(graph, &from, &to, edge, 1); }
int remove_edge(Node from, Node to) { return cudaGraphRemoveDependencies(graph, &from, &to, nullptr, 1); }
cudaGraphEdgeData* programmatic() { return kept(cudaGraphEdgeData{cudaGraphKernelNodePortProgrammatic, 0, cudaGraphDependencyTypeProgrammatic}); }
long nodes_in(cudaGraph_t of = graph) { return count = 8, -cudaGraphGetNodes(of, list, &count) ?: long(count); }
long edges_in(cudaGraph_t of = graph) { return count = 8, -cudaGraphGetEdges(of, list, ends, edges, &count) ?: long(count); }
// Counts the edges with the form of cuGraphGetEdges that this version of CUDA has.
long edges_by(int version) {
  int (*query)(cudaGraph_t, void*, void*, void*, void*);
  count = 0;
  if (int code = cuGetProcAddress("cuGraphGetEdges", (void**)&query, version, 0, nullptr)) return -code;
  return -(version < 12030 ? query(graph, 0, 0, &count, 0) : query(graph, 0, 0, 0, &count)) ?: long(count);
}
int type_of(Node node) { return -cudaGraphNodeGetType(node, &type) ?: type; }
int make(unsigned long long flags = 0) { return cudaGraphInstantiate(&exec, graph, flags); }
long again() { return -cudaGraphLaunch(exec, stream) ?: value(); }
long run() { return -make() ?: again(); }
int update() { return info = {}, cudaGraphExecUpdate(exec, second, &info); }
int begin() { return cudaStreamBeginCapture(stream, GLOBAL); }
int end(cudaGraph_t& into = graph) { return cudaStreamEndCapture(stream, &into); }
int launched(int amount, cudaStream_t on = stream, void (*function)(int*, int) = add, void* p = data) {
  function<<<1, 1, 0, on>>>((int*)p, amount);
  return cudaGetLastError();
}
int launched_early(int amount) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {1, 1, 0, stream, &early, 1};
  return cudaLaunchKernelEx(&config, add, spare, amount);
}
long leaves(cudaStream_t of = stream) {
  return -cudaStreamGetCaptureInfo(of, &status, nullptr, &third, &frontier, nullptr, &count) ?: long(count);
}
int waits(cudaStream_t waiter, cudaStream_t on) { return cudaEventRecord(event, on) ?: cudaStreamWaitEvent(waiter, event); }
int set_option(Node node, cudaLaunchAttributeID id, int x, unsigned y = 0, unsigned z = 0) {
  cudaLaunchAttributeValue given = {};
  given.clusterDim = {unsigned(x), y, z};
  return cudaGraphKernelNodeSetAttribute(node, id, &given);
}
int get_option(Node node, cudaLaunchAttributeID id) { return option = {}, -cudaGraphKernelNodeGetAttribute(node, id, &option) ?: option.priority; }
int new_object(unsigned references = 1, unsigned flags = 1) { return cudaUserObjectCreate(&object, (void*)1, counts, references, flags); }
long graph_memory(cudaGraphMemAttributeType which) { return -cudaDeviceGetGraphMemAttribute(0, which, &count) ?: long(count); }

// Pools.

int new_pool(size_t most = 0, int device = 0, int kind = cudaMemAllocationTypePinned, int place = cudaMemLocationTypeDevice) {
  cudaMemPoolProps p = {cudaMemAllocationType(kind), cudaMemHandleTypeNone, {cudaMemLocationType(place), device}, nullptr, most};
  return cudaMemPoolCreate(&pool, &p);
}
long figure(int which, cudaMemPool_t of = pool) { return count = 0, -cudaMemPoolGetAttribute(of, cudaMemPoolAttr(which), &count) ?: long(count); }
int set_figure(int which, size_t to) { return cudaMemPoolSetAttribute(pool, cudaMemPoolAttr(which), &to); }
long used() { return figure(cudaMemPoolAttrUsedMemCurrent); }
long reserved() { return figure(cudaMemPoolAttrReservedMemCurrent); }
int take(size_t size, void*& to = out) { return cudaMallocFromPoolAsync(&to, size, pool, stream); }
int give(void* start = out) { return cudaFreeAsync(start, stream); }
int wait() { return cudaStreamSynchronize(stream); }
int allow(int flags, int device = 0) {
  cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, device}, cudaMemAccessFlags(flags)};
  return cudaMemPoolSetAccess(pool, &access, 1);
}
cudaMemLocation* on_device(int device = 0) { return kept(cudaMemLocation{cudaMemLocationTypeDevice, device}); }
int memory_type(void* p) { cudaPointerAttributes found; return -cudaPointerGetAttributes(&found, p) ?: found.type; }

// Pitched memory.

long pitch_for(size_t width, size_t height = 3) { return pitch = 7, -cudaMallocPitch(&out, &pitch, width, height) ?: long(pitch); }
long driver_pitch(size_t width, unsigned element, size_t height = 3) { return -cuMemAllocPitch((CUdeviceptr*)&out, &pitch, width, height, element) ?: long(pitch); }
long size_of(void* p) { return -cuMemGetAddressRange(nullptr, &count, at(p)) ?: long(count); }
cudaPitchedPtr box(void* p, size_t pitch, size_t rows) { return {p, pitch, pitch, rows}; }
cudaMemcpy3DParms* copies(cudaExtent extent, cudaPos to = {}, cudaPos from = {}, cudaPitchedPtr target = box(data, 64, 8), cudaMemcpyKind kind = UP) {
  return kept(cudaMemcpy3DParms{nullptr, from, box(host, 16, 4), nullptr, to, target, extent, kind});
}
cudaMemcpy3DPeerParms* peers(int device) {
  cudaMemcpy(spare, host, 4096, ANY);
  return kept(cudaMemcpy3DPeerParms{nullptr, {1, 1, 1}, box(spare, 16, 4), 0, nullptr, {}, box(data, 64, 8), device, {4, 2, 2}});
}
CUDA_MEMCPY2D* plane(size_t width, size_t height, size_t pitch, size_t x = 0, int type = CU_MEMORYTYPE_DEVICE) {
  return kept(CUDA_MEMCPY2D{1, 2, CU_MEMORYTYPE_HOST, host, 0, nullptr, 16, x, 1, CUmemorytype(type), nullptr, at(data), nullptr, pitch, width, height});
}
CUDA_MEMCPY3D* cube(size_t width, size_t height, size_t depth, size_t pitch = 64, size_t rows = 8) {
  return kept(CUDA_MEMCPY3D{1, 1, 1, 0, CU_MEMORYTYPE_HOST, host, 0, nullptr, nullptr, 16, 4,
                            2, 0, 0, 0, CU_MEMORYTYPE_DEVICE, nullptr, at(data), nullptr, nullptr, pitch, rows, width, height, depth});
}

// Occupancy.

size_t per_thread(int threads) { return threads * 100; }
int best(const void* kernel, size_t shared, int limit, CUoccupancyB2DSize sizes = nullptr, unsigned flags = 0) {
  grid = block = -1;
  return cuOccupancyMaxPotentialBlockSizeWithFlags(&grid, &block, function_of(kernel), sizes, shared, limit, flags);
}
long room(const void* kernel, int blocks, int threads) { return -cudaOccupancyAvailableDynamicSMemPerBlock(&count, kernel, blocks, threads) ?: long(count); }
int opt_in(const void* kernel, int size) { return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, size); }

// cuBLAS. Each matrix of a batch starts 64 floats after the one before it. The inputs are small
// integers with powers of two on their diagonals, so each result is exact.

const float TWO = 2, ONE = 1;
float *lefts, *rights, *results;
float** table_of(float* first) {
  float *each[] = {first + 64, first}, **pointers;
  cudaMalloc(&pointers, sizeof each);
  cudaMemcpy(pointers, each, sizeof each, ANY);
  return pointers;
}
int matrices() {
  float values[3][128];
  for (int i = 0; i < 128; i++) {
    values[0][i] = i % 64 % 5 ? i % 7 - 3 : 2;
    values[1][i] = i % 3 - 1;
    values[2][i] = i % 11;
  }
  lefts = (float*)spare, rights = lefts + 128, results = (float*)data;
  return cudaMemcpy(lefts, values, 1024, ANY) ?: cudaMemcpy(results, values[2], 512, ANY) ?: int(blas ? 0 : cublasCreate(&blas));
}
long weighed() {
  float values[128];
  if (int code = cudaDeviceSynchronize() ?: cudaMemcpy(values, data, sizeof values, ANY)) return -code;
  double sum = 0;
  for (int i = 0; i < 128; i++) sum += (i + 1) * 64.0 * values[i];
  return sum;
}
int batched(int operation, int leading = 4, int batches = 2) {
  return matrices() ?: cublasSgemmBatched(blas, cublasOperation_t(operation), CUBLAS_OP_N, 3, 2, 4, &TWO, table_of(lefts), leading, table_of(rights), 4, &ONE, table_of(results), 4, batches);
}
int solved(int side, int upper, int operation, int unit, int leading = 4) {
  return matrices() ?: cublasStrsmBatched(blas, cublasSideMode_t(side), cublasFillMode_t(upper), cublasOperation_t(operation), cublasDiagType_t(unit), 4, 3, &TWO, table_of(lefts), leading, table_of(results), 5, 2);
}

// cuBLAS prints its complaints to standard output, so the table has a descriptor of its own.
const int table = dup(STDOUT_FILENO);

struct Shown {
  template <class T>
  Shown(T value) { dprintf(table, " %ld", long(value)); }
};
#define ROW(...) {#__VA_ARGS__, [] { Shown each[] = {__VA_ARGS__}; }}
const struct { const char* name; void (*show)(); } ROWS[] = {
    // Nodes and edges.
    ROW(cudaGraphCreate(&third, 1), cudaGraphCreate(nullptr, 0), nodes_in(), run()),
    ROW(kernel(a, {}, adds(3)), kernel(b, {a}, multiplies(5)), value(), run(), again(), type_of(a)),
    ROW(kernel(a, {}, adds(3)), kernel(b, {}, multiplies(5)), add_edge(b, a), run(), again()),
    ROW(empty(a), empty(b, {a, a}), empty(b, {nullptr}), empty(c, {a}, second), empty(c, {}, nullptr), nodes_in(), cudaGraphAddEmptyNode(&b, graph, nullptr, 1)),
    ROW(empty(a), empty(b), add_edge(a, b), add_edge(a, b), add_edge(a, a), remove_edge(b, a), remove_edge(a, b), remove_edge(a, b), edges_in()),
    ROW(empty(a), empty(b, {a}), add_edge(b, a), make(), (how = {}, cudaGraphInstantiateWithParams(&exec, graph, &how)), how.result_out),
    ROW(empty(a), empty(b, {}, second), add_edge(a, b), cudaGraphAddDependencies(graph, nullptr, nullptr, nullptr, 0)),
    ROW(empty(a), empty(b, {a}), empty(c, {a}), empty(d, {c, b}), nodes_in(), list[0] == a, list[3] == d, list[4] == nullptr, edges_in(), list[0] == a, ends[0] == b, ends[3] == d),
    ROW(empty(a), empty(b), empty(c, {b, a}), count = 1, cudaGraphGetNodes(graph, list, &count), count, count = 8, cudaGraphGetRootNodes(graph, list, &count), count, count = 0, cudaGraphGetNodes(graph, list, &count), count),
    ROW(empty(a), empty(b), empty(c, {b, a}), count = 8, cudaGraphNodeGetDependencies(c, list, nullptr, &count), count, list[0] == b, cudaGraphNodeGetDependentNodes(a, nullptr, nullptr, &count), count),
    ROW(empty(a), empty(b, {a}), empty(c, {b}), cudaGraphDestroyNode(b), nodes_in(), edges_in(), cudaGraphDestroyNode(nullptr)),
    ROW(kernel(a, {}, adds(1)), kernel(b, {}, adds(2, 1, 0, spare)), add_edge(a, b, programmatic()), edges_in(), edges[0].type, edges[0].from_port, cudaGraphGetEdges(graph, list, ends, nullptr, &count), cudaGraphNodeGetDependencies(b, list, nullptr, &count), cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count), run(), remove_edge(a, b)),
    ROW(empty(a), empty(b), add_edge(a, b, programmatic())),
    ROW(kernel(a, {}, adds(3)), cudaGraphClone(&third, graph), cudaGraphNodeFindInClone(&b, a, third), b != a, cudaGraphNodeFindInClone(&c, a, second), cudaGraphKernelNodeSetParams(b, adds(4)), run(), cudaGraphInstantiate(&exec, third), again()),
    ROW(empty(a), count = 0, cudaGraphNodeGetDependencies(a, list, nullptr, &count), cudaGraphNodeGetDependentNodes(a, list, nullptr, &count), cudaGraphGetEdges(graph, list, ends, nullptr, &count), cudaGraphGetRootNodes(graph, list, &count), count = 0, cudaGraphGetNodes(second, list, &count)),
    ROW(empty(a), empty(b, {a}), count = 8, cudaGraphGetEdges(graph, list, nullptr, nullptr, &count), cudaGraphGetEdges(graph, nullptr, nullptr, edges, &count), cudaGraphGetNodes(graph, nullptr, nullptr)),

    // Kernel nodes.
    ROW(kernel(a, {}, adds(3, 1, 0, data, clustered)), set_option(a, cudaLaunchAttributeClusterDimension, 1, 1, 1), run()),
    ROW(kernel(a, {}, adds(3, 1, 0, data, clustered)), make()),
    ROW(kernel(a, {}, adds(1, 1025)), kernel(a, {}, adds(1, 0)), kernel(a, {}, adds(1, 1, 49153)), nodes_in(), make()),
    ROW(kernel(a, {}, nullptr), kernel(a, {}, adds(1, 1, 0, data, nullptr)), (launch = *adds(1), launch.kernelParams = nullptr, kernel(a, {}, &launch))),
    ROW(kernel(a, {}, adds(3, 32, 16)), cudaGraphKernelNodeGetParams(a, &launch), launch.func == (void*)add, launch.blockDim.x, launch.sharedMemBytes, *(int*)launch.kernelParams[1], launch.extra == nullptr, cuGraphKernelNodeGetParams(a, &driven), driven.func == function_of((void*)add)),
    ROW(kernel(a, {}, adds(3)), cudaGraphKernelNodeGetParams(a, &launch), *(int*)launch.kernelParams[1] = 9, cudaGraphKernelNodeSetParams(a, &launch), run()),
    ROW(kernel(a, {}, adds(3)), make(), cudaGraphKernelNodeSetParams(a, adds(4)), again(), cudaGraphDestroy(graph), again()),
    ROW(kernel(a, {}, adds(3)), cudaGraphKernelNodeSetParams(a, adds(4, 1025)), run()),
    ROW(empty(a), cudaGraphKernelNodeGetParams(a, &launch), cudaGraphKernelNodeSetParams(a, adds(1)), cudaGraphMemsetNodeGetParams(a, &fill), cudaGraphMemcpyNodeGetParams(a, &copy), cudaGraphHostNodeGetParams(a, &callback), cudaGraphChildGraphNodeGetGraph(a, &third), cudaGraphEventWaitNodeGetEvent(a, &later), get_option(a, cudaLaunchAttributePriority)),
    ROW(cuGraphAddKernelNode(&a, graph, nullptr, 0, driver_adds(3)), cuGraphAddKernelNode(&b, graph, &a, 1, driver_adds(3, 1025)), run(), cuGraphExecKernelNodeSetParams(exec, a, driver_adds(4)), again(), cudaGraphKernelNodeGetParams(a, &launch), launch.func == (void*)add),
    ROW(cudaGraphAddNode(&a, graph, nullptr, nullptr, 0, any_adds(3)), cuGraphAddNode(&b, graph, &a, nullptr, 1, driver_any_adds(4)), run(), cudaGraphExecNodeSetParams(exec, a, any_adds(10)), again(), cudaGraphNodeSetParams(b, any_adds(100)), run(), cudaGraphNodeSetParams(b, any_node(cudaGraphNodeTypeEmpty)), cudaGraphAddNode(&c, graph, nullptr, nullptr, 0, any_node(cudaGraphNodeType(99)))),
    ROW(kernel(a, {}, adds(3)), get_option(a, cudaLaunchAttributePriority), set_option(a, cudaLaunchAttributePriority, -2), get_option(a, cudaLaunchAttributePriority), get_option(a, cudaLaunchAttributeCooperative), get_option(a, cudaLaunchAttributeClusterDimension), kernel(b, {a}, adds(1)), cudaGraphKernelNodeCopyAttributes(b, a), get_option(a, cudaLaunchAttributePriority), get_option(b, cudaLaunchAttributePriority), get_option(a, cudaLaunchAttributeID(99)), set_option(a, cudaLaunchAttributeID(99), 0), set_option(a, cudaLaunchAttributeProgrammaticStreamSerialization, 1)),
    ROW(kernel(a, {}, adds(3)), set_option(a, cudaLaunchAttributeClusterDimension, 2, 1, 1), get_option(a, cudaLaunchAttributeClusterDimension), make()),
    ROW((launch = *adds(3), launch.gridDim.x = 4, kernel(a, {}, &launch)), set_option(a, cudaLaunchAttributeClusterDimension, 2, 1, 1), run(), cudaGraphKernelNodeSetParams(a, adds(3)), get_option(a, cudaLaunchAttributeClusterDimension)),
    ROW((launch = *adds(3), launch.gridDim.x = 5000, kernel(a, {}, &launch)), set_option(a, cudaLaunchAttributeCooperative, 1), make()),

    // Copies, fills and host functions.
    ROW(copy_node(a, data, host, 4), host[0] = 9, run(), type_of(a), cudaGraphMemcpyNodeGetParams(a, &copy), copy.extent.width, copy.extent.height, copy.extent.depth, copy.dstPtr.ptr == data, copy.dstPtr.pitch, copy.dstPtr.ysize, copy.kind),
    ROW(copy_node(a, data, host, 4097), copy_node(a, data, host, 0), copy_node(a, nullptr, host, 4), cudaGraphAddMemcpyNode1D(&a, graph, nullptr, 0, data, host, 4, cudaMemcpyKind(9)), nodes_in()),
    ROW(cudaGraphAddMemcpyNode(&a, graph, nullptr, 0, copies({4, 2, 2}, {1, 2, 3})), run(), digest(), cudaGraphMemcpyNodeGetParams(a, &copy), copy.dstPos.z, copy.dstPtr.pitch, copy.dstPtr.ysize, copy.kind, cuGraphMemcpyNodeGetParams(a, &copy3), copy3.srcMemoryType, copy3.dstMemoryType, copy3.dstXInBytes, cudaGraphMemcpyNodeSetParams1D(a, data, host, 4, ANY), run()),
    ROW(cuGraphAddMemcpyNode(&a, graph, nullptr, 0, cube(4, 2, 2), context), run(), digest(), cuGraphExecMemcpyNodeSetParams(exec, a, cube(4, 2, 2), context), cuGraphExecMemcpyNodeSetParams(exec, a, cube(4, 1, 1), context)),
    ROW(cudaGraphAddMemcpyNodeToSymbol(&a, graph, nullptr, 0, variable, host, 4, 4, UP), cudaGraphAddMemcpyNodeFromSymbol(&b, graph, &a, 1, data, variable, 4, 4, ANY), run(), cudaGraphExecMemcpyNodeSetParamsToSymbol(exec, a, variable, host + 1, 4, 4, UP), again(), cudaGraphMemcpyNodeSetParamsFromSymbol(b, data, variable, 4, 13, ANY), cudaGraphAddMemcpyNodeToSymbol(&c, graph, nullptr, 0, variable, host, 4, 0, DOWN)),
    ROW(copy_node(a, data, host, 4), make(), cudaGraphExecMemcpyNodeSetParams1D(exec, a, data, host + 1, 2, ANY), again(), cudaGraphExecMemcpyNodeSetParams1D(exec, a, data, spare, 4, ANY), cudaGraphExecMemcpyNodeSetParams1D(exec, a, data, pinned, 4, ANY), cudaGraphExecMemcpyNodeSetParams1D(exec, a, data, host, 0, ANY), cudaGraphExecMemcpyNodeSetParams(exec, a, copies({4, 2, 1}))),
    ROW(memset_node(a, fills(0x1234, 2, 3, 2, 64)), run(), digest(), type_of(a), cudaGraphMemsetNodeGetParams(a, &fill), fill.pitch, fill.value, fill.elementSize, fill.width, fill.height),
    ROW(memset_node(a, fills(1, 3, 1)), memset_node(a, fills(1, 4, 0)), memset_node(a, fills(1, 4, 1, 0)), memset_node(a, fills(1, 4, 4, 2, 8)), memset_node(a, fills(1, 4, 1025)), memset_node(a, fills(1, 4, 1, 1, 0, host)), memset_node(a, fills(1, 4, 1, 1, 0, (char*)data + 1)), memset_node(a, fills(0x1234, 1, 1)), nodes_in()),
    ROW(memset_node(a, fills(1, 4, 1)), make(), cudaGraphExecMemsetNodeSetParams(exec, a, fills(2, 4, 2)), again(), cudaGraphExecMemsetNodeSetParams(exec, a, fills(3, 1, 2)), again(), cudaGraphExecMemsetNodeSetParams(exec, a, fills(4, 4, 2, 2, 64)), cuGraphMemsetNodeSetParams(a, (CUDA_MEMSET_NODE_PARAMS*)fills(5, 4, 2, 2, 64)), run(), cudaGraphExecMemsetNodeSetParams(exec, a, fills(6, 4, 2, 2, 64)), again(), cudaGraphExecMemsetNodeSetParams(exec, a, fills(7, 4, 3, 2, 64))),
    ROW(cudaGraphAddHostNode(&a, graph, nullptr, 0, counting(1)), run(), called(), cudaGraphExecHostNodeSetParams(exec, a, counting(10)), again(), called(), cudaGraphHostNodeGetParams(a, &callback), callback.userData, type_of(a), cudaGraphAddHostNode(&b, graph, nullptr, 0, kept(cudaHostNodeParams{}))),
    ROW(cudaGraphAddMemcpyNode(&a, graph, nullptr, 0, copies({17, 2, 1})), cudaGraphAddMemcpyNode(&a, graph, nullptr, 0, copies({4, 5, 2})), cudaGraphAddMemcpyNode(&a, graph, nullptr, 0, nullptr)),
    ROW(cudaGraphAddNode(&a, graph, nullptr, nullptr, 0, any_copy(copies({4, 2, 2}))), run(), digest(), cudaGraphAddNode(&b, graph, &a, nullptr, 1, any_node(cudaGraphNodeTypeEmpty)), type_of(b)),

    // Child graphs and events.
    ROW(kernel(a, {}, adds(3), second), cudaGraphAddChildGraphNode(&b, graph, nullptr, 0, second), kernel(c, {b}, multiplies(5)), cudaGraphKernelNodeSetParams(a, adds(4)), run(), type_of(b), cudaGraphExecChildGraphNodeSetParams(exec, b, second), again(), empty(d, {}, second), cudaGraphExecChildGraphNodeSetParams(exec, b, second)),
    ROW(kernel(a, {}, adds(3), second), cudaGraphAddChildGraphNode(&b, graph, nullptr, 0, second), cudaGraphChildGraphNodeGetGraph(b, &third), third != second, nodes_in(third), cudaGraphKernelNodeSetParams(list[0], adds(4)), run(), cudaGraphExecKernelNodeSetParams(exec, list[0], adds(10)), again(), cudaGraphDestroy(third)),
    ROW(cudaGraphAddChildGraphNode(&a, graph, nullptr, 0, nullptr), alloc_node(b, 4096, second), cudaGraphAddChildGraphNode(&a, graph, nullptr, 0, second)),
    ROW(kernel(a, {}, adds(3), second), cudaGraphAddNode(&b, graph, nullptr, nullptr, 0, any_child(second, 1)), cudaGraphChildGraphNodeGetGraph(b, &third), third == second, run(), cudaGraphDestroy(second)),
    ROW(cudaGraphAddEventRecordNode(&a, graph, nullptr, 0, event), cudaGraphAddEventWaitNode(&b, graph, &a, 1, later), type_of(a), type_of(b), run(), cudaEventElapsedTime((float*)&grid, event, event), cudaGraphExecEventRecordNodeSetEvent(exec, a, later), cudaGraphExecEventWaitNodeSetEvent(exec, a, later), cudaGraphEventWaitNodeSetEvent(b, event), cudaGraphEventWaitNodeGetEvent(b, &later), later == event, cudaGraphAddEventRecordNode(&c, graph, nullptr, 0, nullptr)),

    // Memory nodes.
    ROW(scratch(7), free_node(d, {c}, out), type_of(a), type_of(d), run(), again(), cudaGraphMemFreeNodeGetParams(d, &more), more == out, cudaGraphMemAllocNodeGetParams(a, &allocation), allocation.bytesize),
    ROW(scratch(7), run(), value(out), again(), cudaFree(out), again(), give(), again(), give()),
    ROW(scratch(7), make(cudaGraphInstantiateFlagAutoFreeOnLaunch), again(), again(), cudaGraphExecDestroy(exec), cudaGraphDestroy(graph), value(out), cudaFree(out)),
    ROW(scratch(7), free_node(d, {c}, out), free_node(d, {d}, out), free_node(d, {}, data), cudaGraphClone(&third, graph), cudaGraphDestroyNode(b), remove_edge(a, b), make(), make(), cudaGraphExecDestroy(exec)),
    ROW(scratch(7), free_node(d, {}, out), alloc_node(d, 0)),
    ROW(scratch(7), free_node(d, {}, out, second), run(), cudaGraphInstantiate(&exec, second), again(), again()),
    ROW(cudaDeviceGraphMemTrim(0), graph_memory(cudaGraphMemAttrUsedMemCurrent), scratch(7), run(), graph_memory(cudaGraphMemAttrUsedMemCurrent), graph_memory(cudaGraphMemAttrReservedMemCurrent), cudaFree(out), graph_memory(cudaGraphMemAttrUsedMemCurrent), cudaDeviceGraphMemTrim(0), graph_memory(cudaGraphMemAttrUsedMemCurrent), graph_memory(cudaGraphMemAttrReservedMemCurrent), cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, kept(0ul)), graph_memory(cudaGraphMemAttrUsedMemHigh), cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, kept(0ul)), cudaDeviceGraphMemTrim(9)),
    ROW(begin(), cudaMallocAsync(&out, 64, stream), cudaMemsetAsync(out, 1, 4, stream), cudaMemcpyAsync(data, out, 4, ANY, stream), give(), end(), nodes_in(), type_of(list[0]), type_of(list[3]), run(), again()),
    ROW(alloc_node(a), free_node(b, {a}, out), cudaGraphNodeSetParams(b, any_free(out)), make(), cudaGraphExecNodeSetParams(exec, b, any_free(out))),
    ROW(alloc_node(a), cudaFree(out), begin(), cudaMallocAsync(&out, 64, stream), end(second), give(), cudaGraphInstantiate(&exec, second), again(), give()),

    // Instances and their updates.
    ROW(make(8), cudaGraphExecGetFlags(exec, &flags), flags, make(1), cudaGraphExecGetFlags(exec, &flags), flags, make(2), make(16), (how = {2, stream}, cudaGraphInstantiateWithParams(&exec, graph, &how)), how.result_out, cudaGraphExecGetFlags(exec, &flags), flags, cudaGraphInstantiate(nullptr, graph)),
    ROW(kernel(a, {}, adds(3)), make(), cudaGraphExecKernelNodeSetParams(exec, a, adds(4)), again(), cudaGraphExecKernelNodeSetParams(exec, a, multiplies(5)), again(), cudaGraphExecKernelNodeSetParams(exec, a, adds(4, 1025)), cudaGraphExecKernelNodeSetParams(exec, a, adds(4, 1, 49153)), again(), kernel(b, {a}, adds(1)), cudaGraphExecKernelNodeSetParams(exec, b, adds(4)), cudaGraphExecMemsetNodeSetParams(exec, a, fills(1, 4, 1))),
    ROW(kernel(a, {}, adds(3)), empty(b, {a}), kernel(c, {b}, adds(10)), make(), cudaGraphNodeSetEnabled(exec, a, 0), again(), cudaGraphNodeGetEnabled(exec, a, &enabled), enabled, cudaGraphExecKernelNodeSetParams(exec, a, adds(4)), again(), cudaGraphExecUpdate(exec, graph, &info), again(), cudaGraphNodeSetEnabled(exec, a, 1), again(), cudaGraphNodeSetEnabled(exec, b, 0), cudaGraphNodeGetEnabled(exec, b, &enabled)),
    ROW(kernel(a, {}, adds(3)), kernel(b, {}, adds(4, 32), second), make(), update(), info.result, again(), cudaGraphExecKernelNodeSetParams(exec, b, adds(5)), cudaGraphExecKernelNodeSetParams(exec, a, adds(6)), again()),
    ROW(kernel(a, {}, adds(3)), kernel(b, {}, multiplies(4), second), run(), update(), info.result, again()),
    ROW(kernel(a, {}, adds(3)), make(), update(), info.result, info.errorNode == nullptr, cudaGetLastError(), empty(b, {}, second), update(), info.result, info.errorNode == b, again()),
    ROW(empty(a), empty(b, {a}), empty(c, {}, second), empty(d, {}, second), make(), update(), info.result, info.errorNode == d, info.errorFromNode == nullptr),
    ROW(empty(a), empty(b), empty(c, {a, b}), make(), empty(a, {}, second), empty(b, {}, second), empty(c, {b, a}, second), update(), info.result, info.errorNode == c, info.errorFromNode == b),
    ROW(kernel(a, {}, adds(3)), kernel(b, {a}, multiplies(2)), make(), kernel(d, {}, multiplies(5), second), kernel(c, {}, adds(4), second), cudaGraphAddDependencies(second, &c, &d, nullptr, 1), update(), info.result, again()),
    ROW(copy_node(a, data, host, 4), copy_node(b, data, host + 1, 2, second), make(), update(), again(), cudaGraphMemcpyNodeSetParams1D(b, data, spare, 4, ANY), update(), info.result, cudaGraphMemcpyNodeSetParams(b, copies({4, 2, 1})), update(), info.result),
    ROW(cudaGraphAddMemcpyNode(&a, graph, nullptr, 0, copies({4, 2, 1})), cudaGraphAddMemcpyNode(&b, second, nullptr, 0, copies({4, 2, 1})), make(), update(), info.result, cudaGraphMemcpyNodeSetParams(b, copies({4, 2, 1}, {1})), update(), info.result, cudaGraphMemcpyNodeSetParams(b, copies({4, 3, 1})), update(), info.result),
    ROW(memset_node(a, fills(1, 4, 2, 2, 64)), memset_node(b, fills(2, 4, 2, 2, 64), second), make(), update(), again(), cudaGraphMemsetNodeSetParams(b, fills(2, 4, 3, 2, 64)), update(), info.result),
    ROW(kernel(a, {}, adds(3)), kernel(b, {}, adds(4), second), set_option(b, cudaLaunchAttributeCooperative, 1), make(), update(), info.result),
    ROW(kernel(a, {}, adds(3)), kernel(b, {}, adds(4), second), set_option(b, cudaLaunchAttributePriority, -1), make(), update(), info.result, make(8), update(), info.result),
    ROW(alloc_node(a), free_node(b, {a}, out), alloc_node(c, 8192, second), free_node(d, {c}, out, second), run(), update(), info.result, again()),
    ROW(make(), cudaGraphExecUpdate(exec, nullptr, &info), cudaGraphExecUpdate(nullptr, graph, &info), cudaGraphExecUpdate(exec, graph, nullptr), cudaGraphExecDestroy(nullptr)),

    // Captures.
    ROW(begin(), launched(3), launched(5, stream, times), end(), run(), begin(), launched(1), launched(2, stream, times), end(second), update(), again(), nodes_in(), cudaGraphKernelNodeGetParams(list[1], &launch), launch.func == (void*)times, *(int*)launch.kernelParams[1]),
    ROW(begin(), leaves(), launched(3), leaves(), type_of(frontier[0]), waits(side, stream), leaves(side), launched(1, side, add, spare), launched(4), waits(stream, side), leaves(), launched(5), leaves(), end(), third == graph, nodes_in(), edges_in(), run()),
    ROW(begin(), launched(3), waits(side, stream), launched(1, side), waits(stream, side), leaves(), launched(5), end(), edges_in()),
    ROW(begin(), launched(3), leaves(), kernel(a, {frontier[0]}, multiplies(5), third), cudaStreamUpdateCaptureDependencies(stream, &a, nullptr, 1, cudaStreamSetCaptureDependencies), launched(1), end(), edges_in(), run()),
    ROW(begin(), launched(3), leaves(), empty(a, {}, third), cudaStreamUpdateCaptureDependencies(stream, &a, nullptr, 1, cudaStreamAddCaptureDependencies), leaves(), cudaStreamUpdateCaptureDependencies(stream, &a, nullptr, 1, 7), end(), cudaStreamUpdateCaptureDependencies(stream, &a, nullptr, 1)),
    ROW(begin(), launched(3), leaves(), empty(a, {}, third), end()),
    ROW(begin(), launched(3), cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, cudaStreamSetCaptureDependencies), leaves(), end()),
    ROW(empty(a), begin(), cudaStreamUpdateCaptureDependencies(stream, &a, nullptr, 1), end()),
    ROW(begin(), launched(3), leaves(), cudaGraphDestroy(third), cudaGraphDestroyNode(frontier[0]), cudaGraphClone(&second, third), end()),
    ROW(kernel(a, {}, adds(3)), empty(b), cudaStreamBeginCaptureToGraph(stream, graph, &a, nullptr, 1, GLOBAL), leaves(), launched(5, stream, times), end(third), third == graph, run()),
    ROW(empty(a, {}, second), cudaStreamBeginCaptureToGraph(stream, graph, &a, nullptr, 1, GLOBAL), cudaStreamBeginCaptureToGraph(stream, nullptr, nullptr, nullptr, 0, GLOBAL), cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, GLOBAL), launched(5), cudaStreamEndCapture(stream, nullptr), run()),
    ROW(begin(), launched(3), launched_early(4), end(), edges_in(), edges[0].type, edges[0].from_port),
    ROW(begin(), cudaMemcpy2DAsync(data, 64, host, 16, 4, 3, ANY, stream), cudaMemset2DAsync(data + 1, 64, 7, 4, 3, stream), cudaMemcpy3DAsync(copies({4, 2, 2}, {32}), stream), cudaMemset3DAsync(box(data + 4, 64, 8), 9, {4, 2, 2}, stream), cudaLaunchHostFunc(stream, counts, (void*)1), end(), nodes_in(), digest(), run(), digest(), called()),
    ROW(begin(), cudaMemsetAsync(data, 7, 8, stream), cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal), end(), nodes_in(), type_of(list[1]), cudaGraphMemsetNodeGetParams(list[0], &fill), fill.value, fill.elementSize, fill.width, fill.height, fill.pitch),
    ROW(begin(), launched(3), waits(side, stream), launched(1, side, add, spare), leaves(side), (a = frontier[0], cudaStreamUpdateCaptureDependencies(stream, &a, nullptr, 1)), end()),
    ROW(begin(), launched(3), leaves(), empty(a, {}, third), waits(side, stream), cudaStreamUpdateCaptureDependencies(side, &a, nullptr, 1), end()),
    ROW(begin(), launched(3), leaves(), cudaGraphInstantiate(&exec, third), end()),
    ROW(begin(), launched(3), launched_early(4), leaves(), end(), make(), begin(), launched(3), launched(4), end(second), update(), info.result),
    ROW(cudaStreamBeginCapture(cudaStreamPerThread, GLOBAL), launched(3, cudaStreamPerThread), cudaStreamEndCapture(cudaStreamPerThread, &graph), make(), cudaGraphLaunch(exec, cudaStreamPerThread), value()),
    ROW(kernel(a, {}, adds(3)), kernel(b, {a}, adds(3)), edges_by(12000), edges_by(12030), edges_by(13000)),

    // User objects.
    ROW(new_object(0), new_object(1, 0), new_object(2), cudaUserObjectRetain(object, 0), cudaUserObjectRetain(object), cudaUserObjectRelease(object, 2), called(), cudaUserObjectRelease(object), called()),
    ROW(new_object(), cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), cudaGraphClone(&third, graph), make(), cudaGraphDestroy(graph), cudaGraphDestroy(third), called(), cudaGraphExecDestroy(exec), called()),
    ROW(new_object(), cudaGraphRetainUserObject(graph, object, 2), cudaGraphRetainUserObject(graph, object, 1, 2), cudaUserObjectRelease(object), cudaGraphReleaseUserObject(graph, object), called(), cudaGraphReleaseUserObject(graph, object), called()),

    // Pools.
    ROW(new_pool(), figure(1), figure(2), figure(3), figure(4), figure(5), figure(6), figure(7), figure(8), figure(0), figure(99), figure(1, nullptr)),
    ROW(new_pool(), set_figure(1, 0), figure(1), set_figure(4, 123), figure(4), set_figure(5, 0), set_figure(6, 1), set_figure(6, 0), set_figure(7, 0), set_figure(8, 1), set_figure(99, 0)),
    ROW(new_pool(0, 9), new_pool(0, 0, 0), new_pool(0, 0, 1, 0), cudaMemPoolCreate(&pool, nullptr), cudaMemPoolDestroy(usual), cudaMemPoolDestroy(nullptr), cudaDeviceGetDefaultMemPool(&pool, 9), cudaDeviceGetMemPool(&pool, 9), cudaDeviceSetMemPool(9, usual), cudaDeviceSetMemPool(0, nullptr)),
    ROW(new_pool(), take(100), used(), reserved(), take(1000, more), used(), give(), used(), reserved(), give(more), used(), reserved(), wait(), reserved(), figure(6), figure(8), set_figure(8, 0), figure(8)),
    ROW(new_pool(), take(33 * MIB), used(), reserved(), take(40 * MIB, more), reserved(), give(more), wait(), reserved(), set_figure(6, 0), figure(6), set_figure(8, 0), figure(8), give()),
    ROW(new_pool(), set_figure(4, SIZE_MAX), take(100 * MIB), give(), wait(), reserved(), cudaMemPoolTrimTo(pool, 200 * MIB), reserved(), cudaMemPoolTrimTo(pool, 40 * MIB), reserved(), cudaMemPoolTrimTo(pool, 0), reserved()),
    ROW(new_pool(), set_figure(4, 40 * MIB), take(100 * MIB), give(), wait(), reserved()),
    ROW(new_pool(), take(MIB), cudaFree(out), reserved(), take(MIB), give(), cudaDeviceSynchronize(), reserved()),
    ROW(new_pool(64 * MIB), take(65 * MIB), take(64 * MIB), take(1, more), give(), take(MIB), give()),
    ROW(new_pool(2 * MIB), take(3 * MIB), reserved(), take(33 * MIB, more), new_pool(1000), take(2000)),
    ROW(new_pool(), (out = data, take(0)), out == nullptr, cudaMallocFromPoolAsync(&out, 4, nullptr, stream), give(nullptr), cudaMallocAsync(&out, 4, pool, stream), used(), give()),
    ROW(new_pool(), cudaDeviceSetMemPool(0, pool), cudaMallocAsync(&out, 512, stream), used(), cudaDeviceGetMemPool((cudaMemPool_t*)&more, 0), more == pool, cudaMemPoolDestroy(pool), cudaDeviceGetMemPool(&pool, 0), pool == usual, cudaMemsetAsync(out, 1, 4, stream), value(out), give()),
    ROW(new_pool(), cudaMemPoolGetAccess(&granted, pool, on_device()), granted, allow(3), allow(0), allow(1), allow(3, 9), cudaMemPoolGetAccess(&granted, pool, on_device(9))),
    ROW(cuDeviceGetDefaultMemPool(&pool, 0), pool == usual, cuDeviceGetMemPool(&pool, 9), cudaMemGetDefaultMemPool(&pool, on_device(), cudaMemAllocationTypePinned), pool == usual, new_pool(), cudaMemSetMemPool(on_device(), cudaMemAllocationTypePinned, pool), cuMemAllocAsync((CUdeviceptr*)&out, 512, stream), used(), give(), cuMemPoolDestroy(pool), cudaMemGetMemPool(&pool, on_device(), cudaMemAllocationTypePinned), pool == usual),
    ROW(new_pool(0, 0, 1, cudaMemLocationTypeHostNuma), take(64), memory_type(out), used(), give()),
    ROW(new_pool(0, 0, 1, cudaMemLocationTypeHost), take(64), memory_type(out), allow(3), give(), new_pool(0, 0, cudaMemAllocationTypeManaged), take(64), memory_type(out), give()),
    ROW(new_pool(), begin(), take(64), give(), end(), used(), nodes_in(), run()),

    // Pitched memory.
    ROW(pitch_for(1), size_of(out), pitch_for(512), pitch_for(513), size_of(out), pitch_for(100000), pitch_for(0), out == nullptr, pitch_for(4, 0), out == nullptr, cudaMallocPitch(&out, nullptr, 4, 4)),
    ROW(driver_pitch(1, 4), driver_pitch(513, 16), driver_pitch(4, 1), driver_pitch(4, 12), driver_pitch(0, 4), driver_pitch(4, 4, 0)),
    ROW(cudaMalloc3D(&volume, {100, 3, 5}), volume.pitch, volume.xsize, volume.ysize, size_of(volume.ptr), cudaFree(volume.ptr), cudaMalloc3D(&volume, {100, 3, 0}), volume.pitch, volume.ptr == nullptr, cudaMalloc3D(nullptr, {1, 1, 1})),
    ROW(cudaMemset2D(data, 64, 0x107, 5, 3), digest(), cudaMemset2D(data, 4, 1, 5, 3), cudaMemset2D(data, 4, 1, 5, 1), cudaMemset2D(data, 2048, 1, 5, 3), cudaMemset2D(data, 64, 1, 0, 3), cudaMemset2D(host, 64, 1, 5, 3), cudaMemset2D(data, 4091, 1, 5, 2), digest()),
    ROW(cudaMemset3D(box(data, 64, 8), 7, {5, 3, 2}), digest(), cudaMemset3D(box(data, 4, 8), 7, {5, 3, 2}), cudaMemset3D(box(data, 64, 2), 7, {5, 3, 2}), cudaMemset3D(box(data, 64, 2), 7, {5, 3, 1}), cudaMemset3D(box(data, 64, 8), 7, {5, 3, 0}), digest(), cudaMemset3D(box(data, 64, 3), 8, {5, 3, 4}), digest(), cudaMemset3D(box(data, 64, 8), 7, {5, 8, 9})),
    ROW(cuMemsetD16(at(data), 0x102, 3), cuMemsetD16(at(data, 1), 1, 3), cuMemsetD16Async(at(data, 8), 0x304, 1, stream), digest(), cuMemsetD2D8(at(data, 1), 63, 5, 3, 2), cuMemsetD2D16(at(data), 64, 0x607, 3, 2), cuMemsetD2D32Async(at(data, 16), 64, 0x8090a0b, 3, 2, stream), digest(), cuMemsetD2D16(at(data), 63, 1, 3, 2), cuMemsetD2D32(at(data), 62, 1, 3, 2), cuMemsetD2D32(at(data), 8, 1, 3, 2), cuMemsetD2D32(at(data), 62, 1, 3, 1)),
    ROW(cudaMemcpy3D(copies({4, 2, 3}, {1, 2, 3}, {3, 2, 1})), digest(), cudaMemcpy3D(copies({0, 2, 3})), cudaMemcpy3D(nullptr), cudaMemcpy3D(copies({4, 2, 3}, {}, {}, box(nullptr, 64, 8))), cudaMemcpy3D(copies({4, 2, 3}, {}, {}, box(data, 64, 8), cudaMemcpyKind(9)))),
    ROW(cudaMemcpy3D(copies({17, 2, 1})), cudaMemcpy3D(copies({17, 1, 1})), cudaMemcpy3D(copies({4, 5, 2})), cudaMemcpy3D(copies({4, 5, 1})), cudaMemcpy3D(copies({4, 2, 9})), cudaMemcpy3D(copies({4, 2, 2}, {61})), cudaMemcpy3D(copies({4, 2, 2}, {0, 7})), cudaMemcpy3D(copies({4, 2, 1}, {0, 7})), cudaMemcpy3D(copies({4, 1, 1}, {61})), cudaMemcpy3D(copies({4, 1, 1}, {}, {}, box(data, 0, 0))), digest()),
    ROW(cudaMemcpy2D(data, 4, host, 16, 5, 1, ANY), cudaMemcpy2D(data, 4, host, 16, 5, 0, ANY), cudaMemcpy2D(data, 1ul << 31, host, 16, 5, 1, ANY), cudaMemcpy2D(data, 0, host, 0, 5, 1, ANY), cudaMemcpy2D(data, 0, host, 16, 5, 2, ANY)),
    ROW(cudaMemcpy3DPeer(peers(0)), digest(), cudaMemcpy3DPeerAsync(peers(0), stream), cudaMemcpy3DPeer(peers(9)), cudaMemcpyPeer(data, 0, spare, 0, 4), value(), cudaMemcpyPeer(data, 9, spare, 0, 4), cuMemcpyPeer(at(data), context, at(spare, 4), context, 4), value()),
    ROW(cuMemcpy2D(plane(4, 3, 64, 5)), digest(), cuMemcpy2DUnaligned(plane(4, 3, 63)), cuMemcpy2DAsync(plane(4, 3, 61, 0, CU_MEMORYTYPE_UNIFIED), stream), digest(), cuMemcpy2D(plane(4, 3, 3)), cuMemcpy2D(plane(4, 3, 64, 61)), cuMemcpy2D(plane(4, 3, 2048)), cuMemcpy2D(plane(4, 3, 64, 0, 9)), cuMemcpy2D(plane(0, 3, 64)), cuMemcpy2D(plane(4, 3, 0)), cuMemcpy2D(plane(4, 1, 0)), cuMemcpy2D(plane(4, 1, 3)), digest()),
    ROW(cuMemcpy3D(cube(4, 2, 2)), cuMemcpy3DAsync(cube(3, 3, 3, 32), stream), digest(), cuMemcpy3D(cube(4, 2, 2, 5)), cuMemcpy3D(cube(4, 2, 2, 64, 1)), cuMemcpy3D(cube(4, 2, 2, 64, 0)), cuMemcpy3D(cube(4, 2, 1, 64, 0)), cuMemcpy3D(cube(4, 2, 9)), digest()),

    // Occupancy.
    ROW(best((void*)add, 0, 0), grid, block, best((void*)add, 0, 100), grid, block, best((void*)add, 0, 700), grid, block, best((void*)add, 0, 5000), grid, block, best((void*)add, 0, -1), best((void*)add, 0, 0, nullptr, 1), best((void*)add, 0, 0, nullptr, 2)),
    ROW(best((void*)bounded, 0, 0), grid, block, best((void*)tiled, 20000, 0), grid, block, best((void*)add, 0, 0, per_thread), grid, block, best((void*)add, 60000, 0), grid, block, cuOccupancyMaxPotentialBlockSize(&grid, &block, function_of((void*)tiled), nullptr, 0, 128), grid, block),
    ROW(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add), grid, block, cudaOccupancyMaxPotentialBlockSizeVariableSMem(&grid, &block, tiled, per_thread), grid, block, cudaOccupancyMaxPotentialBlockSizeWithFlags(&grid, &block, bounded, 0, 0, 1), grid, block),
    ROW(room((void*)add, 1, 32), room((void*)add, 5, 32), room((void*)add, 8, 256), room((void*)add, 32, 32), room((void*)add, 33, 32), room((void*)add, 3, 1024), room((void*)add, 0, 32), room((void*)add, 1, 0), room((void*)add, 1, 1025)),
    ROW(room((void*)tiled, 1, 32), room((void*)tiled, 7, 32), room((void*)tiled, 12, 32), opt_in((void*)tiled, 200000), room((void*)tiled, 1, 32), room((void*)tiled, 2, 32), cuOccupancyAvailableDynamicSMemPerBlock(&count, function_of((void*)tiled), 3, 64), count),

    // cuBLAS.
    ROW(batched(0), weighed(), batched(1), weighed(), batched(0, 2), batched(0, 4, 0), batched(0, 4, -1)),
    ROW(matrices(), cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_T, 3, 2, 4, &TWO, lefts, 4, 64, rights, 4, 64, &ONE, results, 4, 64, 2), weighed()),
    ROW(matrices(), cublasGemmBatchedEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, 3, 2, 4, &TWO, (void**)table_of(lefts), CUDA_R_32F, 4, (void**)table_of(rights), CUDA_R_32F, 4, &ONE, (void**)table_of(results), CUDA_R_32F, 4, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT), weighed()),
    ROW(solved(0, 0, 0, 0), weighed(), solved(0, 1, 0, 0), weighed(), solved(0, 0, 1, 1), weighed(), solved(1, 1, 0, 0), weighed(), solved(1, 0, 0, 1), weighed(), solved(1, 1, 1, 0), weighed(), solved(0, 0, 0, 0, 3), solved(2, 0, 0, 0), solved(0, 3, 0, 0)),
    ROW(matrices(), cublasStrsm(blas, CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, 4, 3, &TWO, lefts, 4, results, 5), weighed()),
    ROW(batched(0), (out = table_of(lefts), more = table_of(results), cublasSetStream(blas, stream)), begin(), cublasSgemmBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 3, 2, 4, &TWO, (float**)out, 4, (float**)out, 4, &ONE, (float**)more, 4, 2), end(), weighed(), make(), cudaGraphLaunch(exec, stream), weighed(), cublasSetStream(blas, nullptr)),
};

void prepare() {
  for (int** each : {&data, &spare}) cudaMalloc(each, 4096), cudaMemset(*each, 0, 4096);
  cudaMallocHost(&pinned, 4096);
  memset(pinned, 0, 4096);
  for (size_t i = 0; i < sizeof host; i++) host[i] = i + 1;
  for (auto* each : {&stream, &side}) cudaStreamCreate(each);
  for (auto* each : {&event, &later}) cudaEventCreate(each);
  for (auto* each : {&graph, &second}) cudaGraphCreate(each, 0);
  cudaDeviceGetDefaultMemPool(&usual, 0);
  cuCtxGetCurrent(&context);
  cudaDeviceSynchronize();
  cudaGetLastError();
  calls = 0;
}

// One process makes all the rows, unless a row ends it. Another then goes on from the next row.
int main() {
  auto& next = *(size_t*)mmap(nullptr, sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  dprintf(table, "expressions\tvalues\n");
  while (next < std::size(ROWS)) {
    if (int ending; fork()) {
      wait(&ending);
      if (ending) dprintf(table, " crashed\n");
      continue;
    }
    do {
      auto& row = ROWS[next++];
      prepare();
      dprintf(table, "%s\t", row.name);
      row.show();
      dprintf(table, "\n");
    } while (next < std::size(ROWS) && !cudaDeviceSynchronize());
    return 0;
  }
}
