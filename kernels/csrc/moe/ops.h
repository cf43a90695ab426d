// The CUDA entry points of `_moe_C`, and the input checks that they share with the CPU's.
#pragma once

#include "../common.h"

namespace llm_kernels {

std::tuple<Tensor, Tensor> topk_softmax(const Tensor& logits, int64_t k, bool renormalize);
// Not in every build: see setup.py.
Tensor router_gemm(const Tensor& x, const Tensor& weight);

// Returns the weights and the experts' indices, still unwritten.
inline std::tuple<Tensor, Tensor> prepare_topk_softmax(const Tensor& logits, int64_t k) {
  check_first("logits", logits, 2);
  STD_TORCH_CHECK(k > 0 && k <= logits.size(1), "k must be between 1 and the number of experts");
  return {allocate(logits, {logits.size(0), k}, ScalarType::Float),
          allocate(logits, {logits.size(0), k}, ScalarType::Long)};
}

// The order in which experts are picked: the higher logit, then the lower index. NaN comes first,
// as in torch.sort, which keeps the order total and so every picked index valid.
C10_HOST_DEVICE inline bool ranks_before(float a, int64_t a_index, float b, int64_t b_index) {
  const bool a_nan = a != a, b_nan = b != b;
  if (a_nan != b_nan) return a_nan;
  return a_nan || a == b ? a_index < b_index : a > b;
}

}  // namespace llm_kernels
