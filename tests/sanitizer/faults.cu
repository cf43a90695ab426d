// Faults inside kernels. With `bad` zero, each kernel is its own healthy twin. The line to blame
// ends in a comment with the finding's code, and a race's other line in `other`.
//
//   faults 0|1 [NAME]    prints each case's name, and the error that its synchronisation gives
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda/atomic>

// `out` has 256 zeros, and `in` the numbers from 0 to 255, unless a case says otherwise.
#define KERNEL(name) extern "C" __global__ void name(int* out, const int* in, int bad)
#define T threadIdx.x
const unsigned ALL = 0xffffffff;

// Addresses.

KERNEL(writes_one_past) {
  out[T + bad] = 1;  // illegal-address
}
KERNEL(reads_one_past) {
  out[T] = in[T + bad];  // illegal-address
}
KERNEL(reads_one_before) {
  out[T] = in[(int)T - bad];  // illegal-address
}
KERNEL(vector_past_the_end) {
  if (T < 63 + bad) ((int4*)out)[T] = int4{1, 2, 3, 4};  // illegal-address
}
KERNEL(atomic_past_the_end) {
  atomicAdd(out + in[T] + bad, 1);  // illegal-address
}
KERNEL(overruns_into_a_neighbour) {
  out[T + (long)bad * 4096 / sizeof(int)] = 1;  // illegal-address
}
KERNEL(index_overflows) {
  int row = bad ? 70000 : 0;
  out[(int)(row * (in[1] * 40000u)) + (int)T] = 1;  // illegal-address
}
KERNEL(uses_freed_memory) {
  out[T] = in[T];  // illegal-address
}
KERNEL(reads_null) {
  out[T] = in[T];  // illegal-address
}
KERNEL(reads_the_hosts_memory) {
  out[T] = in[T];  // illegal-address
}
KERNEL(overruns_shared) {
  extern __shared__ int rest[];
  rest[T + bad] = T;  // illegal-address
  __syncthreads();
  out[T] = rest[255 - T];
}
KERNEL(underruns_shared) {
  __shared__ int tile[256];
  tile[T] = T;
  __syncthreads();
  out[T] = tile[(int)T - bad];  // illegal-address
}
KERNEL(overruns_into_the_next_shared_array) {
  __shared__ int first[256], second[256];
  first[T] = 1, second[T] = 2;
  __syncthreads();
  out[T] = first[T + bad] + second[255 - T];  // illegal-address
}
KERNEL(overruns_local) {
  int own[8];
  for (int at = 0; at < 8; at++) own[at] = in[at];
  out[T] = own[in[T] % 8 + 8 * (bad && T == 5)];  // illegal-address
}
__constant__ int weights[256];
KERNEL(overruns_constant) {
  out[T] = weights[T + bad];  // illegal-address
}
__device__ int counts[256];
KERNEL(overruns_a_variable) {
  counts[T + bad] = 1;  // illegal-address
}
KERNEL(overruns_the_heap) {
  int* volatile own = (int*)malloc(16);
  own[3 + bad] = 1;  // illegal-address
  free(own);
}
KERNEL(misaligns_a_vector) {
  if (T < 8) ((int4*)(out + bad))[T] = int4{1, 2, 3, 4};  // misaligned-address
}
KERNEL(misaligns_shared) {
  __shared__ __align__(16) char bytes[2048];
  *(int*)(bytes + 4 * T + 2 * bad) = T;  // misaligned-address
  __syncthreads();
  out[T] = bytes[T];
}

// Memory that nothing has written. `in` is fresh from cudaMalloc, where the name says so.

