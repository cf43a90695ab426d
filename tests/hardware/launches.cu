// Calls at and past each limit. Prints each with its result, as sm90/launches.tsv has them.
// With an argument it prints the rows of sm90/corners.tsv instead.
#include <cassert>
#include <cstdio>

#define NEW(name) __global__ void name(float* p) { *p = 1; }
NEW(plain) NEW(dynamic) NEW(clustered)
__global__ void with_static(float* p) {
  __shared__ float s[4096];
  s[threadIdx.x] = *p;
  __syncthreads();
  *p = s[7];
}
__global__ void __launch_bounds__(128) bounded(float* p) { *p = 1; }
__global__ void __maxnreg__(254) hungry(float* p) {
  float r[300];
#pragma unroll
  for (int i = 0; i < 300; i++) r[i] = ((volatile float*)p)[i];
#pragma unroll
  for (int i = 299; i >= 0; i--) ((volatile float*)p)[i] = r[i];
}
__global__ void __cluster_dims__(2, 1, 1) pairs(float* p) { *p = 1; }
__global__ void __cluster_dims__() any_cluster(float* p) { *p = 1; }
__global__ void __launch_bounds__(128, 1, 4) up_to_four(float* p) { *p = 1; }
__global__ void __block_size__((64, 2, 1), (2, 1, 1)) sized(float* p) { *p = 1; }
__global__ void traps(float*) { __trap(); }
__global__ void asserts(float*) { assert(false); }

using Kernel = void (*)(float*);
float* data;

void row(const char* call, cudaError_t result) {
  printf("%s\t%s\n", call, cudaGetErrorName(result));
  cudaGetLastError();
}

void value(const char* call, long number) { printf("%s\t%ld\n", call, number); }

cudaError_t go(Kernel kernel, dim3 grid, dim3 block, size_t shared = 0) {
  kernel<<<grid, block, shared>>>(data);
  return cudaGetLastError();
}

cudaError_t opt_in(Kernel kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

cudaError_t cluster(Kernel kernel, unsigned size, unsigned grid) {
  cudaLaunchAttribute option = {cudaLaunchAttributeClusterDimension};
  option.val.clusterDim = {size, 1, 1};
  cudaLaunchConfig_t config = {grid, 32, 0, nullptr, &option, 1};
  return cudaLaunchKernelEx(&config, kernel, data);
}

cudaError_t cooperative(int grid) {
  void* arguments[] = {&data};
  return cudaLaunchCooperativeKernel((void*)plain, grid, 1024, arguments);
}

int resident(Kernel kernel, int threads, size_t shared = 0) {
  int blocks = -1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared);
  return blocks;
}

cudaFuncAttributes attributes(Kernel kernel) {
  cudaFuncAttributes found = {};
  cudaFuncGetAttributes(&found, kernel);
  return found;
}

