// A block's product of two tiles in shared memory: by wgmma on SM90, by tcgen05 on SM100, and by
// mma.sync on SM12x.
#pragma once

#include <type_traits>

#include "../common.cuh"

namespace llm_kernels {

using Fp8 = torch::headeronly::Float8_e4m3fn;

constexpr int kTileRows = 128;
constexpr int kTileColumns = 64;
// In bytes: a row of a tile, and the part of it that one instruction takes.
constexpr int kTileDepth = 128;
constexpr int kStepDepth = 32;

// It is made of pieces of 8 rows by 16 bytes, which all three kinds of tensor core can read.
template <typename T, int kRows>
struct alignas(128) Tile {
  static constexpr int kWidth = kTileDepth / sizeof(T);
  static constexpr int kPiece = 16 / sizeof(T);
  T pieces[kRows / 8][kWidth / kPiece][8][kPiece];

  __device__ T& at(int row, int column) {
    return pieces[row / 8][column / kPiece][row % 8][column % kPiece];
  }

  // From the corner of a matrix that has so many rows and columns left. The rest is zero.
  __device__ void fill(const T* corner, int64_t rows, int64_t columns, int64_t row_stride,
                       int64_t column_stride = 1) {
    for (int i = threadIdx.x; i < kRows * kWidth; i += kThreads) {
      const int row = i / kWidth, column = i % kWidth;
      const bool inside = row < rows && column < columns;
      at(row, column) = inside ? corner[row * row_stride + column * column_stride] : T(0.f);
    }
  }
};

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Where a step starts, and the distances to the next piece along a row and down a column.
template <typename T, int kRows>
__device__ uint64_t descriptor(Tile<T, kRows>& tile, int row, int step) {
  const uint64_t start = shared_address(&tile.at(row, step * kStepDepth / sizeof(T)));
  return (start & 0x3FFFF) >> 4 | uint64_t{128 >> 4} << 16 | uint64_t{8 * kTileDepth >> 4} << 32;
}

// An instruction's text must be a literal, so each type gets its own copy.
#define FOR_TYPE(T, ISSUE)                                                  \
  if constexpr (std::is_same_v<T, Fp8>) {                                   \
    ISSUE("k32", "e4m3.e4m3", "");                                          \
  } else if constexpr (std::is_same_v<T, torch::headeronly::BFloat16>) {    \
    ISSUE("k16", "bf16.bf16", ", 0, 0");                                    \
  } else {                                                                  \
    ISSUE("k16", "f16.f16", ", 0, 0");                                      \
  }

// It lives in shared memory, and all threads call its methods together.
template <typename T>
struct Product {
  // One more column spreads a column's values over the banks.
  float sums[kTileRows][kTileColumns + 1];
  uint64_t done;
  uint32_t tensor_memory;

  // Sets `sums` to a times the transpose of b. It waits for the threads that fill those.
  __device__ void multiply(Tile<T, kTileRows>& a, Tile<T, kTileColumns>& b) {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async;" ::: "memory");
#endif
    __syncthreads();
    on_tensor_cores(a, b, threadIdx.x / kWarp, threadIdx.x % kWarp);
    __syncthreads();
  }

 private:
  static constexpr int kSteps = kTileDepth / kStepDepth;

