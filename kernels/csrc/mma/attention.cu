// Causal attention with a running softmax. A block takes kTileRows queries of one head.
#include "ops.h"
#include "tiles.cuh"

namespace llm_kernels {

template <typename T>
struct AttentionTiles {
  Tile<T, kTileRows> query, weights;
  // Keys, and then the transpose of their values.
  Tile<T, kTileColumns> other;
  Product<T> product;
};

template <typename T>
__global__ void attention_kernel(T* y, const T* query, const T* key, const T* value, int64_t tokens,
                                 int width, float scale) {
  extern __shared__ __align__(128) char memory[];
  auto& tiles = *reinterpret_cast<AttentionTiles<T>*>(memory);
  const int64_t down = ceil_div(tokens, kTileRows);
  const int64_t head = blockIdx.x / down * tokens * width, top = blockIdx.x % down * kTileRows;
  const int row = threadIdx.x / 2, first = threadIdx.x % 2 * kOwnColumns;
  const float* sums = &tiles.product.sums[row][first];
  float mixed[kOwnColumns] = {}, peak = -INFINITY, total = 0;
  tiles.query.fill(query + head + top * width, tokens - top, width, width);
  for (int64_t start = 0; start < tokens && start < top + kTileRows; start += kTileColumns) {
    tiles.other.fill(key + head + start * width, tokens - start, width, width);
    tiles.product.multiply(tiles.query, tiles.other);
    const auto score = [&](int i) {
      return start + first + i <= top + row ? sums[i] * scale : -INFINITY;
    };
    float higher = peak;
#pragma unroll 1
    for (int i = 0; i < kOwnColumns; ++i) higher = fmaxf(higher, score(i));
    higher = fmaxf(higher, __shfl_xor_sync(kAllLanes, higher, 1));
    const float kept = expf(peak - higher);
    peak = higher;
    total *= kept;
#pragma unroll 1
    for (int i = 0; i < kOwnColumns; ++i) {
      total += float(tiles.weights.at(row, first + i) = T(expf(score(i) - peak)));
    }
    tiles.other.fill(value + head + start * width, width, tokens - start, 1, width);
    tiles.product.multiply(tiles.weights, tiles.other);
    for (int i = 0; i < kOwnColumns; ++i) mixed[i] = mixed[i] * kept + sums[i];
  }
  total += __shfl_xor_sync(kAllLanes, total, 1);
#pragma unroll 1
  for (int i = 0; i < kOwnColumns && top + row < tokens && first + i < width; ++i) {
    y[head + (top + row) * width + first + i] = T(mixed[i] / total);
  }
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, double scale) {
  Tensor result = prepare_attention(query, key, value);
  const int64_t blocks = query.size(0) * ceil_div(query.size(1), kTileRows);
  dispatch_float(query, [&](auto tag) {
    using T = decltype(tag);
    if constexpr (sizeof(T) == 2) {
      launch(query, attention_kernel<T>, blocks, sizeof(AttentionTiles<T>), out<T>(result),
             in<T>(query), in<T>(key), in<T>(value), query.size(1), int(query.size(2)),
             float(scale));
    }
  });
  return result;
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) { m.impl("attention", TORCH_BOX(&attention)); }

}  // namespace llm_kernels
