// Multi-head latent attention for one new token: all heads attend to one cache, and the first
// `latent` elements of a key are also its value. The sequence is split across blocks.
//
// SM100 only, for its packed fp32 FMA. LLM_KERNELS_PORTABLE_MLA=1 builds this file for older chips
// too, where two scalar FMAs stand in for that instruction and all else is the same.
#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

constexpr int kSplit = kThreads;  // tokens a block

__device__ inline float2 fma_pair(float2 a, float2 b, float2 c) {
#if __CUDA_ARCH__ >= 1000
  return __ffma2_rn(a, b, c);
#else
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y)};
#endif
}

// Writes, for one head and one split: the weighted sum of values, the peak score, the total weight.
template <typename T>
__global__ void mla_split_kernel(float* workspace, const T* query, const T* cache,
                                 const int64_t* lengths, int64_t heads, int64_t capacity,
                                 int64_t width, int64_t latent, float scale) {
  __shared__ float scores[kSplit];
  const int64_t splits = ceil_div(capacity, kSplit);
  const int64_t row = blockIdx.x / splits, start = blockIdx.x % splits * kSplit;
  const int64_t length = lengths[row / heads];
  if (length <= 0 || length > capacity) __trap();
  if (start >= length) return;
  const int count = length - start < kSplit ? int(length - start) : kSplit;
  const T* q = query + row * width;
  const T* keys = cache + (row / heads * capacity + start) * width;

  for (int t = threadIdx.x / kWarp; t < count; t += kThreads / kWarp) {
    const T* key = keys + t * width;
    float2 sum = {0, 0};
    for (int64_t i = 2 * (threadIdx.x % kWarp); i < width; i += 2 * kWarp) {
      sum = fma_pair({float(q[i]), float(q[i + 1])}, {float(key[i]), float(key[i + 1])}, sum);
    }
    const float score = warp_sum(sum.x + sum.y) * scale;
    if (threadIdx.x % kWarp == 0) scores[t] = score;
  }
  __syncthreads();
  float peak = -INFINITY;
  for (int t = 0; t < count; ++t) peak = fmaxf(peak, scores[t]);
  const float weight = threadIdx.x < count ? expf(scores[threadIdx.x] - peak) : 0.0f;
  __syncthreads();
  scores[threadIdx.x] = weight;
  const float total = block_sum(weight);  // its barriers also publish the weights

  float* part = workspace + blockIdx.x * (latent + 2);
  for (int64_t i = threadIdx.x; i < latent; i += kThreads) {
    float sum = 0;
    for (int t = 0; t < count; ++t) sum += scores[t] * float(keys[t * width + i]);
    part[i] = sum;
  }
  if (threadIdx.x == 0) {
    part[latent] = peak;
    part[latent + 1] = total;
  }
}

// One block a head: rescales the splits to their common peak, and adds them.
template <typename T>
__global__ void mla_merge_kernel(T* y, const float* workspace, const int64_t* lengths,
                                 int64_t heads, int64_t capacity, int64_t latent) {
  const int64_t stride = latent + 2;
  const float* first = workspace + blockIdx.x * ceil_div(capacity, kSplit) * stride;
  const float* end = first + ceil_div(lengths[blockIdx.x / heads], kSplit) * stride;
  float peak = -INFINITY;
  for (const float* part = first; part < end; part += stride) peak = fmaxf(peak, part[latent]);
  for (int64_t i = threadIdx.x; i < latent; i += kThreads) {
    float sum = 0, total = 0;
    for (const float* part = first; part < end; part += stride) {
      const float factor = expf(part[latent] - peak);
      sum += factor * part[i];
      total += factor * part[latent + 1];
    }
    y[blockIdx.x * latent + i] = T(sum / total);
  }
}

int64_t get_workspace_size(int64_t batch, int64_t heads, int64_t capacity, int64_t latent) {
  STD_TORCH_CHECK(batch >= 0 && heads >= 0 && capacity >= 0 && latent >= 0,
                  "sizes must not be negative");
  return batch * heads * ceil_div(capacity, kSplit) * (latent + 2) * int64_t{sizeof(float)};
}

Tensor mla_decode(const Tensor& query, const Tensor& cache, const Tensor& lengths, double scale,
                  int64_t latent) {
  Tensor result = prepare_mla_decode(query, cache, lengths, latent);
  const int64_t batch = query.size(0), heads = query.size(1), capacity = cache.size(1);
  const Tensor workspace =
      allocate(query, {get_workspace_size(batch, heads, capacity, latent)}, ScalarType::Byte);
  dispatch_float(query, [&](auto tag) {
    using T = decltype(tag);
    launch(query, mla_split_kernel<T>, batch * heads * ceil_div(capacity, kSplit), 0,
           out<float>(workspace), in<T>(query), in<T>(cache), in<int64_t>(lengths), heads, capacity,
           query.size(2), latent, float(scale));
    launch(query, mla_merge_kernel<T>, batch * heads, 0, out<T>(result), in<float>(workspace),
           in<int64_t>(lengths), heads, capacity, latent);
  });
  return result;
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) { m.impl("mla_decode", TORCH_BOX(&mla_decode)); }

// With no tensor argument there is no device to dispatch on, so CUDA would make it uncallable.
STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CompositeExplicitAutograd, m) {
  m.impl("get_workspace_size", TORCH_BOX(&get_workspace_size));
}

}  // namespace llm_kernels
