// The router's logits, kept in fp32 so that rounding cannot change which expert wins.
// Built for SM90 and SM100 only.
#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

// One block a logit: there are few of them, and each is a long dot product.
template <typename T>
__global__ void router_gemm_kernel(float* y, const T* x, const T* weight, int64_t experts,
                                   int64_t k) {
  x += blockIdx.x / experts * k;
  weight += blockIdx.x % experts * k;
  float sum = 0;
  for (int64_t i = threadIdx.x; i < k; i += kThreads) sum += float(x[i]) * float(weight[i]);
  sum = block_sum(sum);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

Tensor router_gemm(const Tensor& x, const Tensor& weight) {
  Tensor result = prepare_gemm(x, weight, ScalarType::Float);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    launch(x, router_gemm_kernel<T>, result.numel(), 0, out<float>(result), in<T>(x), in<T>(weight),
           weight.size(0), x.size(1));
  });
  return result;
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) { m.impl("router_gemm", TORCH_BOX(&router_gemm)); }

}  // namespace llm_kernels
