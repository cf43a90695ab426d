// Arithmetic that the CPU implementations of both libraries use.
#pragma once

#include "common.h"

namespace llm_kernels {

// Independent partial sums let the compiler vectorise without reordering anything itself.
template <typename T>
float dot(const T* a, const T* b, int64_t count) {
  constexpr int kLanes = 16;
  float lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += float(a[i + lane]) * float(b[i + lane]);
  }
  float total = 0;
  for (; i < count; ++i) total += float(a[i]) * float(b[i]);
  for (float lane : lanes) total += lane;
  return total;
}

template <typename T, typename Out>
void gemm_cpu(const Tensor& x, const Tensor& weight, const Tensor& result) {
  const int64_t tokens = x.size(0), k = x.size(1), n = weight.size(0);
  const T *rows = in<T>(x), *columns = in<T>(weight);
  Out* y = out<Out>(result);
  for (int64_t column = 0; column < n; ++column) {
    for (int64_t row = 0; row < tokens; ++row) {
      y[row * n + column] = Out(dot(rows + row * k, columns + column * k, k));
    }
  }
}

}  // namespace llm_kernels
