// Kernels for ctypes. The emulator runs all but those that read a texture.
#include <cassert>

__global__ void doubles(float* out, const float* x) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void silu(float* out, const float* x) {
  for (int at = threadIdx.x; at < 4096; at += 8) out[at] = x[at] / (1 + expf(-x[at]));
}
__global__ void gathers(float* out, const float* x) {
  assert(x[threadIdx.x] >= 0);
  out[threadIdx.x] = x[(long)x[threadIdx.x]];
}
__global__ void lacked(float* out, const float* x) {
  out[threadIdx.x] = x[threadIdx.x] + tex1Dfetch<float>(0, 0);
}
__global__ void lacked_through_a_table(float** out, const float*) { **out = tex1Dfetch<float>(0, 0); }

#define LAUNCHER(name, kind) \
  extern "C" void name##_on(kind* out, float* x, cudaStream_t stream) { name<<<1, 8, 0, stream>>>(out, x); }
LAUNCHER(doubles, float)
LAUNCHER(silu, float)
LAUNCHER(gathers, float)
LAUNCHER(lacked, float)
LAUNCHER(lacked_through_a_table, float*)
