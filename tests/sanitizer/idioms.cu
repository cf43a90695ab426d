// What looks like a fault to a simple checker, and is none. It prints the name of each that has run.
#include <cuda_fp16.h>

#include <cstdio>
#include <cub/cub.cuh>
#include <cuda/atomic>

// `out` has 4,096 zeros, `in` the numbers from 0 on, and `fresh` only its first 100 written.
#define KERNEL(name) __global__ void name(int* out, const int* in, int* fresh)
#define T threadIdx.x
const unsigned ALL = 0xffffffff;

KERNEL(all_store_one_value) {
  __shared__ int flag;
  flag = in[7];
  out[0] = flag;
  out[1 + blockIdx.x * 256 + T] = out[0];
}

KERNEL(spare_threads_return_early) {
  __shared__ int tile[100];
  if (T >= 100) return;
  tile[T] = in[T];
  __syncthreads();
  out[blockIdx.x * 256 + T] = __shfl_sync(ALL, tile[99 - T], 0);
}

KERNEL(threads_leave_a_loop_at_different_times) {
  for (int at = T; at < 700; at += 256) {
    __syncthreads();
    out[blockIdx.x * 700 + at] = at;
  }
}

KERNEL(masks_padding_in_every_way) {
  __shared__ int tile[256];
  tile[T] = ((volatile int*)fresh)[T];
  __syncthreads();
  int at = 255 - T, value = tile[at], valid = in[at] < 100, *own = out + blockIdx.x * 1024 + 4 * T;
  own[0] = valid ? value + 1 : 0;
  own[1] = value & -in[valid];
  own[2] = value * in[valid];
  if (valid && value > 3) own[3] = __shfl_sync(__activemask(), value, T % 32);
}

__device__ __noinline__ int tripled(int value) {
  asm volatile("" ::: "memory");
  return 3 * value;
}
KERNEL(drops_padding_after_calls_and_votes) {
  int own[8], at = 0;
  for (; at < 8; at++) own[at ^ in[0]] = fresh[96 + at];
  for (at = in[4]; at < in[8]; at++) own[at] = at;
  int padded = tripled(fresh[T]);
  int* made = T == 100 ? (int*)malloc(4) : nullptr;
  if (made) *made = 1, free(made);
  int has_none = __all_sync(~0u, T % 32 && fresh[T]);
  int first = __ballot_sync(~0u, fresh[96 + T % 32]) & 15;
  out[blockIdx.x * 256 + T] = own[T % 8] + (T < 100 ? padded : tripled(T)) + has_none + first;
}

KERNEL(adds_pairs_of_which_one_is_padding) {
  __shared__ __align__(4) half tile[512];
  tile[2 * T] = in[T];
  __syncthreads();
  half2 pair = ((half2*)tile)[255 - T];
  out[blockIdx.x * 256 + T] = __low2float(__hmul2(pair, pair));
}

KERNEL(retries_a_compare_and_swap) {
  int old = *out, assumed;
  do old = atomicCAS(out, assumed = old, max(old, in[T]));
  while (old != assumed);
}

