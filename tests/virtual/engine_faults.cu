// Faults in graphs, pools and pitched memory. With an argument each case has its fault, and with
// none it is healthy. Each case has a process, and a kernel of its own name that reads 32 integers.
#include <cublas_v2.h>
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

using Node = cudaGraphNode_t;
using Kernel = void (*)(int*, const int*);

bool faulty;
int *data, *result;
cudaStream_t stream;
cudaGraph_t graph;
cudaGraphExec_t exec;

__global__ void writes(int* to, const int*) { to[threadIdx.x] = 1; }

cudaKernelNodeParams call(Kernel kernel, int* to, const int* from, unsigned shared = 0) {
  return {(void*)kernel, dim3(1), dim3(32), shared, new void*[2]{new int*(to), new const int*(from)}};
}

Node add(std::vector<Node> after, cudaKernelNodeParams parameters, cudaGraph_t to = graph) {
  Node node;
  cudaGraphAddKernelNode(&node, to, after.data(), after.size(), &parameters);
  return node;
}

Node allocate(int*& memory) {
  Node node;
  cudaMemAllocNodeParams request = {{cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}}};
  request.bytesize = 128;
  cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &request);
  memory = (int*)request.dptr;
  return node;
}

void run_twice() {
  if (!exec) cudaGraphInstantiate(&exec, graph);
  cudaGraphLaunch(exec, stream);
  cudaGraphLaunch(exec, stream);
}

// Returns rows of 32 integers, whose pitch is 128 integers. The padding is not written.
int* pitched(int height) {
  int* rows;
  size_t pitch;
  cudaMallocPitch(&rows, &pitch, 32 * sizeof(int), height);
  cudaMemset2D(rows, pitch, 1, 32 * sizeof(int), height);
  return rows;
}

std::vector<void (*)()> cases;
#define CASE(name) CASE_WITH_STEP(name, 1)
#define CASE_WITH_STEP(name, step)                                                     \
  __global__ void name(int* to, const int* from) {                                     \
    if (from[threadIdx.x * step] > 0) to[threadIdx.x] = 2;                             \
  }                                                                                    \
  void try_##name(Kernel);                                                             \
  bool has_##name = (cases.push_back([] { try_##name(name); }), true);                 \
  void try_##name(Kernel kernel)

CASE(missing_edge) {
  Node root, writer;
  cudaGraphAddEmptyNode(&root, graph, nullptr, 0);
  writer = add({root}, call(writes, data, nullptr));
  add({faulty ? root : writer}, call(kernel, result, data));
  run_twice();
}

CASE(missing_edge_to_a_child) {
  Node child, fill;
  cudaGraph_t inner;
  cudaGraphCreate(&inner, 0);
  add({}, call(kernel, result, data), inner);
  add({}, call(kernel, result + 32, data), inner);
  cudaGraphAddChildGraphNode(&child, graph, nullptr, 0, inner);
  cudaMemsetParams zeros = {data, 0, 0, 4, 32, 1};
  cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &zeros);
  if (!faulty) cudaGraphAddDependencies(graph, &fill, &child, nullptr, 1);
  run_twice();
}

CASE(captured_fork_too_early) {
  cudaStream_t side;
  cudaEvent_t event;
  cudaStreamCreate(&side);
  cudaEventCreate(&event);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaEventRecord(event, stream);
  writes<<<1, 32, 0, stream>>>(data, nullptr);
  if (!faulty) cudaEventRecord(event, stream);
  cudaStreamWaitEvent(side, event);
  kernel<<<1, 32, 0, side>>>(result, data);
  cudaEventRecord(event, side);
  cudaStreamWaitEvent(stream, event);
  cudaStreamEndCapture(stream, &graph);
  run_twice();
}

CASE(free_node_does_not_wait) {
  int* scratch;
  Node release, allocation = allocate(scratch);
  Node writer = add({allocation}, call(writes, scratch, nullptr));
  Node reader = add({writer}, call(kernel, result, scratch));
  cudaGraphAddMemFreeNode(&release, graph, faulty ? &writer : &reader, 1, scratch);
  run_twice();
}

CASE(graph_memory_is_unwritten) {
  int* scratch;
  Node last = allocate(scratch);
  if (!faulty) last = add({last}, call(writes, scratch, nullptr));
  last = add({last}, call(kernel, result, scratch));
  cudaGraphAddMemFreeNode(&last, graph, &last, 1, scratch);
  run_twice();
}

CASE(after_a_free_node) {
  int* scratch;
  Node last = allocate(scratch);
  last = add({last}, call(writes, scratch, nullptr));
  if (faulty) cudaGraphAddMemFreeNode(&last, graph, &last, 1, scratch);
  cudaGraphInstantiate(&exec, graph);
  cudaGraphLaunch(exec, stream);
  kernel<<<1, 32, 0, stream>>>(result, scratch);
}

CASE(update_past_the_limit) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 99 * 1024);
  Node node = add({}, call(kernel, result, data));
  cudaGraphInstantiate(&exec, graph);
  auto larger = call(kernel, result, data, faulty ? 100 * 1024 : 99 * 1024);
  cudaGraphExecKernelNodeSetParams(exec, node, &larger);
  run_twice();
}

CASE(update_to_an_overrun) {
  cudaGraph_t next;
  cudaGraphCreate(&next, 0);
  add({}, call(kernel, result, data));
  cudaGraphInstantiate(&exec, graph);
  add({}, call(kernel, result, data + faulty), next);
  cudaGraphExecUpdateResultInfo info;
  cudaGraphExecUpdate(exec, next, &info);
  cudaGraphDestroy(next);
  run_twice();
}

CASE(copy_node_of_freed_memory) {
  Node copy;
  cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, result, data, 128, cudaMemcpyDefault);
  cudaGraphInstantiate(&exec, graph);
  if (faulty) cudaFree(data);
  run_twice();
}

CASE(after_a_free_to_a_pool) {
  cudaMemPool_t pool;
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}};
  int *first, *second;
  cudaMemPoolCreate(&pool, &properties);
  cudaMallocFromPoolAsync(&first, 128, pool, stream);
  cudaFreeAsync(first, stream);
  cudaMallocFromPoolAsync(&second, 128, pool, stream);
  cudaMemsetAsync(second, 1, 128, stream);
  kernel<<<1, 32, 0, stream>>>(result, faulty ? first : second);
}

CASE_WITH_STEP(row_past_the_last, 128) { kernel<<<1, 32>>>(result, pitched(faulty ? 31 : 32)); }

CASE(width_in_place_of_the_pitch) { kernel<<<1, 32>>>(result, pitched(2) + (faulty ? 32 : 128)); }

CASE(batch_past_its_matrix) {
  cublasHandle_t blas;
  float one = 1, zero = 0, *pointers[] = {(float*)data, (float*)result + (faulty ? 49 : 48)}, **table;
  cublasCreate(&blas);
  cudaMalloc(&table, sizeof pointers);
  cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyDefault);
  cublasSgemmBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one, table, 4, table, 4, &zero, table + 1, 4, 1);
}

int main(int count, char**) {
  faulty = count > 1;
  int failures = 0;
  for (auto each : cases) {
    if (int ending; fork()) {
      wait(&ending);
      failures += ending != 0;
      continue;
    }
    cudaMalloc(&data, 128);
    cudaMalloc(&result, 256);
    cudaMemset(data, 1, 128);
    cudaStreamCreate(&stream);
    cudaGraphCreate(&graph, 0);
    each();
    int error = cudaDeviceSynchronize() ?: cudaGetLastError();
    return error && !faulty;
  }
  return failures;
}
