// The input checks of `_mma_C`, which the CPU's implementations share.
#pragma once

#include "../common.h"

namespace llm_kernels {

constexpr int kWidestHead = 64;

inline Tensor prepare_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  check_first("query", query, 3);
  STD_TORCH_CHECK(query.scalar_type() != ScalarType::Float, "expected float16 or bfloat16");
  STD_TORCH_CHECK(query.size(2) <= kWidestHead, "a head must be at most ", kWidestHead, " wide");
  for (const Tensor* each : {&key, &value}) {
    check_tensor("key and value", *each, 3, query.scalar_type(), query);
    STD_TORCH_CHECK(shape_of(*each) == shape_of(query), "all three must have one shape");
  }
  return allocate(query, shape_of(query), query.scalar_type());
}

inline Tensor prepare_scaled_gemm(const Tensor& x, const Tensor& weight, const Tensor& x_scales,
                                  const Tensor& weight_scales) {
  check_tensor("x", x, 2, ScalarType::Float8_e4m3fn, x);
  check_tensor("weight", weight, 2, ScalarType::Float8_e4m3fn, x);
  check_tensor("x_scales", x_scales, 1, ScalarType::Float, x);
  check_tensor("weight_scales", weight_scales, 1, ScalarType::Float, x);
  STD_TORCH_CHECK(weight.size(1) == x.size(1), "x and weight must have the same width");
  STD_TORCH_CHECK(x_scales.size(0) == x.size(0) && weight_scales.size(0) == weight.size(0),
                  "each row must have one scale");
  return allocate(x, {x.size(0), weight.size(0)}, ScalarType::Float);
}

}  // namespace llm_kernels
