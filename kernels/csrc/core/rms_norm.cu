#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

// One block a token.
template <typename T>
__global__ void rms_norm_kernel(T* y, const T* x, const T* gain, int64_t width, float eps) {
  x += blockIdx.x * width;
  y += blockIdx.x * width;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < width; i += kThreads) squares += float(x[i]) * float(x[i]);
  const float scale = 1.0f / sqrtf(block_sum(squares) / width + eps);
  for (int64_t i = threadIdx.x; i < width; i += kThreads) {
    y[i] = T(float(x[i]) * scale * float(gain[i]));
  }
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  Tensor result = prepare_rms_norm(x, weight);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    launch(x, rms_norm_kernel<T>, x.size(0), 0, out<T>(result), in<T>(x), in<T>(weight), x.size(1),
           float(eps));
  });
  return result;
}

}  // namespace llm_kernels
