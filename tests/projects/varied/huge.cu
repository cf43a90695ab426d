// Ops for `vary` that are right on any tensor that a test can afford. Each has a healthy twin.
#include <cooperative_groups.h>

#include <stdexcept>

#include "ops.h"

template <typename Offset>
__global__ void by_bytes(float *x, int pitch) {
  Offset offset = Offset(blockIdx.x) * pitch;
  ((float *)((char *)x + offset))[0] = 1;
}

template <typename Index>
__global__ void grid_stride(float *x, int64_t count) {
  for (Index at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
    x[int64_t(at)] = 1;
}

__global__ void truncated(float *x, int64_t width) {
  int offset = blockIdx.x * width;
  x[offset] = 1;
}

template <typename Index>
__global__ void __cluster_dims__(2) in_pairs(float *x, int width) {
  __shared__ float own;
  auto cluster = cooperative_groups::this_cluster();
  own = 1;
  cluster.sync();
  float others = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
  if (cluster.block_rank()) x[Index(blockIdx.x / 2) * width] = others;
  cluster.sync();
}

// Each block waits for the one before it.
__global__ void chained(float *x, int64_t width) {
  volatile float *own = x + blockIdx.x * width;
  while (blockIdx.x && own[-width] != 2) continue;
  *own = 2;
}

// The products wrap on purpose, and the slots stay in the tensor.
__global__ void modular(float *x, unsigned width, unsigned slots, unsigned factor) {
  unsigned hash = blockIdx.x * factor, position = blockIdx.x * width * 4;
  atomicAdd(x + hash % 7, 1);
  atomicAdd(x + hash % slots, 1);
  atomicAdd(x + (hash >> 29), 1);
  atomicAdd(x + position % 5, 1);
  atomicAdd(x + (position & 7), 1);
}

__global__ void one_per_row(float *x, int64_t width) { x[blockIdx.y * width] = 1; }

template <typename Value>
__global__ void column_23(float *x, int64_t width) {
  x[blockIdx.x * width + 23] = Value(1);
}

__global__ void double_rows(float *x, int64_t width) {
  for (int at = threadIdx.x; at < width; at += 32) x[blockIdx.x * width + at] *= 2;
}

struct Rows {
  float *x;
  int64_t rows, width;
  bool is_contiguous;
};

static void require(bool condition) {
  if (!condition) throw std::runtime_error("refused");
}

template <void (*launch)(Rows)>
void op(StableIValue *stack, uint64_t, uint64_t) {
  auto tensor = reinterpret_cast<AtenTensorHandle>(stack[0]);
  int64_t rows, width;
  bool is_contiguous;
  aoti_torch_get_size(tensor, 0, &rows);
  aoti_torch_get_size(tensor, 1, &width);
  aoti_torch_is_contiguous(tensor, &is_contiguous);
  require(rows && width >= 8 && width <= 4096);
  launch({first_tensor(stack), rows, width, is_contiguous});
}

#define OP(name, ...)                       \
  static void name(Rows t) { __VA_ARGS__; } \
  static int name##_is_defined = def(#name "(Tensor(a!) x) -> ()") + impl(#name, "CUDA", op<name>)

OP(bytes_in_32_bits, by_bytes<unsigned><<<t.rows, 1>>>(t.x, 4 * t.width));
OP(healthy_bytes, by_bytes<size_t><<<t.rows, 1>>>(t.x, 4 * t.width));
OP(loop_in_32_bits, grid_stride<int><<<1024, 128>>>(t.x, t.rows *t.width));
OP(healthy_loop, grid_stride<int64_t><<<1024, 128>>>(t.x, t.rows *t.width));
OP(cut_to_32_bits, truncated<<<t.rows, 1>>>(t.x, t.width));
OP(cluster_in_32_bits, in_pairs<int><<<2 * t.rows, 1>>>(t.x, t.width));
OP(healthy_cluster, in_pairs<int64_t><<<2 * t.rows, 1>>>(t.x, t.width));
OP(healthy_chain, chained<<<t.rows, 1>>>(t.x, t.width));
OP(healthy_hashes, require(t.is_contiguous); modular<<<t.rows, 1>>>(t.x, t.width, 8, 97));
OP(rows_in_y, one_per_row<<<dim3(1, t.rows), 1>>>(t.x, t.width));

OP(ignores_strides, double_rows<<<t.rows, 32>>>(t.x, t.width));
OP(healthy_behind_a_wrapper, double_rows<<<t.rows, 32>>>(t.x, t.width));
OP(healthy_strides, require(t.is_contiguous); double_rows<<<t.rows, 32>>>(t.x, t.width));

OP(any_width_behind_a_wrapper, column_23<float><<<t.rows, 1>>>(t.x, t.width));
OP(healthy_width_behind_a_wrapper, column_23<int><<<t.rows, 1>>>(t.x, t.width));

void fill(StableIValue *, uint64_t, uint64_t) {}
