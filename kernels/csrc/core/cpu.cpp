// CPU implementations of `_C`. Like the kernels, they compute in fp32 and round once.
#include <algorithm>

#include "../common_cpu.h"
#include "ops.h"

namespace llm_kernels {
namespace {

Tensor rms_norm_cpu(const Tensor& x, const Tensor& weight, double eps) {
  Tensor result = prepare_rms_norm(x, weight);
  const int64_t tokens = x.size(0), width = x.size(1);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    const T *row = in<T>(x), *gain = in<T>(weight);
    T* y = out<T>(result);
    for (int64_t token = 0; token < tokens; ++token, row += width, y += width) {
      const float scale = 1.0f / std::sqrt(dot(row, row, width) / width + float(eps));
      for (int64_t i = 0; i < width; ++i) y[i] = T(float(row[i]) * scale * float(gain[i]));
    }
  });
  return result;
}

Tensor silu_and_mul_cpu(const Tensor& x) {
  Tensor result = prepare_silu_and_mul(x);
  const int64_t tokens = x.size(0), width = result.size(1);
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    const T* row = in<T>(x);
    T* y = out<T>(result);
    for (int64_t token = 0; token < tokens; ++token, row += 2 * width, y += width) {
      for (int64_t i = 0; i < width; ++i) {
        const float gate = float(row[i]);
        y[i] = T(gate / (1.0f + std::exp(-gate)) * float(row[width + i]));
      }
    }
  });
  return result;
}

Tensor rotary_embedding_cpu(const Tensor& x, const Tensor& positions, const Tensor& cos_sin) {
  Tensor result = prepare_rotary(x, positions, cos_sin);
  const int64_t tokens = x.size(0), heads = x.size(1), half = x.size(2) / 2;
  dispatch_float(x, [&](auto tag) {
    using T = decltype(tag);
    const T* head = in<T>(x);
    T* y = out<T>(result);
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t position = in<int64_t>(positions)[token];
      STD_TORCH_CHECK(position >= 0 && position < cos_sin.size(0), "a position is out of range");
      const float* cos = in<float>(cos_sin) + position * 2 * half;
      const float* sin = cos + half;
      for (int64_t h = 0; h < heads; ++h, head += 2 * half, y += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const float a = float(head[i]), b = float(head[half + i]);
          y[i] = T(a * cos[i] - b * sin[i]);
          y[half + i] = T(b * cos[i] + a * sin[i]);
        }
      }
    }
  });
  return result;
}

void kv_cache_write_cpu(const Tensor& x, Tensor& cache, const Tensor& slots, double scale) {
  check_kv_cache_write(x, cache, slots, scale);
  const int64_t tokens = x.size(0), width = x.size(1);
  dispatch_float(x, [&](auto tag) {
    dispatch_fp8(cache, [&](auto fp8, float limit) {
      using T = decltype(tag);
      using Fp8 = decltype(fp8);
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t slot = in<int64_t>(slots)[token];
        if (slot < 0) continue;
        STD_TORCH_CHECK(slot < cache.size(0), "a slot is out of range");
        const T* row = in<T>(x) + token * width;
        Fp8* y = out<Fp8>(cache) + slot * width;
        for (int64_t i = 0; i < width; ++i) y[i] = Fp8(saturate(float(row[i]) / float(scale), limit));
      }
    });
  });
}

Tensor kv_cache_read_cpu(const Tensor& cache, const Tensor& slots, double scale, ScalarType dtype) {
  Tensor result = prepare_kv_cache_read(cache, slots, scale, dtype);
  const int64_t tokens = slots.size(0), width = cache.size(1);
  dispatch_float(result, [&](auto tag) {
    dispatch_fp8(cache, [&](auto fp8, float) {
      using T = decltype(tag);
      using Fp8 = decltype(fp8);
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t slot = in<int64_t>(slots)[token];
        STD_TORCH_CHECK(slot >= 0 && slot < cache.size(0), "a slot is out of range");
        const Fp8* row = in<Fp8>(cache) + slot * width;
        T* y = out<T>(result) + token * width;
        for (int64_t i = 0; i < width; ++i) y[i] = T(float(row[i]) * float(scale));
      }
    });
  });
  return result;
}

Tensor low_latency_gemm_cpu(const Tensor& x, const Tensor& weight) {
  Tensor result = prepare_gemm(x, weight, x.scalar_type());
  dispatch_float(x, [&](auto tag) { gemm_cpu<decltype(tag), decltype(tag)>(x, weight, result); });
  return result;
}

Tensor mla_decode_cpu(const Tensor& query, const Tensor& cache, const Tensor& lengths, double scale,
                      int64_t latent) {
  Tensor result = prepare_mla_decode(query, cache, lengths, latent);
  const int64_t heads = query.size(1), width = query.size(2), capacity = cache.size(1);
  dispatch_float(query, [&](auto tag) {
    using T = decltype(tag);
    for (int64_t row = 0; row < query.size(0) * heads; ++row) {
      const int64_t length = in<int64_t>(lengths)[row / heads];
      STD_TORCH_CHECK(length > 0 && length <= capacity, "a length is out of range");
      const T* keys = in<T>(cache) + row / heads * capacity * width;
      attend(out<T>(result) + row * latent, in<T>(query) + row * width, keys, keys, length, width,
             latent, float(scale));
    }
  });
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CPU, m) {
  m.impl("rms_norm", TORCH_BOX(&rms_norm_cpu));
  m.impl("silu_and_mul", TORCH_BOX(&silu_and_mul_cpu));
  m.impl("rotary_embedding", TORCH_BOX(&rotary_embedding_cpu));
  m.impl("kv_cache_write", TORCH_BOX(&kv_cache_write_cpu));
  m.impl("kv_cache_read", TORCH_BOX(&kv_cache_read_cpu));
  m.impl("low_latency_gemm", TORCH_BOX(&low_latency_gemm_cpu));
  m.impl("mla_decode", TORCH_BOX(&mla_decode_cpu));
}

}  // namespace llm_kernels