KERNEL(adds_to_fresh) {
  ((int*)in)[T] += 1;  // uninitialised-read
}
KERNEL(copies_fresh) {
  out[T] = in[T];  // uninitialised-read
}
KERNEL(atomic_on_fresh) {
  atomicAdd((int*)in + T % 4, 1);  // uninitialised-read
}
KERNEL(indexes_by_fresh) {
  out[in[T] & 255] = 1;  // uninitialised-read
}
KERNEL(branches_on_fresh) {
  if (in[T] > 7) atomicAdd(out, 1);  // uninitialised-read
}
// Only the first 101 halves of `in` are written.
KERNEL(sums_half_fresh_padding) {
  uint4 words = __ldg((const uint4*)in + T % 32);  // uninitialised-read
  half* eight = (half*)&words;
  float sum = 0;
  for (int at = 0; at < 8; at++) sum += T % 32 * 8 + at < 101 + bad ? (float)eight[at] : 0;
  out[T] = sum;
}
KERNEL(sums_unwritten_shared) {
  __shared__ float partial[32];
  if (T % 32 == 0) partial[T / 32] = in[T];
  __syncthreads();
  float value = partial[T % 32];  // uninitialised-read
  value = bad || T % 32 < 8 ? value : 0;
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL, value, step);
  out[T] = value;
}
KERNEL(masks_by_multiplying) {
  __shared__ float tile[256];
  if (T < 200 || !bad) tile[T] = in[T];
  __syncthreads();
  out[T] = tile[255 - T] * (float)(in[T] > 55);  // uninitialised-read
}
KERNEL(stages_fresh_in_shared) {
  __shared__ int tile[256];
  tile[T] = in[T];  // uninitialised-read
  __syncthreads();
  out[T] = tile[255 - T] + 1;
}
// In these, only the first 50 values of `in` are written, and the healthy twin uses no others.
KERNEL(stages_fresh_on_the_stack) {
  int own[64];
  for (int at = 0; at < 64; at++) own[at ^ out[T]] = in[at];  // uninitialised-read
  out[T] = own[T % (bad ? 64 : 50)];
}
__device__ __noinline__ int doubled(int value) { return 2 * value; }
KERNEL(passes_fresh_to_a_function) {
  int twice = doubled(in[T % 64]);  // uninitialised-read
  out[T] = bad || T % 64 < 50 ? twice : 0;
}
__device__ __noinline__ void exchange(int* one, int* other) {
  int kept = *one;
  *one = *other, *other = kept;
}
KERNEL(swaps_fresh_through_pointers) {
  int first = in[T % 64];  // uninitialised-read
  int second = T;
  exchange(&first, &second);
  __syncthreads();
  exchange(out + T, bad ? &second : &first);
}
KERNEL(votes_on_fresh) {
  bool is_set = in[T % 64] != 0;  // uninitialised-read
  out[T] = __any_sync(ALL, is_set | (!bad && T % 32 == 0));
}
KERNEL(counts_in_unwritten_shared) {
  __shared__ int bins[8];
  if (T < 8 - bad) bins[T] = 0;
  __syncthreads();
  atomicAdd(bins + in[T] % 8, 1);  // uninitialised-read
  __syncthreads();
  if (T < 8) out[T] = bins[T];
}

// Races.

