#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

// One thread an output element.
template <typename T>
__global__ void silu_and_mul_kernel(T* y, const T* x, int64_t count, int64_t width) {
  const int64_t index = thread_index();
  if (index >= count) return;
  const T* pair = x + index / width * 2 * width + index % width;
  const float gate = float(pair[0]);
  y[index] = T(gate / (1.0f + expf(-gate)) * float(pair[width]));
}

Tensor silu_and_mul(const Tensor& x) {
  Tensor result = prepare_silu_and_mul(x);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    launch(x, silu_and_mul_kernel<T>, ceil_div(result.numel(), kThreads), 0, out<T>(result),
           in<T>(x), result.numel(), result.size(1));
  });
  return result;
}

}  // namespace llm_kernels
