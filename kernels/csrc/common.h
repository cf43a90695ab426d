// Types, input checks and dtype dispatch, shared by the CPU and CUDA implementations.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/Exception.h>

#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>

namespace llm_kernels {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// Calls `body` with a value of the tensor's element type.
template <typename Body>
void dispatch_float(const Tensor& tensor, Body&& body) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float: return body(float{});
    case ScalarType::Half: return body(torch::headeronly::Half{});
    case ScalarType::BFloat16: return body(torch::headeronly::BFloat16{});
    default: STD_TORCH_CHECK(false, "expected float32, float16 or bfloat16");
  }
}

template <typename T>
const T* in(const Tensor& tensor) { return static_cast<const T*>(tensor.data_ptr()); }

template <typename T>
T* out(const Tensor& tensor) { return static_cast<T*>(tensor.data_ptr()); }

inline Tensor allocate(const Tensor& beside, const std::vector<int64_t>& shape, ScalarType dtype) {
  return torch::stable::new_empty(beside, shape, dtype);
}

inline std::vector<int64_t> shape_of(const Tensor& tensor) {
  return {tensor.sizes().begin(), tensor.sizes().end()};
}

// Every kernel takes dense tensors of a known rank and dtype, all on the device of the first.
inline void check_tensor(const char* name, const Tensor& tensor, int64_t rank, ScalarType dtype,
                         const Tensor& first) {
  STD_TORCH_CHECK(tensor.dim() == rank, name, " must have ", rank, " dimensions");
  STD_TORCH_CHECK(tensor.scalar_type() == dtype, name, " has the wrong dtype");
  STD_TORCH_CHECK(tensor.is_contiguous(), name, " must be contiguous");
  STD_TORCH_CHECK(tensor.is_cuda() == first.is_cuda() &&
                      tensor.get_device_index() == first.get_device_index(),
                  name, " is on another device");
}

inline void check_first(const char* name, const Tensor& tensor, int64_t rank) {
  check_tensor(name, tensor, rank, tensor.scalar_type(), tensor);
  dispatch_float(tensor, [](auto) {});
}

// For x[tokens, k] times the transpose of weight[n, k]. Returns the output.
inline Tensor prepare_gemm(const Tensor& x, const Tensor& weight, ScalarType dtype) {
  check_first("x", x, 2);
  check_tensor("weight", weight, 2, x.scalar_type(), x);
  STD_TORCH_CHECK(weight.size(1) == x.size(1), "x and weight must have the same width");
  return allocate(x, {x.size(0), weight.size(0)}, dtype);
}

}  // namespace llm_kernels
