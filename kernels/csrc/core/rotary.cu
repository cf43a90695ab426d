#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

// One block a token. Element i of a head turns with element i + half, as in Llama.
template <typename T>
__global__ void rotary_kernel(T* y, const T* x, const int64_t* positions, const float* cos_sin,
                              int64_t rows, int64_t heads, int64_t half) {
  const int64_t position = positions[blockIdx.x];
  if (position < 0 || position >= rows) __trap();
  const float* cos = cos_sin + position * 2 * half;
  const float* sin = cos + half;
  for (int64_t pair = threadIdx.x; pair < heads * half; pair += kThreads) {
    const int64_t i = pair % half;
    const int64_t at = (blockIdx.x * heads + pair / half) * 2 * half + i;
    const float a = float(x[at]), b = float(x[at + half]);
    y[at] = T(a * cos[i] - b * sin[i]);
    y[at + half] = T(b * cos[i] + a * sin[i]);
  }
}

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& cos_sin) {
  Tensor result = prepare_rotary(x, positions, cos_sin);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    launch(x, rotary_kernel<T>, x.size(0), 0, out<T>(result), in<T>(x), in<int64_t>(positions),
           in<float>(cos_sin), cos_sin.size(0), x.size(1), x.size(2) / 2);
  });
  return result;
}

}  // namespace llm_kernels
