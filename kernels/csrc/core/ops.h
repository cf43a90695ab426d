// The CUDA entry points of `_C`, and the input checks that they share with the CPU's.
// Each prepare_ function checks the inputs and returns the output, still unwritten.
#pragma once

#include "../common.h"

namespace llm_kernels {

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps);
Tensor silu_and_mul(const Tensor& x);
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& cos_sin);
void kv_cache_write(const Tensor& x, Tensor& cache, const Tensor& slots, double scale);
Tensor kv_cache_read(const Tensor& cache, const Tensor& slots, double scale, ScalarType dtype);
// Not in every build: see setup.py.
Tensor low_latency_gemm(const Tensor& x, const Tensor& weight);
Tensor mla_decode(const Tensor& query, const Tensor& cache, const Tensor& lengths, double scale,
                  int64_t latent);
int64_t get_workspace_size(int64_t batch, int64_t heads, int64_t capacity, int64_t latent);

inline Tensor prepare_rms_norm(const Tensor& x, const Tensor& weight) {
  check_first("x", x, 2);
  check_tensor("weight", weight, 1, x.scalar_type(), x);
  STD_TORCH_CHECK(weight.size(0) == x.size(1), "x and weight must have the same width");
  return allocate(x, shape_of(x), x.scalar_type());
}

inline Tensor prepare_silu_and_mul(const Tensor& x) {
  check_first("x", x, 2);
  STD_TORCH_CHECK(x.size(1) % 2 == 0, "x must have an even width");
  return allocate(x, {x.size(0), x.size(1) / 2}, x.scalar_type());
}

inline Tensor prepare_rotary(const Tensor& x, const Tensor& positions, const Tensor& cos_sin) {
  check_first("x", x, 3);
  check_tensor("positions", positions, 1, ScalarType::Long, x);
  check_tensor("cos_sin", cos_sin, 2, ScalarType::Float, x);
  STD_TORCH_CHECK(positions.size(0) == x.size(0), "positions must have one entry a token");
  STD_TORCH_CHECK(x.size(2) % 2 == 0, "the head size must be even");
  STD_TORCH_CHECK(cos_sin.size(1) == x.size(2), "cos_sin must be as wide as a head");
  return allocate(x, shape_of(x), x.scalar_type());
}

// Calls `body` with a value of the cache's element type, and that type's largest finite value.
template <typename Body>
void dispatch_fp8(const Tensor& cache, Body&& body) {
  switch (cache.scalar_type()) {
    case ScalarType::Float8_e4m3fn: return body(torch::headeronly::Float8_e4m3fn{}, 448.0f);
    case ScalarType::Float8_e5m2: return body(torch::headeronly::Float8_e5m2{}, 57344.0f);
    default: STD_TORCH_CHECK(false, "cache must be float8_e4m3fn or float8_e5m2");
  }
}

// Clamps to the finite range, and lets NaN through so that it is not hidden.
C10_HOST_DEVICE inline float saturate(float value, float limit) {
  return value > limit ? limit : value < -limit ? -limit : value;
}

inline void check_cache(const Tensor& cache, const Tensor& slots, double scale) {
  check_tensor("cache", cache, 2, cache.scalar_type(), cache);
  check_tensor("slots", slots, 1, ScalarType::Long, cache);
  STD_TORCH_CHECK(scale > 0 && std::isfinite(scale), "scale must be positive and finite");
}

inline void check_kv_cache_write(const Tensor& x, const Tensor& cache, const Tensor& slots,
                                 double scale) {
  check_cache(cache, slots, scale);
  check_tensor("x", x, 2, x.scalar_type(), cache);
  STD_TORCH_CHECK(x.size(1) == cache.size(1), "x and cache must have the same width");
  STD_TORCH_CHECK(slots.size(0) == x.size(0), "slots must have one entry a token");
}

inline Tensor prepare_kv_cache_read(const Tensor& cache, const Tensor& slots, double scale,
                                    ScalarType dtype) {
  check_cache(cache, slots, scale);
  return allocate(cache, {slots.size(0), cache.size(1)}, dtype);
}

constexpr int kMaxLatent = 512;

inline Tensor prepare_mla_decode(const Tensor& query, const Tensor& cache, const Tensor& lengths,
                                 int64_t latent) {
  check_first("query", query, 3);
  check_tensor("cache", cache, 3, query.scalar_type(), query);
  check_tensor("lengths", lengths, 1, ScalarType::Long, query);
  STD_TORCH_CHECK(cache.size(0) == query.size(0) && lengths.size(0) == query.size(0),
                  "query, cache and lengths must have the same batch size");
  STD_TORCH_CHECK(cache.size(2) == query.size(2) && query.size(2) % 2 == 0,
                  "query and cache must have the same even width");
  STD_TORCH_CHECK(cache.size(1) > 0, "cache must hold at least one token");
  STD_TORCH_CHECK(latent > 0 && latent <= query.size(2) && latent <= kMaxLatent,
                  "latent must be positive, and at most the query's width and ", kMaxLatent);
  return allocate(query, {query.size(0), query.size(1), latent}, query.scalar_type());
}

}  // namespace llm_kernels
