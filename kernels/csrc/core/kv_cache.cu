#include "../common.cuh"
#include "ops.h"

namespace llm_kernels {

// One block a token. A negative slot marks padding.
template <typename T, typename Fp8>
__global__ void kv_cache_write_kernel(Fp8* cache, const T* x, const int64_t* slots, int64_t rows,
                                      int64_t width, float scale, float limit) {
  const int64_t slot = slots[blockIdx.x];
  if (slot < 0) return;
  if (slot >= rows) __trap();
  for (int64_t i = threadIdx.x; i < width; i += kThreads) {
    cache[slot * width + i] = Fp8(saturate(float(x[blockIdx.x * width + i]) / scale, limit));
  }
}

template <typename T, typename Fp8>
__global__ void kv_cache_read_kernel(T* y, const Fp8* cache, const int64_t* slots, int64_t rows,
                                     int64_t width, float scale) {
  const int64_t slot = slots[blockIdx.x];
  if (slot < 0 || slot >= rows) __trap();
  for (int64_t i = threadIdx.x; i < width; i += kThreads) {
    y[blockIdx.x * width + i] = T(float(cache[slot * width + i]) * scale);
  }
}

void kv_cache_write(const Tensor& x, Tensor& cache, const Tensor& slots, double scale) {
  check_kv_cache_write(x, cache, slots, scale);
  dispatch_float(x, [&](auto tag) {
    dispatch_fp8(cache, [&](auto fp8, float limit) {
      using T = decltype(tag);
      using Fp8 = decltype(fp8);
      launch(x, kv_cache_write_kernel<T, Fp8>, x.size(0), 0, out<Fp8>(cache), in<T>(x),
             in<int64_t>(slots), cache.size(0), cache.size(1), float(scale), limit);
    });
  });
}

Tensor kv_cache_read(const Tensor& cache, const Tensor& slots, double scale, ScalarType dtype) {
  Tensor result = prepare_kv_cache_read(cache, slots, scale, dtype);
  dispatch_float(result, [&](auto tag) {
    dispatch_fp8(cache, [&](auto fp8, float) {
      using T = decltype(tag);
      using Fp8 = decltype(fp8);
      launch(cache, kv_cache_read_kernel<T, Fp8>, slots.size(0), 0, out<T>(result), in<Fp8>(cache),
             in<int64_t>(slots), cache.size(0), cache.size(1), float(scale));
    });
  });
  return result;
}

}  // namespace llm_kernels
