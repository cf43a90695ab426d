// Kernels for ctypes, one for each kind of trouble. Each launcher returns the result's first element.
// The four copies of a kernel have names of their own, so that an allowance can name one.
#include <cstdio>
#include <cstdlib>

using Kernel = void(int*, const int*);

static int run(Kernel* kernel, int threads, bool reads) {
  int *in, *out, value = 21;
  cudaMalloc(&in, 4), cudaMalloc(&out, 8);
  cudaMemcpy(in, &value, 4, cudaMemcpyHostToDevice);
  kernel<<<1, threads>>>(out, in);
  if (cudaGetLastError()) value = -1;
  else if (reads) cudaMemcpy(&value, out, 4, cudaMemcpyDeviceToHost);
  cudaFree(in), cudaFree(out);
  return value;
}

#define LAUNCHER(name, threads) \
  extern "C" int run_##name(int reads) { return run(name, threads, reads); }

// Right, and gives 42.
__global__ void doubles(int* out, const int* in) { *out = 2 * *in; }
LAUNCHER(doubles, 1)

#define TROUBLES(n)                                                                     \
  /* Gives 42, and its threads race on the next word. */                                \
  __global__ void races_##n(int* out, const int* in) {                                  \
    out[1] = threadIdx.x + n;                                                           \
    if (!threadIdx.x) *out = 2 * *in;                                                   \
  }                                                                                     \
  /* Has more threads than a block may. */                                              \
  __global__ void crowded_##n(int* out, const int* in) { *out = 2 * *in + n - n; }      \
  /* Reads a texture, so the emulator does not run it. */                               \
  __global__ void lacked_##n(int* out, const int* in) { *out = *in + tex1Dfetch<int>(0, n); } \
  LAUNCHER(races_##n, 64) LAUNCHER(crowded_##n, 2048) LAUNCHER(lacked_##n, 1)

TROUBLES(0) TROUBLES(1) TROUBLES(2) TROUBLES(3)

extern "C" int allocate(size_t size) {
  void* memory;
  int error = cudaMalloc(&memory, size);
  cudaGetLastError();
  return error;
}

extern "C" int make_a_texture() {
  cudaArray_t array;
  cudaMallocArray(&array, nullptr, 1);
  return cudaGetLastError();
}