KERNEL(the_last_block_sums) {
  __shared__ bool is_last;
  fresh[1024 + blockIdx.x * 256 + T] = in[T];
  __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicInc((unsigned*)out, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  for (int block = 0; block < gridDim.x; block++) out[1 + T] += fresh[1024 + block * 256 + 255 - T];
  if (T == 0) *out = 0;
}

KERNEL(blocks_take_turns) {
  cuda::atomic_ref<int, cuda::thread_scope_device> turn(*out);
  while (T == 0 && turn.load(cuda::memory_order_acquire) != blockIdx.x) __nanosleep(20);
  __syncthreads();
  out[1 + (T + blockIdx.x) % 256] += in[T];
  __syncthreads();
  if (T == 0) turn.store(blockIdx.x + 1, cuda::memory_order_release);
}

KERNEL(one_warp_hands_over_to_another) {
  __shared__ int tile[32];
  __shared__ volatile int ready;
  if (T == 0) ready = 0;
  __syncthreads();
  if (T / 32 == 1) {
    tile[T % 32] = in[T];
    __syncwarp();
    __threadfence_block();
    if (T == 32) ready = 1;
  } else if (T < 32) {
    while (!ready) continue;
    out[blockIdx.x * 32 + T] = tile[31 - T];
  }
}

KERNEL(all_read_a_counter_that_one_bumps) {
  int count = ((volatile int*)out)[blockIdx.x];
  if (T == 0) out[blockIdx.x] = count + 1;
}

KERNEL(sorts_a_partial_tile) {
  using Load = cub::BlockLoad<int, 256, 2, cub::BLOCK_LOAD_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<int, 256, 2>;
  __shared__ union {
    Load::TempStorage load;
    Sort::TempStorage sort;
  } room;
  int keys[2];
  Load(room.load).Load(fresh, keys, 100, 1 << 30);
  __syncthreads();
  Sort(room.sort).SortBlockedToStriped(keys);
  out[blockIdx.x * 256 + T] = keys[0];
}

KERNEL(counts_slowly) {
  if (T == 0 && blockIdx.x == 0) while (atomicAdd(out, 1) < 1000000) continue;
  if (T == 0 && blockIdx.x == 1) while (*(volatile int*)out < 1000000) continue;
}

KERNEL(waits_for_the_clock) {
  for (long long start = clock64(); clock64() - start < 50000000;) continue;
}

__global__ void fills_a_column(int* rows, int column) { rows[2 * T + column] = T; }
__global__ void walks_back_from_the_end(int* out, const int* end) { out[T] = end[-1 - (int)T]; }
__global__ void chooses_its_input(int* out, const int* one, const int* const* others) {
  out[T] = (T % 2 ? one : *others)[T];
}

int *out, *in, *fresh, numbers[4096];

void done(const char* name) {
  if (!cudaDeviceSynchronize()) puts(name);
  cudaMemset(out, 0, sizeof numbers);
}

#define RUN(kernel) kernel<<<4, 256>>>(out, in, fresh), done(#kernel)

int main() {
  for (int at = 0; at < 4096; at++) numbers[at] = at;
  for (int** each : {&out, &in, &fresh}) cudaMalloc(each, sizeof numbers);
  cudaMemset(out, 0, sizeof numbers);
  cudaMemcpy(in, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  cudaMemcpy(fresh, numbers, 100 * sizeof(int), cudaMemcpyHostToDevice);
  RUN(all_store_one_value);
  RUN(spare_threads_return_early);
  RUN(threads_leave_a_loop_at_different_times);
  RUN(masks_padding_in_every_way);
  RUN(drops_padding_after_calls_and_votes);
  RUN(adds_pairs_of_which_one_is_padding);
  RUN(retries_a_compare_and_swap);
  RUN(the_last_block_sums);
  RUN(blocks_take_turns);
  RUN(one_warp_hands_over_to_another);
  RUN(all_read_a_counter_that_one_bumps);
  RUN(sorts_a_partial_tile);
  RUN(counts_slowly);
  RUN(waits_for_the_clock);

  walks_back_from_the_end<<<1, 256>>>(out, in + 4096);
  walks_back_from_the_end<<<1, 100>>>(out, fresh + 100);
  done("walks_back_from_the_end");

  cudaMemcpy(fresh, &in, sizeof in, cudaMemcpyHostToDevice);
  chooses_its_input<<<1, 256>>>(fresh + 256, out, (const int* const*)fresh);
  done("chooses_its_input");

  cudaStream_t one, other, blocking;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaStreamCreate(&blocking);
  cudaEventCreate(&event);
  cudaDeviceSynchronize();
  fills_a_column<<<1, 256, 0, one>>>(out, 0);
  fills_a_column<<<1, 256, 0, other>>>(out, 1);
  done("two_streams_fill_two_columns");

  fills_a_column<<<1, 256, 0, blocking>>>(out, 0);
  fills_a_column<<<1, 256>>>(out, 0);
  cudaEventRecord(event);
  while (cudaEventQuery(event)) continue;
  cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
  fills_a_column<<<1, 256, 0, one>>>(out, 0);
  cudaStreamEndCapture(one, &graph);
  cudaGraphInstantiate(&instance, graph);
  cudaGraphLaunch(instance, other);
  cudaEventRecord(event, other);
  cudaStreamWaitEvent(one, event);
  cudaGraphLaunch(instance, one);
  done("streams_wait_in_every_way");
}
