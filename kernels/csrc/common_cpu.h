// Arithmetic that the CPU implementations of both libraries use.
#pragma once

#include <algorithm>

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

// One query over `length` keys. Keys and values are `width` apart, and y takes the first `latent`.
template <typename T>
void attend(T* y, const T* query, const T* keys, const T* values, int64_t length, int64_t width,
            int64_t latent, float scale) {
  std::vector<float> scores(length), sum(latent);
  for (int64_t t = 0; t < length; ++t) scores[t] = dot(query, keys + t * width, width) * scale;
  const float peak = *std::max_element(scores.begin(), scores.end());
  float total = 0;
  for (int64_t t = 0; t < length; ++t) {
    const float weight = std::exp(scores[t] - peak);
    total += weight;
    for (int64_t i = 0; i < latent; ++i) sum[i] += weight * float(values[t * width + i]);
  }
  for (int64_t i = 0; i < latent; ++i) y[i] = T(sum[i] / total);
}

}  // namespace llm_kernels
