// Launch helpers and reductions.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>

#include <algorithm>

#include "common.h"

namespace llm_kernels {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr unsigned kAllLanes = 0xffffffffu;

inline void check_cuda(cudaError_t status) {
  STD_TORCH_CHECK(status == cudaSuccess, "CUDA error: ", cudaGetErrorString(status));
}

// Launches on the tensor's device, on torch's current stream. An empty grid is no work.
template <typename... Params, typename... Args>
void launch(const Tensor& on, void (*kernel)(Params...), int64_t blocks, int shared_bytes,
            Args... args) {
  if (blocks == 0) return;
  STD_TORCH_CHECK(blocks <= INT32_MAX, "the input is too large for one launch");
  const torch::stable::accelerator::DeviceGuard guard(on.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(on.get_device_index(), &stream));
  if (shared_bytes > 48 * 1024) {
    check_cuda(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  }
  kernel<<<static_cast<unsigned>(blocks), kThreads, shared_bytes,
           static_cast<cudaStream_t>(stream)>>>(args...);
  check_cuda(cudaGetLastError());
}

__host__ __device__ inline int64_t ceil_div(int64_t count, int64_t step) {
  return (count + step - 1) / step;
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

__device__ inline float warp_sum(float value) {
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// Every thread of the block must call it, and every thread gets the sum.
__device__ inline float block_sum(float value) {
  __shared__ float partial[kThreads / kWarp];
  value = warp_sum(value);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = value;
  __syncthreads();
  float total = 0;
  for (float part : partial) total += part;
  return total;
}

}  // namespace llm_kernels
