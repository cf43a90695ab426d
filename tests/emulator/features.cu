// The test of each kernel has its name. A line that must be blamed ends in a comment with a name.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cassert>
#include <cstdio>

namespace cg = cooperative_groups;
#define KERNEL extern "C" __global__ void

KERNEL prints(int) {
  printf("%d|%5.2f|%s|%#llx|%c|%-3hd|%%\n", -(int)threadIdx.x, 2.5f, "text", 1ull << 40, 'z', (short)7);
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL recurs(int* out) { out[threadIdx.x] = fibonacci(threadIdx.x % 12); }

struct Shape {
  __device__ virtual int area(int side) = 0;
};
struct Square : Shape {
  __device__ int area(int side) override { return side * side; }
};
struct Triangle : Shape {
  __device__ int area(int side) override { return side * side / 2; }
};
KERNEL calls_virtuals(int* out) {
  Shape* shape = threadIdx.x % 2 ? (Shape*)new Square : new Triangle;
  out[threadIdx.x] = shape->area(threadIdx.x);
  delete shape;
}

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int negated(int x) { return -x; }
__device__ int (*functions[])(int) = {twice, negated};
__constant__ short primes[] = {2, 3, 5, 7};
__device__ int counts[3] = {10, 20, 30};
__device__ int* middle = counts + 1;
KERNEL reads_variables(int* out) {
  out[threadIdx.x] = functions[threadIdx.x % 2](primes[threadIdx.x % 4]) + *middle;
}

KERNEL takes_a_lock(int* lock, volatile int* total) {
  while (atomicCAS(lock, 0, 1)) continue;
  __threadfence();
  *total = *total + 1;
  __threadfence();
  atomicExch(lock, 0);
}

// Each thread waits for the next one in its own warp.
KERNEL passes_a_baton(int* out) {
  __shared__ volatile int turn;
  if (threadIdx.x == 0) turn = blockDim.x - 1;
  __syncthreads();
  while (turn != threadIdx.x) continue;
  out[threadIdx.x] = atomicAdd(out + blockDim.x, 1);
  __threadfence_block();
  turn = threadIdx.x - 1;
}

KERNEL looks_back(volatile int* sums) {
  if (threadIdx.x) return;
  int before = 1;
  if (blockIdx.x) while (!(before = sums[blockIdx.x - 1])) continue;
  sums[blockIdx.x] = before + blockIdx.x;
}

KERNEL synchronises_the_grid(int* out, int* between) {
  cg::grid_group grid = cg::this_grid();
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  between[grid.thread_rank()] = cg::reduce(tile, (int)grid.thread_rank(), cg::plus<int>());
  grid.sync();
  out[grid.thread_rank()] = between[grid.size() - 1 - grid.thread_rank()];
}

// Warp 0 produces, and warp 1 consumes.
KERNEL uses_named_barriers(int* out) {
  extern __shared__ int slots[];
  for (int round = 0; round < 3; round++) {
    if (threadIdx.x < 32) {
      slots[threadIdx.x] = round * 100 + threadIdx.x;
      asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      out[round * 32 + threadIdx.x - 32] = slots[63 - threadIdx.x];
      asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

KERNEL counts_atomically(int* count, float* sum) { atomicAdd(count, 1), atomicAdd(sum, 1.0f); }

KERNEL branches(int* out, int which) {
  if (which)
    out[threadIdx.x] = fibonacci(which);  // taken
  else
    atomicAdd(out, 3);  // not taken
}

// With `by` zero, each of these is healthy.
KERNEL writes_past_the_end(int* out, int by) {
  out[threadIdx.x + by] = 1;  // writes_past_the_end
}
KERNEL reads_before_the_start(int* out, int by) {
  out[threadIdx.x] = ((volatile int*)out)[(int)threadIdx.x - by];  // reads_before_the_start
}
KERNEL gathers_past_the_end(int* out, int by) {
  atomicAdd(out + (threadIdx.x * 7 % 64 + by), 1);  // gathers_past_the_end
}
KERNEL overruns_shared(int* out, int by) {
  __shared__ volatile int tile[64];
  tile[threadIdx.x + by] = 1;  // overruns_shared
}
KERNEL misaligns(int* out, int by) {
  if (threadIdx.x < 8) ((int4*)(out + by))[threadIdx.x] = int4{1, 2, 3, 4};  // misaligns
}
KERNEL traps(int* out, int by) {
  if (threadIdx.x + by == 64) __trap();  // traps
}
KERNEL asserts(int* out, int by) {
  assert(threadIdx.x + by < 64);  // asserts
}
KERNEL frees_twice(int* out, int by) {
  void* volatile memory = malloc(8);
  for (int again = 0; again <= by; again++) free(memory);  // frees_twice
}
KERNEL parts_at_a_barrier(int* out, int by) {
  if (threadIdx.x < 32 * by) asm volatile("bar.sync 1, 64;");  // parts_at_a_barrier
  __syncthreads();
}

KERNEL spins(volatile int* flag) {
  while (!*flag) continue;
}