KERNEL(reads_before_the_barrier) {
  __shared__ int tile[256];
  tile[T] = in[T];  // data-race
  if (!bad) __syncthreads();
  out[T] = tile[255 - T];  // other
}
KERNEL(refills_before_the_barrier) {
  __shared__ int tile[256];
  int sum = 0;
#pragma unroll 1
  for (int round = 0; round < 3; round++) {
    tile[T] = in[T] + round;  // data-race
    __syncthreads();
    sum += tile[255 - T];  // other
    if (!bad) __syncthreads();
  }
  out[T] = sum;
}
KERNEL(all_write_one_slot) {
  __shared__ int slot;
  slot = in[T * bad];  // data-race
  __syncthreads();
  out[T] = slot;
}
KERNEL(increments_without_an_atomic) {
  __shared__ int total;
  if (T == 0) total = 0;
  __syncthreads();
  if (bad) total += in[T];  // data-race
  if (!bad) atomicAdd(&total, in[T]);
  __syncthreads();
  out[T] = total;
}
KERNEL(trusts_the_warp) {
  __shared__ int tile[256];
  tile[T] = in[T];  // other
  if (!bad) __syncwarp();
  out[T] = tile[T ^ 1];  // data-race
}
KERNEL(trusts_volatile) {
  __shared__ volatile int tile[256];
  tile[T] = in[T];  // other
  if (!bad) __syncwarp();
  out[T] = tile[T ^ 1];  // data-race
}
KERNEL(synchronises_half_a_warp) {
  __shared__ int tile[256];
  tile[T] = in[T];  // other
  if (T % 32 < 16) {
    __syncwarp(0xffff);
    out[T] = tile[T ^ (bad ? 16 : 8)];  // data-race
  }
}
KERNEL(reads_a_count_too_early) {
  __shared__ int total;
  if (T == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, in[T]);  // data-race
  if (!bad) __syncthreads();
  out[T] = total;  // other
}
KERNEL(waits_at_the_wrong_named_barrier) {
  __shared__ int tile[128];
  if (T >= 128) return;
  tile[T] = in[T];  // data-race
  asm volatile("bar.sync %0, 64;" ::"r"(1 + T / 64) : "memory");
  out[T] = tile[T ^ (bad ? 64 : 32)];  // other
}
KERNEL(blocks_write_one_row) {
  if (T < 64) out[T + (bad ? 0 : 64 * blockIdx.x)] = blockIdx.x + 1;  // data-race
}
KERNEL(blocks_add_without_an_atomic) {
  if (T == 0 && bad) *out += in[1];  // data-race
  if (T == 0 && !bad) atomicAdd(out, in[1]);
}
KERNEL(shifts_in_place) {
  int at = blockIdx.x * 64 + T;
  if (T >= 64 || at == 255) return;
  int value = out[at + bad];  // data-race
  __syncthreads();
  out[at] = value + 1;  // other
}
KERNEL(one_block_clears_the_sum) {
  if (bad && blockIdx.x + T == 0) *out = 7;  // other
  __syncthreads();
  atomicAdd(out, in[T]);  // data-race
}
KERNEL(uses_global_memory_as_scratch) {
  out[T] = in[T] + 1;  // other
  if (!bad) __syncthreads();
  ((int*)in)[T] = out[255 - T];  // data-race
}
KERNEL(last_block_has_no_fence) {
  if (T) return;
  out[1 + blockIdx.x] = in[blockIdx.x] + 1;  // other
  if (bad) __threadfence_block();
  if (!bad) __threadfence();
  if (atomicAdd(out, 1) != gridDim.x - 1) return;
  __threadfence();
  out[9] = out[1] + out[2] + out[3] + out[4];  // data-race
}
KERNEL(unlocks_too_early) {
  if (T) return;
  cuda::atomic_ref<int, cuda::thread_scope_device> lock(*out);
  while (lock.exchange(1, cuda::memory_order_acquire)) continue;
  if (bad) lock.store(0, cuda::memory_order_release);
  out[1] += in[1];  // data-race
  if (!bad) lock.store(0, cuda::memory_order_release);
}
KERNEL(produces) {
  out[T] = in[T] + 1;  // other
}
KERNEL(consumes_on_another_stream) {
  ((int*)in)[T] = out[T];  // data-race
}
KERNEL(is_copied_from_too_early) {
  out[T] = in[T] + 1;  // data-race
}

// Barriers, hangs and traps.

