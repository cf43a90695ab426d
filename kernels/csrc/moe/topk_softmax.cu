#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

// One warp a token. Each round picks the best expert that ranks after the last one picked.
template <typename T>
__global__ void topk_softmax_kernel(float* weights, int64_t* indices, const T* logits,
                                    int64_t tokens, int64_t experts, int64_t k, bool renormalize) {
  const int64_t token = thread_index() / kWarp;
  if (token >= tokens) return;
  const int lane = threadIdx.x % kWarp;
  const T* row = logits + token * experts;
  weights += token * k;
  indices += token * k;

  float last = 0, peak = 0, total = 0;
  int64_t last_index = -1;
  for (int64_t rank = 0; rank < k; ++rank) {
    float best = -INFINITY;
    int64_t best_index = experts;
    for (int64_t expert = lane; expert < experts; expert += kWarp) {
      const float logit = float(row[expert]);
      if ((rank == 0 || ranks_before(last, last_index, logit, expert)) &&
          ranks_before(logit, expert, best, best_index)) {
        best = logit;
        best_index = expert;
      }
    }
    for (int step = kWarp / 2; step > 0; step /= 2) {
      const float other = __shfl_xor_sync(kAllLanes, best, step);
      const int64_t other_index = __shfl_xor_sync(kAllLanes, best_index, step);
      if (ranks_before(other, other_index, best, best_index)) {
        best = other;
        best_index = other_index;
      }
    }
    if (rank == 0) peak = best;
    last = best;
    last_index = best_index;
    total += expf(best - peak);
    if (lane == 0) {
      weights[rank] = expf(best - peak);
      indices[rank] = best_index;
    }
  }
  if (!renormalize) {
    float sum = 0;
    for (int64_t expert = lane; expert < experts; expert += kWarp) {
      sum += expf(float(row[expert]) - peak);
    }
    total = warp_sum(sum);
  }
  for (int64_t rank = 0; lane == 0 && rank < k; ++rank) weights[rank] /= total;
}

std::tuple<Tensor, Tensor> topk_softmax(const Tensor& logits, int64_t k, bool renormalize) {
  const auto result = prepare_topk_softmax(logits, k);
  dispatch_float(logits, [&](auto tag) {
    using T = decltype(tag);
    launch(logits, topk_softmax_kernel<T>, ceil_div(logits.size(0), kThreads / kWarp), 0,
           out<float>(std::get<0>(result)), out<int64_t>(std::get<1>(result)), in<T>(logits),
           logits.size(0), logits.size(1), k, renormalize);
  });
  return result;
}

}  // namespace llm_kernels