void limits() {
  row("dynamic smem 49152, no opt-in", go(dynamic, 1, 1, 49152));
  row("dynamic smem 49153, no opt-in", go(dynamic, 1, 1, 49153));
  row("opt in to 232448", opt_in(dynamic, 232448));
  row("dynamic smem 232448 after opting in to 232448", go(dynamic, 1, 1, 232448));
  row("opt in to 232449", opt_in(dynamic, 232449));
  row("dynamic smem 232448 after that refused opt-in", go(dynamic, 1, 1, 232448));
  row("opt in to 1024", opt_in(dynamic, 1024));
  row("dynamic smem 2048 after opting in to 1024", go(dynamic, 1, 1, 2048));
  row("static 16384 + dynamic 32768, no opt-in", go(with_static, 1, 1, 32768));
  row("static 16384 + dynamic 32769, no opt-in", go(with_static, 1, 1, 32769));
  row("static 16384, opt in to 216064", opt_in(with_static, 216064));
  row("static 16384, opt in to 216065", opt_in(with_static, 216065));
  row("block 1024", go(plain, 1, 1024));
  row("block 1025", go(plain, 1, 1025));
  row("block 32x33", go(plain, 1, {32, 33}));
  row("block z 64", go(plain, 1, {1, 1, 64}));
  row("block z 65", go(plain, 1, {1, 1, 65}));
  row("block 0", go(plain, 1, 0));
  row("grid 0", go(plain, 0, 1));
  row("grid y 65535", go(plain, {1, 65535}, 1));
  row("grid y 65536", go(plain, {1, 65536}, 1));
  row("grid z 65536", go(plain, {1, 1, 65536}, 1));
  row("launch bounds 128, block 128", go(bounded, 1, 128));
  row("launch bounds 128, block 129", go(bounded, 1, 129));
  row("254 registers a thread, block 256", go(hungry, 1, 256));
  row("254 registers a thread, block 257", go(hungry, 1, 257));
  row("cluster 8, grid 16", cluster(clustered, 8, 16));
  row("cluster 4, grid 6", cluster(clustered, 4, 6));
  row("cluster 16, grid 16", cluster(clustered, 16, 16));
  cudaFuncSetAttribute(clustered, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  row("cluster 16, grid 16, non-portable size allowed", cluster(clustered, 16, 16));
  row("cluster 32, grid 32, non-portable size allowed", cluster(clustered, 32, 32));
  go(traps, 1, 1);
  row("kernel that traps (at the next synchronize)", cudaDeviceSynchronize());
  row("good launch after the trap", go(plain, 1, 1));
}

void corners() {
  row("launch bounds 128, block 16x8", go(bounded, 1, {16, 8}));
  row("launch bounds 128, block 16x9", go(bounded, 1, {16, 9}));
  row("grid x 2147483648", go(plain, 2147483648u, 1));
  row("opt in to -1", opt_in(dynamic, -1));
  row("carveout 101", cudaFuncSetAttribute(plain, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
  row("254 registers, block 257, dynamic smem 49153", go(hungry, 1, 257, 49153));
  row("built for cluster 2, grid 4", go(pairs, 4, 32));
  row("built for cluster 2, grid 3", go(pairs, 3, 32));
  row("built for cluster 2, cluster 2", cluster(pairs, 2, 4));
  row("built for cluster 2, cluster 4", cluster(pairs, 4, 4));
  row("built for cluster 2, cluster 1", cluster(pairs, 1, 4));
  row("needs a cluster, none", go(any_cluster, 4, 32));
  row("needs a cluster, cluster 4", cluster(any_cluster, 4, 4));
  row("at most 4 a cluster, cluster 4", cluster(up_to_four, 4, 8));
  row("at most 4 a cluster, cluster 8", cluster(up_to_four, 8, 8));
  row("cluster 0", cluster(clustered, 0, 8));
  row("cluster 1", cluster(clustered, 1, 8));
  row("cluster 3, grid 6", cluster(clustered, 3, 6));
  row("own block size and cluster 2, grid 3, block 1", go(sized, 3, 1));
  row("cooperative, 264 blocks of 1024", cooperative(264));
  row("cooperative, 265 blocks of 1024", cooperative(265));
  value("resident blocks of 32", resident(plain, 32));
  value("resident blocks of 100", resident(plain, 100));
  value("resident blocks of 1025", resident(plain, 1025));
  value("resident blocks of 96, 254 registers", resident(hungry, 96));
  value("resident blocks of 32, dynamic smem 20000", resident(plain, 32, 20000));
  value("resident blocks of 32, dynamic smem 60000, no opt-in", resident(plain, 32, 60000));
  value("resident blocks of 64, static 16384", resident(with_static, 64));
  value("resident blocks of 256, launch bounds 128", resident(bounded, 256));
  value("registers of the hungry kernel", attributes(hungry).numRegs);
  value("most threads, 254 registers", attributes(hungry).maxThreadsPerBlock);
  value("most threads, launch bounds 128", attributes(bounded).maxThreadsPerBlock);
  value("static smem", attributes(with_static).sharedSizeBytes);
  value("most dynamic smem, static 16384", attributes(with_static).maxDynamicSharedSizeBytes);
  value("PTX version", attributes(plain).ptxVersion);
  value("binary version", attributes(plain).binaryVersion);
  value("required cluster width", attributes(pairs).requiredClusterWidth);
  value("cluster must be set", attributes(any_cluster).clusterDimMustBeSet);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  row("capture the default stream", cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
  row("begin a capture", cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  plain<<<1, 1025, 0, stream>>>(data);
  row("block 1025, in a capture", cudaGetLastError());
  row("end that capture", cudaStreamEndCapture(stream, &graph));
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  row("synchronize in a capture", cudaStreamSynchronize(stream));
  plain<<<1, 1, 0, stream>>>(data);
  row("launch after that", cudaGetLastError());
  row("end the broken capture", cudaStreamEndCapture(stream, &graph));
  row("kernel that asserts", go(asserts, 1, 1));
  row("synchronize after the assertion", cudaDeviceSynchronize());
}

int main(int count, char**) {
  cudaMalloc(&data, 4096);
  puts("call\tresult");
  count > 1 ? corners() : limits();
}