  // A warp has 16 rows, and each lane two neighbours in two of them for every 8 columns.
  __device__ void store(const float (&own)[32], int warp, int lane) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      sums[warp * 16 + i % 4 / 2 * 8 + lane / 4][i / 4 * 8 + lane % 4 * 2 + i % 2] = own[i];
    }
  }

  __device__ void on_tensor_cores(Tile<T, kTileRows>& a, Tile<T, kTileColumns>& b, int warp,
                                  int lane) {
#if __CUDA_ARCH__ / 100 == 9
#define FOUR(i) "+f"(own[i]), "+f"(own[i + 1]), "+f"(own[i + 2]), "+f"(own[i + 3])
#define ISSUE(depth, types, order)                                                              \
  asm volatile("wgmma.fence.sync.aligned;\n"                                                    \
               "wgmma.mma_async.sync.aligned.m64n64" depth ".f32." types                        \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16,"   \
               " %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"   \
               " %32, %33, 1, 1, 1" order ";\n"                                                 \
               "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;"             \
               : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)    \
               : "l"(descriptor(a, warp / 4 * 64, step)), "l"(descriptor(b, 0, step))           \
               : "memory")
    float own[32] = {};
    for (int step = 0; step < kSteps; ++step) FOR_TYPE(T, ISSUE)
    store(own, warp, lane);
#elif __CUDA_ARCH__ / 100 == 10
#define ISSUE(kind)                                                                             \
  asm volatile("{ .reg .pred adds; setp.ne.s32 adds, %4, 0;\n"                                  \
               "tcgen05.mma.cta_group::1.kind::" kind " [%0], %1, %2, %3, adds; }"              \
               ::"r"(tensor_memory), "l"(descriptor(a, 0, step) | kVersion),                    \
               "l"(descriptor(b, 0, step) | kVersion), "r"(kShape), "r"(step) : "memory")
    constexpr uint64_t kVersion = uint64_t{1} << 46;
    constexpr uint32_t kInput = std::is_same_v<T, torch::headeronly::BFloat16>;
    constexpr uint32_t kShape =
        1 << 4 | kInput << 7 | kInput << 10 | kTileColumns / 8 << 17 | kTileRows / 16 << 24;
    const uint32_t barrier = shared_address(&done);
    if (warp == 0) {
      if (lane == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
      __syncwarp();
      asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                   ::"r"(shared_address(&tensor_memory)), "n"(kTileColumns) : "memory");
    }
    meet();
    if (threadIdx.x == 0) {
      for (int step = 0; step < kSteps; ++step) {
        if constexpr (sizeof(T) == 1) ISSUE("f8f6f4"); else ISSUE("f16");
      }
      asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                   ::"r"(barrier) : "memory");
    }
    asm volatile("{ .reg .pred ready; again: mbarrier.try_wait.parity.shared.b64 ready, [%0], 0;\n"
                 "@!ready bra again; }\ntcgen05.fence::after_thread_sync;" ::"r"(barrier) : "memory");
    __syncwarp();
    // A warp can read only its own quarter of the rows.
    const int top = warp % 4 * kWarp;
    for (int column = warp / 4; column < kTileColumns; column += 2) {
      asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];\ntcgen05.wait::ld.sync.aligned;"
                   : "=f"(sums[top + lane][column]) : "r"(tensor_memory + (top << 16) + column)
                   : "memory");
    }
    meet();
    if (warp == 0) {
      asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;"
                   ::"r"(tensor_memory), "n"(kTileColumns) : "memory");
      if (lane == 0) asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(barrier) : "memory");
    }
#elif defined(__CUDA_ARCH__)
#define ISSUE(depth, types, order)                                                              \
  asm("mma.sync.aligned.m16n8" depth ".row.col.f32." types ".f32"                               \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
      : "+f"(own[i]), "+f"(own[i + 1]), "+f"(own[i + 2]), "+f"(own[i + 3])                      \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))
    constexpr int kPiece = 16 / sizeof(T);
    float own[32] = {};
    for (int step = 0; step < kSteps; ++step) {
      uint32_t x[4], y[2];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                   : "r"(shared_address(&a.at(warp * 16 + lane % 16, (2 * step + lane / 16) * kPiece)))
                   : "memory");
#pragma unroll
      for (int i = 0; i < 32; i += 4) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(y[0]), "=r"(y[1])
                     : "r"(shared_address(&b.at(2 * i + lane % 8, (2 * step + lane / 8 % 2) * kPiece)))
                     : "memory");
        FOR_TYPE(T, ISSUE)
      }
    }
    store(own, warp, lane);
#endif
  }

#if __CUDA_ARCH__ / 100 == 10
  __device__ static void meet() {
    asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
    __syncthreads();
    asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
  }
#endif
};

// Two threads share each row of the sums.
constexpr int kOwnColumns = kTileColumns / 2;

}  // namespace llm_kernels
