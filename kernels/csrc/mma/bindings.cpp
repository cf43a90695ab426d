// Every schema of `_mma_C`, and its CPU implementations. Each kernel registers itself in its .cu.
#include "../common_cpu.h"
#include "../module.h"
#include "ops.h"

namespace llm_kernels {
namespace {

Tensor attention_cpu(const Tensor& query, const Tensor& key, const Tensor& value, double scale) {
  Tensor result = prepare_attention(query, key, value);
  const int64_t tokens = query.size(1), width = query.size(2);
  dispatch_float(query, [&](auto tag) {
    using T = decltype(tag);
    for (int64_t row = 0; row < query.size(0) * tokens; ++row) {
      const int64_t head = row / tokens * tokens * width;
      attend(out<T>(result) + row * width, in<T>(query) + row * width, in<T>(key) + head,
             in<T>(value) + head, row % tokens + 1, width, width, float(scale));
    }
  });
  return result;
}

Tensor scaled_gemm_cpu(const Tensor& x, const Tensor& weight, const Tensor& x_scales,
                       const Tensor& weight_scales) {
  Tensor result = prepare_scaled_gemm(x, weight, x_scales, weight_scales);
  gemm_cpu<torch::headeronly::Float8_e4m3fn, float>(x, weight, result);
  const int64_t n = weight.size(0);
  for (int64_t i = 0; i < result.numel(); ++i) {
    out<float>(result)[i] *= in<float>(x_scales)[i / n] * in<float>(weight_scales)[i % n];
  }
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(llm_kernels, m) {
  m.def("attention(Tensor query, Tensor key, Tensor value, float scale) -> Tensor");
  m.def("scaled_gemm(Tensor x, Tensor weight, Tensor x_scales, Tensor weight_scales) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CPU, m) {
  m.impl("attention", TORCH_BOX(&attention_cpu));
  m.impl("scaled_gemm", TORCH_BOX(&scaled_gemm_cpu));
}

}  // namespace llm_kernels

LLM_KERNELS_MODULE(_mma_C)