KERNEL(some_warps_skip_a_barrier) {
  int value = in[T];
  if (T < 128 || !bad) __syncthreads();  // barrier-divergence
  out[T] = value;                        // other
}
KERNEL(some_lanes_skip_a_barrier) {
  int value = in[T];
  if (T % 2 || !bad) __syncthreads();  // barrier-divergence
  out[T] = value;                      // other
}
KERNEL(lanes_wait_at_two_barriers) {
  if (T % 2 && bad) {
    out[T] = 1;
    asm volatile("bar.sync 0; // odd");  // barrier-divergence
    out[T] += in[T];
  } else {
    asm volatile("bar.sync 0; // even");  // other
    atomicAdd(out + T, 2);
  }
}
KERNEL(a_named_barrier_counts_too_many) {
  if (T < 64) asm volatile("bar.sync 1, %0;" ::"r"(64 + 32 * bad));  // barrier-divergence
  __syncthreads();
}
KERNEL(shuffles_with_absent_lanes) {
  int value = in[T];
  if (T % 32 < 16) value += __shfl_xor_sync(bad ? ALL : 0xffff, value, 1);  // barrier-divergence
  out[T] = value;                                                           // other
}
KERNEL(is_not_in_its_own_mask) {
  if (T % 32 < 16 + bad) __syncwarp(0xffff);  // barrier-divergence
  out[T] = 1;
}
KERNEL(waits_for_a_flag_that_no_one_sets) {
  if (blockIdx.x == 3 && T == 0) atomicExch(out + bad, 1);
  while (!*(volatile int*)out) continue;  // kernel-hang
}
KERNEL(never_unlocks) {
  if (T) return;
  while (atomicCAS(out, 0, 1)) continue;  // kernel-hang
  if (!bad) atomicExch(out, 0);
}
KERNEL(probes_a_full_table) {
  int top = 0;
  for (int at = T; in[at] != 255 + bad; at = (at + 1) % 256) top = max(top, at);  // kernel-hang
  out[T] = top;
}
KERNEL(strides_by_zero) {
  __shared__ int tile[256];
#pragma unroll 1
  for (int at = 0; at < 256; at += in[64 * !bad]) {  // kernel-hang
    tile[T] = in[at];
    __syncthreads();
    out[T] = tile[255 - T];
    __syncthreads();
  }
}
KERNEL(traps) {
  if (T + bad == 256) __trap();  // kernel-trap
}
KERNEL(fails_an_assertion) {
  assert(in[T] + bad < 256);  // kernel-trap
}

typedef void Kernel(int*, const int*, int);
int *out, *in, bad, numbers[256];
cudaStream_t side;

int* fresh(size_t size = sizeof numbers) {
  int* made;
  cudaMalloc(&made, size);
  return made;
}

void one_block(Kernel* kernel) { kernel<<<1, 256>>>(out, in, bad); }
void with_dynamic_shared(Kernel* kernel) { kernel<<<1, 256, 1024>>>(out, in, bad); }
void four_blocks(Kernel* kernel) { kernel<<<4, 256>>>(out, in, bad); }
void on_1020_bytes(Kernel* kernel) { kernel<<<1, 256>>>(fresh(1020), in, bad); }
void on_null(Kernel* kernel) { kernel<<<1, 256>>>(out, bad ? nullptr : in, bad); }
void on_the_hosts(Kernel* kernel) { kernel<<<1, 256>>>(out, bad ? numbers : in, bad); }
void on_fresh(Kernel* kernel) { kernel<<<1, 256>>>(out, bad ? fresh() : in, bad); }

void after_a_free(Kernel* kernel) {
  if (bad) cudaFree(in);
  kernel<<<1, 256>>>(out, in, bad);
}

void on_half_fresh(Kernel* kernel) {
  cudaMemset(in = fresh(), 0, 101 * sizeof(half));
  kernel<<<1, 256>>>(out, in, bad);
}

void beside_a_neighbour(Kernel* kernel) {
  for (int* before = fresh(4096);; before = out) {
    long apart = (char*)(out = fresh(4096)) - (char*)before;
    if (labs(apart) == 4096) return kernel<<<1, 256>>>(apart > 0 ? before : out, in, bad);
  }
}

void after_a_producer(Kernel* kernel) {
  cudaEvent_t done;
  cudaEventCreate(&done);
  produces<<<1, 256>>>(out, in, bad);
  cudaEventRecord(done);
  if (!bad) cudaStreamWaitEvent(side, done);
  kernel<<<1, 256, 0, side>>>(out, fresh(), bad);
}

void before_a_copy(Kernel* kernel) {
  kernel<<<1, 256, 0, side>>>(out, in, bad);
  if (!bad) cudaStreamSynchronize(side);
  cudaMemcpy(numbers, out, sizeof numbers, cudaMemcpyDeviceToHost);
}

