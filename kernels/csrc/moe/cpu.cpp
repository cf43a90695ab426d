// CPU implementations of `_moe_C`.
#include <algorithm>
#include <numeric>

#include "../common_cpu.h"
#include "ops.h"

namespace llm_kernels {
namespace {

std::tuple<Tensor, Tensor> topk_softmax_cpu(const Tensor& logits, int64_t k, bool renormalize) {
  const auto result = prepare_topk_softmax(logits, k);
  const int64_t tokens = logits.size(0), experts = logits.size(1);
  float* weights = out<float>(std::get<0>(result));
  int64_t* indices = out<int64_t>(std::get<1>(result));
  std::vector<int64_t> order(experts);
  dispatch_float(logits, [&](auto tag) {
    const auto* row = in<decltype(tag)>(logits);
    for (int64_t token = 0; token < tokens; ++token, row += experts, weights += k, indices += k) {
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](int64_t a, int64_t b) {
        return ranks_before(float(row[a]), a, float(row[b]), b);
      });
      const auto weight = [&](int64_t rank) {
        return std::exp(float(row[order[rank]]) - float(row[order[0]]));
      };
      float total = 0;
      for (int64_t rank = 0; rank < (renormalize ? k : experts); ++rank) total += weight(rank);
      for (int64_t rank = 0; rank < k; ++rank) {
        weights[rank] = weight(rank) / total;
        indices[rank] = order[rank];
      }
    }
  });
  return result;
}

Tensor router_gemm_cpu(const Tensor& x, const Tensor& weight) {
  Tensor result = prepare_gemm(x, weight, ScalarType::Float);
  dispatch_float(x, [&](auto tag) { gemm_cpu<decltype(tag), float>(x, weight, result); });
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CPU, m) {
  m.impl("topk_softmax", TORCH_BOX(&topk_softmax_cpu));
  m.impl("router_gemm", TORCH_BOX(&router_gemm_cpu));
}

}  // namespace llm_kernels
