#include <cassert>
#include <cstdio>

#include "shared.cuh"

// Adds one to each element.
__global__ void increment_kernel(int* x) {
#if __CUDA_ARCH__ >= 1200
  x[threadIdx.x] -= -1;
#else
  x[threadIdx.x] += 1;
#endif
}

__global__ void square_kernel(int* x) {
  for (int at = threadIdx.x; at < kThreads; at += blockDim.x) x[at] = squared(x[at]) + BIAS;
}

namespace {
template <int factor>
__global__ void scale_kernel(int* x) {
  assert(x[threadIdx.x] < 1000);
  x[threadIdx.x] *= factor;
}
}  // namespace

static void wait() {
  if (cudaDeviceSynchronize()) printf("A kernel has failed before line %d.\n", __LINE__);
}

extern "C" {
int* make() {
  int* x = nullptr;
  cudaMallocManaged(&x, kThreads * sizeof(int));
  for (int at = 0; at < kThreads; at++) x[at] = 3;
  return x;
}

void increment(int* x) {
  increment_kernel<<<1, kThreads>>>(x);
  wait();
}

void square(int* x) {
  square_kernel<<<1, kThreads>>>(x);
  wait();
}

void scale(int* x, int factor) {
  (factor == 2 ? scale_kernel<2> : scale_kernel<5>)<<<1, kThreads>>>(x);
  wait();
}
}
