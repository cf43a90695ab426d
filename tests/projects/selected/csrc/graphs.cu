#include "shared.cuh"

__global__ void negate_kernel(int* x) { x[threadIdx.x] = -x[threadIdx.x]; }

__global__ void idle_kernel(int* x) { x[threadIdx.x] = 7; }

static cudaGraphExec_t captured;

extern "C" {
void capture(int* x) {
  if (captured) return;
  cudaGraph_t graph;
  cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
  negate_kernel<<<1, kThreads, 0, cudaStreamPerThread>>>(x);
  cudaStreamEndCapture(cudaStreamPerThread, &graph);
  cudaGraphInstantiate(&captured, graph);
}

void replay() {
  cudaGraphLaunch(captured, cudaStreamPerThread);
  cudaDeviceSynchronize();
}
}
