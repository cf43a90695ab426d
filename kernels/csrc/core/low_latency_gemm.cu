// A GEMM for the few tokens of a decode step. SM90 and SM100 only: a block stages 147,456 bytes of
// activations in shared memory, and SM121 allows 101,376.
#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

constexpr int kTokens = 16;
constexpr int kDepth = 2304;
constexpr int kColumns = kThreads / kWarp;
constexpr int kStageBytes = kTokens * kDepth * sizeof(float);

// A block takes kTokens rows, and each of its warps one column, so a weight is read once a tile.
template <typename T>
__global__ void low_latency_gemm_kernel(T* y, const T* x, const T* weight, int64_t tokens,
                                        int64_t n, int64_t k) {
  extern __shared__ float stage[];
  const int64_t tiles = ceil_div(n, kColumns);
  const int64_t first = blockIdx.x / tiles * kTokens;
  const int64_t column = blockIdx.x % tiles * kColumns + threadIdx.x / kWarp;
  const int rows = tokens - first < kTokens ? int(tokens - first) : kTokens;
  const int lane = threadIdx.x % kWarp;
  float sums[kTokens] = {};
  for (int64_t start = 0; start < k; start += kDepth) {
    const int depth = k - start < kDepth ? int(k - start) : kDepth;
    __syncthreads();
    for (int i = threadIdx.x; i < rows * depth; i += kThreads) {
      stage[i] = float(x[(first + i / depth) * k + start + i % depth]);
    }
    __syncthreads();
    for (int i = lane; column < n && i < depth; i += kWarp) {
      const float w = float(weight[column * k + start + i]);
#pragma unroll
      for (int row = 0; row < kTokens; ++row) {
        if (row < rows) sums[row] += w * stage[row * depth + i];
      }
    }
  }
#pragma unroll
  for (int row = 0; row < kTokens; ++row) {
    const float sum = warp_sum(sums[row]);
    if (lane == 0 && row < rows && column < n) y[(first + row) * n + column] = T(sum);
  }
}

Tensor low_latency_gemm(const Tensor& x, const Tensor& weight) {
  Tensor result = prepare_gemm(x, weight, x.scalar_type());
  const int64_t blocks = ceil_div(x.size(0), kTokens) * ceil_div(weight.size(0), kColumns);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    launch(x, low_latency_gemm_kernel<T>, blocks, kStageBytes, out<T>(result), in<T>(x),
           in<T>(weight), x.size(0), weight.size(0), x.size(1));
  });
  return result;
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) {
  m.impl("low_latency_gemm", TORCH_BOX(&low_latency_gemm));
}

}  // namespace llm_kernels
