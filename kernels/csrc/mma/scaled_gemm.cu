// x times the transpose of weight, both in fp8, with a scale for each row of either.
#include "ops.h"
#include "tiles.cuh"

namespace llm_kernels {

struct GemmTiles {
  Tile<Fp8, kTileRows> x;
  Tile<Fp8, kTileColumns> weight;
  Product<Fp8> product;
};

__global__ void scaled_gemm_kernel(float* y, const Fp8* x, const Fp8* weight, const float* x_scales,
                                   const float* weight_scales, int64_t m, int64_t n, int64_t k) {
  extern __shared__ __align__(128) char memory[];
  auto& tiles = *reinterpret_cast<GemmTiles*>(memory);
  const int64_t across = ceil_div(n, kTileColumns);
  const int64_t top = blockIdx.x / across * kTileRows, left = blockIdx.x % across * kTileColumns;
  const int row = threadIdx.x / 2, first = threadIdx.x % 2 * kOwnColumns;
  // wgmma keeps few digits of a sum of fp8 products, so each tile's sum is added up here.
  float totals[kOwnColumns] = {};
  for (int64_t start = 0; start < k; start += kTileDepth) {
    tiles.x.fill(x + top * k + start, m - top, k - start, k);
    tiles.weight.fill(weight + left * k + start, n - left, k - start, k);
    tiles.product.multiply(tiles.x, tiles.weight);
    for (int i = 0; i < kOwnColumns; ++i) totals[i] += tiles.product.sums[row][first + i];
  }
#pragma unroll 1
  for (int i = 0; i < kOwnColumns && top + row < m && left + first + i < n; ++i) {
    const int64_t column = left + first + i;
    y[(top + row) * n + column] = totals[i] * (x_scales[top + row] * weight_scales[column]);
  }
}

Tensor scaled_gemm(const Tensor& x, const Tensor& weight, const Tensor& x_scales,
                   const Tensor& weight_scales) {
  Tensor result = prepare_scaled_gemm(x, weight, x_scales, weight_scales);
  const int64_t m = x.size(0), n = weight.size(0);
  launch(x, scaled_gemm_kernel, ceil_div(m, kTileRows) * ceil_div(n, kTileColumns),
         sizeof(GemmTiles), out<float>(result), in<Fp8>(x), in<Fp8>(weight), in<float>(x_scales),
         in<float>(weight_scales), m, n, x.size(1));
  return result;
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) { m.impl("scaled_gemm", TORCH_BOX(&scaled_gemm)); }

}  // namespace llm_kernels
