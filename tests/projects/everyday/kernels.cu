// Kernels as people write them. Each takes `rows` rows of `width` elements.
#include <cuda_bf16.h>
#include <cuda_fp8.h>

typedef __nv_bfloat16 bf16;

template <class Combine>
__device__ float over_block(float value, float none, Combine combine) {
  __shared__ float partial[32];
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : none;
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  return value;
}

__device__ float block_sum(float value) {
  return over_block(value, 0, [](float a, float b) { return a + b; });
}

__global__ void add(float* out, const float* a, const float* b, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) out[at] = a[at] + b[at];
}

__global__ void gelu(float* out, const float* x, int count) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
    out[at] = x[at] * 0.5f * (1 + erff(x[at] * 0.70710678f));
}

__global__ void silu_and_mul(bf16* out, const bf16* gate, const bf16* up, int width) {
  long start = (long)blockIdx.x * width;
  for (int at = threadIdx.x; at < width; at += blockDim.x) {
    float x = gate[start + at];
    out[start + at] = x / (1 + expf(-x)) * (float)up[start + at];
  }
}

__global__ void rms_norm(bf16* out, const bf16* x, const bf16* weight, int width) {
  long start = (long)blockIdx.x * width;
  float squares = 0;
  for (int at = threadIdx.x; at < width; at += blockDim.x) {
    float value = x[start + at];
    squares += value * value;
  }
  float scale = rsqrtf(block_sum(squares) / width + 1e-5f);
  for (int at = threadIdx.x; at < width; at += blockDim.x)
    out[start + at] = (float)x[start + at] * scale * (float)weight[at];
}

__global__ void layer_norm(float* out, const float* x, const float* weight, int width) {
  x += (long)blockIdx.x * width, out += (long)blockIdx.x * width;
  float sum = 0, squares = 0;
  for (int at = threadIdx.x; at < width; at += blockDim.x) sum += x[at], squares += x[at] * x[at];
  float mean = block_sum(sum) / width;
  float scale = rsqrtf(block_sum(squares) / width - mean * mean + 1e-5f);
  for (int at = threadIdx.x; at < width; at += blockDim.x)
    out[at] = (x[at] - mean) * scale * weight[at];
}

__global__ void softmax(float* out, const float* x, int width) {
  x += (long)blockIdx.x * width, out += (long)blockIdx.x * width;
  float top = -INFINITY, sum = 0;
  for (int at = threadIdx.x; at < width; at += blockDim.x) top = fmaxf(top, x[at]);
  top = over_block(top, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  for (int at = threadIdx.x; at < width; at += blockDim.x) sum += out[at] = __expf(x[at] - top);
  float scale = 1 / block_sum(sum);
  for (int at = threadIdx.x; at < width; at += blockDim.x) out[at] *= scale;
}

__global__ void row_sum(float* out, const float4* x, int width) {
  float sum = 0;
  for (int at = threadIdx.x; at < width / 4; at += blockDim.x) {
    float4 four = x[(long)blockIdx.x * (width / 4) + at];
    sum += four.x + four.y + four.z + four.w;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void cumsum(float* out, const float* x, int width) {
  long start = (long)(blockIdx.x * blockDim.y + threadIdx.y) * width;
  float before = 0;
  for (int at = threadIdx.x; at < width; at += 32) {
    float value = x[start + at];
    for (int step = 1; step < 32; step *= 2) {
      float other = __shfl_up_sync(~0u, value, step);
      if (threadIdx.x >= step) value += other;
    }
    out[start + at] = value += before;
    before = __shfl_sync(~0u, value, 31);
  }
}

__global__ void transpose(float* out, const float* x, int rows, int width) {
  __shared__ float tile[32][33];
  for (int y = threadIdx.y; y < 32; y += blockDim.y)
    tile[y][threadIdx.x] = x[(long)(blockIdx.y * 32 + y) * width + blockIdx.x * 32 + threadIdx.x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += blockDim.y)
    out[(long)(blockIdx.x * 32 + y) * rows + blockIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][y];
}

__global__ void embedding(uint4* out, const uint4* table, const long* ids, int width) {
  for (int at = threadIdx.x; at < width / 4; at += blockDim.x)
    out[(long)blockIdx.x * (width / 4) + at] = table[ids[blockIdx.x] * (width / 4) + at];
}

__global__ void to_fp8(__nv_fp8_e4m3* out, const float* x, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) out[at] = __nv_fp8_e4m3(x[at]);
}

__global__ void histogram(int* out, const unsigned char* x, int count) {
  __shared__ int bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
    atomicAdd(&bins[x[at]], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

template <int TILE>
__global__ void matmul(float* out, const float* a, const float* b, int width) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < width; start += TILE) {
    left[threadIdx.y][threadIdx.x] = a[row * width + start + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * width + column];
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += left[threadIdx.y][k] * right[k][threadIdx.x];
    __syncthreads();
  }
  out[row * width + column] = sum;
}

// `launch_NAME(out, a, b, rows, width)`, for ctypes.
#define LAUNCHER(name, ...)                                                                  \
  extern "C" void launch_##name(void* out, void* a, void* b, int rows, int width) {          \
    [[maybe_unused]] int count = rows * width;                                               \
    __VA_ARGS__;                                                                             \
  }
#define F(pointer) (float*)pointer
#define H(pointer) (bf16*)pointer

LAUNCHER(add, add<<<(count + 255) / 256, 256>>>(F(out), F(a), F(b), count))
LAUNCHER(gelu, gelu<<<(count + 1023) / 1024, 256>>>(F(out), F(a), count))
LAUNCHER(silu_and_mul, silu_and_mul<<<rows, 256>>>(H(out), H(a), H(b), width))
LAUNCHER(rms_norm, rms_norm<<<rows, 256>>>(H(out), H(a), H(b), width))
LAUNCHER(layer_norm, layer_norm<<<rows, 256>>>(F(out), F(a), F(b), width))
LAUNCHER(softmax, softmax<<<rows, 256>>>(F(out), F(a), width))
LAUNCHER(row_sum, row_sum<<<rows, 128>>>(F(out), (float4*)a, width))
LAUNCHER(cumsum, cumsum<<<rows / 4, dim3(32, 4)>>>(F(out), F(a), width))
LAUNCHER(transpose, transpose<<<dim3(width / 32, rows / 32), dim3(32, 8)>>>(F(out), F(a), rows, width))
LAUNCHER(embedding, embedding<<<rows, 256>>>((uint4*)out, (uint4*)a, (long*)b, width))
LAUNCHER(to_fp8, to_fp8<<<(count + 255) / 256, 256>>>((__nv_fp8_e4m3*)out, F(a), count))
LAUNCHER(histogram, cudaMemset(out, 0, 1024); histogram<<<264, 256>>>((int*)out, (unsigned char*)a, count))
LAUNCHER(matmul_32, matmul<32><<<dim3(width / 32, rows / 32), dim3(32, 32)>>>(F(out), F(a), F(b), width))
LAUNCHER(matmul_16, matmul<16><<<dim3(width / 16, rows / 16), dim3(16, 16)>>>(F(out), F(a), F(b), width))
