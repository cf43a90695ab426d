// Each way into a kernel. The argument names one, and the program prints what came of it.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

struct Step {
  char unused;
  long times;
  short plus;
};

__device__ int start[4] = {1, 2, 3, 4};
__device__ int* second = start + 1;
__constant__ int offset = 100;
__managed__ int managed = 7;

__global__ void advance(int* x, Step step) { x[threadIdx.x] = x[threadIdx.x] * step.times + step.plus; }
__global__ void from_variables(int* x) { x[threadIdx.x] = start[threadIdx.x]++ + *second * 0 + offset + managed; }
__global__ void says_its_arch(int* x) {
#ifdef __CUDA_ARCH__
  x[threadIdx.x] = __CUDA_ARCH__;
#endif
}
__global__ void counts(int* x) { atomicAdd(x + threadIdx.x, 1); }
__global__ void greets(int* x) { printf("thread %d\n", x[0] = threadIdx.x); }
__global__ void reads_a_texture(int* x, cudaTextureObject_t texture) {
  x[threadIdx.x] = threadIdx.x > 9 ? tex1Dfetch<int>(texture, 0) : 5;
}
__global__ void works_long(volatile int* x, int rounds) {
  for (int round = 0; round < rounds; round++) x[threadIdx.x] = round;
}
__global__ void writes_at(int* x, int at) {
  assert(at != 3);
  *(int*)((char*)x + at) = 9;  // the line to blame
}

__global__ void swaps(int* x) {
  int own = x[blockIdx.x] + blockIdx.x;
  cooperative_groups::this_grid().sync();
  x[3 - blockIdx.x] = own;
}
__global__ void parts(int first) {
  if (threadIdx.x < first) asm volatile("bar.sync 1, 64;");
  __syncthreads();
}

int main(int, char** words) {
  std::string way = words[1];
  int *x, got[4] = {1, 1, 1, 1};
  cudaMalloc(&x, sizeof got);
  cudaMemcpy(x, got, sizeof got, cudaMemcpyDefault);
  Step step = {0, 2, 1};
  cudaStream_t first, other;
  cudaStreamCreate(&first), cudaStreamCreate(&other);
  cudaEvent_t event;
  cudaEventCreate(&event);
  if (way == "chevrons") advance<<<1, 4>>>(x, step);
  if (way == "driver") {
    CUfunction function;
    cudaGetFuncBySymbol(&function, (void*)advance);
    struct {
      int* x;
      Step step;
    } both = {x, step};
    size_t size = sizeof both;
    void *each[] = {&x, &step}, *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &both, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, 0, each, 0);
    cuLaunchKernel(function, 1, 1, 1, 2, 1, 1, 0, 0, 0, extra);
  }
  if (way == "module") {
    CUmodule module;
    CUfunction function;
    CUdeviceptr address;
    cuModuleLoadData(&module, R"(.version 8.0
      .target sm_80
      .address_size 64
      .global .u32 given[2] = {5, 6};
      .visible .entry add(.param .u64 p) { .reg .b64 %p; .reg .b32 %a, %b; ld.param.u64 %p, [p];
        ld.global.v2.u32 {%a, %b}, [given]; add.u32 %a, %a, %b; st.global.u32 [%p], %a; })");
    cuModuleGetFunction(&function, module, "add");
    cuModuleGetGlobal(&address, 0, module, "given");
    cuMemcpyHtoD(address, got, sizeof(int));
    void* each[] = {&x};
    cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, each, 0);
  }
  if (way == "variables") {
    int less = 10;
    managed *= 2;
    from_variables<<<1, 4>>>(x);
    cudaMemcpyToSymbol(offset, &less, sizeof less);
    from_variables<<<1, 2>>>(x);
  }
  if (way == "streams" || way == "graph") {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    if (way == "graph") cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    advance<<<1, 4, 0, first>>>(x, step);
    cudaEventRecord(event, first), cudaStreamWaitEvent(other, event);
    step = {0, 10, 0};
    advance<<<1, 2, 0, other>>>(x, step);
    cudaEventRecord(event, other), cudaStreamWaitEvent(first, event);
    step = {};
    if (way == "graph") {
      cudaStreamEndCapture(first, &graph), cudaGraphInstantiate(&instance, graph);
      cudaGraphLaunch(instance, first), cudaGraphLaunch(instance, first);
    }
  }
  if (way == "threads") {
    std::vector<std::thread> threads;
    for (int n = 0; n < 4; n++) threads.emplace_back([=] { for (int n = 0; n < 50; n++) counts<<<20, 4>>>(x); });
    for (auto& each : threads) each.join();
  }
  if (way == "child") return system((std::string(words[0]) + " chevrons").c_str());
  void* arguments[] = {&x};
  if (way == "cooperative") cudaLaunchCooperativeKernel((void*)swaps, 4, 1, arguments);
  if (way == "unargued") cudaLaunchKernel((void*)counts, 1, 4, nullptr, 0, 0);
  if (way == "parts") parts<<<1, 64>>>(atoi(words[2]));
  for (int n = 0; way == "hours" && n < 20000; n++) works_long<<<1, 4>>>(x, 10000000);
  if (way == "printf") greets<<<1, 1>>>(x);
  if (way == "arch") says_its_arch<<<1, 4>>>(x);
  if (way == "texture") reads_a_texture<<<1, 4>>>(x, 0);
  if (way == "long") works_long<<<1, 4>>>(x, 1000001);
  if (way == "unknown") {
    int* known;
    cudaMalloc(&known, sizeof got);
    reads_a_texture<<<1, 4>>>(x, 0);
    works_long<<<1, 4>>>(x, 10);
    for (int* each : {x, x, x, x, known}) works_long<<<1, 4>>>(each, 10000000);
  }
  if (way == "huge") counts<<<dim3(1 << 30, 1000), 4>>>(x);
  if (way == "write") writes_at<<<1, 1>>>(x, atoi(words[2])), counts<<<1, 4>>>(x);
  if (way == "host") writes_at<<<1, 1>>>(got, 0);
  if (way == "freed") cudaFree(x), writes_at<<<1, 1>>>(x, 0);
  cudaError_t error = cudaDeviceSynchronize();
  if (way != "host" && !error) cudaMemcpy(got, x, sizeof got, cudaMemcpyDefault);
  error ? puts(cudaGetErrorName(error)) : printf("%d %d %d %d\n", got[0], got[1], got[2], got[3]);
}