#define CASE(kernel, how) {#kernel, kernel, how}
const struct {
  const char* name;
  Kernel* kernel;
  void (*launch)(Kernel*);
} CASES[] = {
    CASE(writes_one_past, one_block),
    CASE(reads_one_past, one_block),
    CASE(reads_one_before, one_block),
    CASE(vector_past_the_end, on_1020_bytes),
    CASE(atomic_past_the_end, one_block),
    CASE(overruns_into_a_neighbour, beside_a_neighbour),
    CASE(index_overflows, one_block),
    CASE(uses_freed_memory, after_a_free),
    CASE(reads_null, on_null),
    CASE(reads_the_hosts_memory, on_the_hosts),
    CASE(overruns_shared, with_dynamic_shared),
    CASE(underruns_shared, one_block),
    CASE(overruns_into_the_next_shared_array, one_block),
    CASE(overruns_local, one_block),
    CASE(overruns_constant, one_block),
    CASE(overruns_a_variable, one_block),
    CASE(overruns_the_heap, one_block),
    CASE(misaligns_a_vector, one_block),
    CASE(misaligns_shared, one_block),
    CASE(adds_to_fresh, on_fresh),
    CASE(copies_fresh, on_fresh),
    CASE(atomic_on_fresh, on_fresh),
    CASE(indexes_by_fresh, on_fresh),
    CASE(branches_on_fresh, on_fresh),
    CASE(sums_half_fresh_padding, on_half_fresh),
    CASE(sums_unwritten_shared, one_block),
    CASE(masks_by_multiplying, one_block),
    CASE(stages_fresh_in_shared, on_fresh),
    CASE(stages_fresh_on_the_stack, on_half_fresh),
    CASE(passes_fresh_to_a_function, on_half_fresh),
    CASE(swaps_fresh_through_pointers, on_half_fresh),
    CASE(votes_on_fresh, on_half_fresh),
    CASE(counts_in_unwritten_shared, one_block),
    CASE(reads_before_the_barrier, one_block),
    CASE(refills_before_the_barrier, one_block),
    CASE(all_write_one_slot, one_block),
    CASE(increments_without_an_atomic, one_block),
    CASE(trusts_the_warp, one_block),
    CASE(trusts_volatile, one_block),
    CASE(synchronises_half_a_warp, one_block),
    CASE(reads_a_count_too_early, one_block),
    CASE(waits_at_the_wrong_named_barrier, one_block),
    CASE(blocks_write_one_row, four_blocks),
    CASE(blocks_add_without_an_atomic, four_blocks),
    CASE(shifts_in_place, four_blocks),
    CASE(one_block_clears_the_sum, four_blocks),
    CASE(uses_global_memory_as_scratch, one_block),
    CASE(last_block_has_no_fence, four_blocks),
    CASE(unlocks_too_early, four_blocks),
    CASE(consumes_on_another_stream, after_a_producer),
    CASE(is_copied_from_too_early, before_a_copy),
    CASE(some_warps_skip_a_barrier, one_block),
    CASE(some_lanes_skip_a_barrier, one_block),
    CASE(lanes_wait_at_two_barriers, one_block),
    CASE(a_named_barrier_counts_too_many, one_block),
    CASE(shuffles_with_absent_lanes, one_block),
    CASE(is_not_in_its_own_mask, one_block),
    CASE(waits_for_a_flag_that_no_one_sets, four_blocks),
    CASE(never_unlocks, four_blocks),
    CASE(probes_a_full_table, one_block),
    CASE(strides_by_zero, one_block),
    CASE(traps, one_block),
    CASE(fails_an_assertion, one_block),
};

int main(int count, char** words) {
  bad = atoi(words[1]);
  for (int at = 0; at < 256; at++) numbers[at] = at;
  for (auto& each : CASES) {
    if (count > 2 && strcmp(words[2], each.name)) continue;
    if (count == 2 && fork()) {
      wait(nullptr);
      continue;
    }
    cudaMemset(out = fresh(), 0, sizeof numbers);
    cudaMemcpy(in = fresh(), numbers, sizeof numbers, cudaMemcpyHostToDevice);
    if (each.launch == after_a_producer || each.launch == before_a_copy)
      cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    each.launch(each.kernel);
    printf("%s\t%s\n", each.name, cudaGetErrorName(cudaDeviceSynchronize()));
    return 0;
  }
}
