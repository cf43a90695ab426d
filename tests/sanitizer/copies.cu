// Copies of memory that is only partly written. `copies 0|1 [NAME]` runs each case in a process of
// its own. With 0, the kernel `uses` then computes on the written part of the copy, and with 1 on
// some of the rest. Each case runs on a fresh destination, and on one that is written already.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define T threadIdx.x
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define AT(variable) "r"((unsigned)__cvta_generic_to_shared(variable))

// A page has 128 slots of four words. Of each slot, only the first three are written.
struct __align__(16) Slot {
  int x, y, z;
};
const int SLOTS = 128, BYTES = SLOTS * sizeof(Slot);
#define COPY(name) __global__ void name(Slot* to, Slot* from, const __grid_constant__ Maps maps)
struct Maps {
  CUtensorMap to, from;
};

__global__ void fills(Slot* page) { page[T].x = page[T].y = page[T].z = T; }
extern "C" __global__ void uses(int* sums, const int* page, int word) {
  sums[T] = 3 * page[4 * T + word];
}

COPY(as_structs) { to[T] = from[T]; }
COPY(as_words) {
  for (int at = T; at < 4 * SLOTS; at += SLOTS) ((int*)to)[at] = ((int*)from)[at];
}
COPY(as_bytes) { memcpy((char*)to + 16 * T, (char*)from + 16 * T, 16); }
COPY(beside_a_computed_field) {
  int4 slot = ((int4*)from)[T];
  slot.y = 5 * slot.x + 1;
  ((int4*)to)[T] = slot;
}
COPY(beside_a_computed_half_of_its_register) {
  auto *source = (unsigned long*)from + 2 * T, *target = (unsigned long*)to + 2 * T;
  target[0] = source[0];
  target[1] = source[1] & 0xFFFFFFFF00000000 | 7u * (unsigned)source[0];
}
COPY(by_a_select) {
  for (int at = T; at < 4 * SLOTS; at += SLOTS) {
    int word = ((volatile int*)from)[at];
    ((int*)to)[at] = at % 4 == from->x ? __popc(word) : word;
  }
}
COPY(by_shuffles) {
  for (int at = T; at < 4 * SLOTS; at += SLOTS)
    ((int*)to)[at] = __shfl_xor_sync(~0u, ((int*)from)[at ^ 1], 1);
}
COPY(through_the_stack) {
  int own[4];
  for (int at = 0; at < 4; at++) own[at ^ from[T].x % 4] = ((int*)from)[4 * T + at];
  for (int at = 0; at < 4; at++) ((int*)to)[4 * T + at] = own[at ^ from[T].y % 4];
}
__device__ __noinline__ int4 passed(int4 slot) {
  PTX("" ::);
  return slot;
}
COPY(through_a_call) { ((int4*)to)[T] = passed(((int4*)from)[T]); }
COPY(by_a_swap) {
  int4 kept = ((int4*)to)[T];
  ((int4*)to)[T] = ((int4*)from)[T];
  ((int4*)from)[T] = kept;
}
COPY(by_a_swap_of_words) {
  for (int at = T; at < 4 * SLOTS; at += SLOTS) {
    int kept = ((int*)to)[at];
    ((int*)to)[at] = ((int*)from)[at];
    ((int*)from)[at] = kept;
  }
}

__shared__ __align__(1024) int4 tile[SLOTS];
__shared__ uint64_t bar;

__device__ void store_tile(Slot* to) {
  __syncthreads();
  ((int4*)to)[T ^ 32] = tile[T ^ 32];
}
COPY(through_shared_memory) {
  tile[T] = ((int4*)from)[T];
  store_tile(to);
}
COPY(from_unwritten_shared_memory) {
  tile[T].x = tile[T].y = tile[T].z = T;
  store_tile(to);
}
COPY(by_cp_async) {
  PTX("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" ::AT(tile + T), "l"(from + T));
  store_tile(to);
}
COPY(as_matrices) {
  int4 own;
  tile[T] = ((int4*)from)[T];
  __syncwarp();
  PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(own.x), "=r"(own.y), "=r"(own.z), "=r"(own.w) : AT(tile + T));
  PTX("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(own.x),
      "r"(own.y), "r"(own.z), "r"(own.w), AT(tile + T));
  store_tile(to);
}

__device__ void expect_tile() {
  PTX("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::AT(&bar));
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::AT(&bar), "r"(BYTES));
}
__device__ void await_tile() {
  PTX("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" ::AT(&bar));
}
__device__ void load_in_bulk(Slot* from) {
  expect_tile();
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          AT(tile), "l"(from), "r"(BYTES), AT(&bar));
  await_tile();
}
__device__ void store_in_bulk(Slot* to) {
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), AT(tile), "r"(BYTES));
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::);
}
COPY(in_bulk) {
  if (T == 0) load_in_bulk(from), store_in_bulk(to);
}
COPY(in_bulk_and_then_by_threads) {
  if (T == 0) load_in_bulk(from);
  store_tile(to);
}
COPY(as_a_swizzled_tensor) {
  if (T) return;
  expect_tile();
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0}], [%2];" ::
          AT(tile), "l"(&maps.from), AT(&bar));
  await_tile();
  PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];" ::"l"(&maps.to), AT(tile));
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::);
}

// These are no copies with 1, since they compute on the padding on its way.
#define COMPUTE(name) extern "C" __global__ void name(Slot* to, Slot* from, int bad)
__device__ int4 scaled(Slot* from, int bad) {
  int4 slot = ((int4*)from)[T];
  return {slot.x, slot.y, 3 * slot.z, bad ? 3 * slot.w : slot.w};
}
COMPUTE(computes_before_shared_memory) {
  tile[T] = scaled(from, bad);
  store_tile(to);
}
COMPUTE(computes_before_a_call) { ((int4*)to)[T] = passed(scaled(from, bad)); }
COMPUTE(computes_before_a_shuffle) {
  ((int*)to)[T] = __shfl_xor_sync(~0u, scaled(from, bad && T == 5).w, 1);
  to[SLOTS - 1].x = 1;
}
COMPUTE(computes_before_a_bulk_store) {
  tile[T] = scaled(from, bad);
  PTX("fence.proxy.async;" ::);
  __syncthreads();
  if (T == 0) store_in_bulk(to);
}
COMPUTE(computes_after_a_bulk_load) {
  if (T == 0) load_in_bulk(from);
  __syncthreads();
  to[T].x = 3 * (bad ? tile[T].w : tile[T].z);
}
COMPUTE(shifts_the_padding) { to[T].x = ((int*)from)[4 * T + 2 + bad] << 1; }
COMPUTE(masks_the_padding) { to[T].x = ((int*)from)[4 * T + 2 + bad] & 15; }
// This one is no copy with 1 either, since it updates a written word in place to the padding.
COMPUTE(updates_to_the_padding) {
  int* word = &from[T].x;
  if (*word < 64) *word = ((int*)to)[4 * T + 2 + bad];
}

// Each of these fields but `unset` is written by a load, a mask and a store of its whole word.
struct Fields {
  unsigned low : 4, across : 9, flag : 1, : 2, count : 5, : 3, unset : 8;
};
__global__ void sets_low_fields(Fields* all, int value) {
  all[T].low = value;
  PTX("" ::);
  all[T].across = value;
}
__global__ void sets_the_flag(Fields* all, int) { all[T].flag = 1; }
__global__ void toggles_the_flag(Fields* all, int) { all[T].flag ^= 1; }
__global__ void adds_to_a_field(Fields* all, int value) { all[T].across += value; }
__global__ void sets_the_count_in_a_copy(Fields* all, int value) {
  Fields own = all[T];
  own.count = value;
  all[SLOTS + T] = own;
}
__global__ void increments_the_count(Fields* all, int) { all[SLOTS + T].count++; }
extern "C" __global__ void reads_fields(int* sums, const Fields* all, int bad) {
  Fields own = all[T];
  sums[T] = own.low + own.across + own.flag + (bad ? own.unset : 0);
  sums[SLOTS + T] = all[SLOTS + T].count + all[SLOTS + T].across;
}
extern "C" __global__ void increments_a_field(Fields* all) { all[T].count++; }

int bad;
const char* wanted;

template <typename Element>
Element* fresh(size_t size = BYTES) {
  Element* made;
  cudaMalloc(&made, size);
  return made;
}

CUtensorMap map_of(Slot* page) {
  CUtensorMap map;
  cuuint64_t sizes[] = {32, BYTES / 128}, stride = 128;
  cuuint32_t box[] = {32, BYTES / 128}, steps[] = {1, 1};
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, page, sizes, &stride, box, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                         CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

template <typename Case>
void run(const char* name, Case body) {
  if (wanted && strcmp(wanted, name)) return;
  if (fork()) return (void)wait(nullptr);
  Slot* from = fresh<Slot>();
  fills<<<1, SLOTS>>>(from);
  body(fresh<Slot>(), from);
  printf("%s\t%s\n", name, cudaGetErrorName(cudaDeviceSynchronize()));
  exit(0);
}

template <typename Copier>
void copy_and_use(const char* name, Copier copy) {
  for (bool is_written : {false, true}) {
    char both[100];
    snprintf(both, sizeof both, "%s%s", name, is_written ? "_over_zeros" : "");
    run(both, [=](Slot* to, Slot* from) {
      if (is_written) cudaMemset(to, 0, BYTES);
      copy(to, from);
      for (int word = 0; word < 3 + bad; word++) uses<<<1, SLOTS>>>(fresh<int>(), (int*)to, word);
      static Slot on_the_host[SLOTS];
      cudaMemcpy(on_the_host, to, BYTES, cudaMemcpyDeviceToHost);
    });
  }
}

#define BY_KERNEL(name) \
  copy_and_use(#name, [](Slot* to, Slot* from) { name<<<1, SLOTS>>>(to, from, {map_of(to), map_of(from)}); })
#define COMPUTING(name) run(#name, [](Slot* to, Slot* from) { name<<<1, SLOTS>>>(to, from, bad); })

extern "C" __global__ void copies_a_page(Slot* to, const Slot* from) { to[T] = from[T]; }

int main(int, char** words) {
  bad = atoi(words[1]), wanted = words[2];
  BY_KERNEL(as_structs);
  BY_KERNEL(as_words);
  BY_KERNEL(as_bytes);
  BY_KERNEL(beside_a_computed_field);
  BY_KERNEL(beside_a_computed_half_of_its_register);
  BY_KERNEL(by_a_select);
  BY_KERNEL(by_shuffles);
  BY_KERNEL(through_the_stack);
  BY_KERNEL(through_a_call);
  BY_KERNEL(by_a_swap);
  BY_KERNEL(by_a_swap_of_words);
  BY_KERNEL(through_shared_memory);
  BY_KERNEL(from_unwritten_shared_memory);
  BY_KERNEL(by_cp_async);
  BY_KERNEL(as_matrices);
  BY_KERNEL(in_bulk);
  BY_KERNEL(in_bulk_and_then_by_threads);
  BY_KERNEL(as_a_swizzled_tensor);
  copy_and_use("by_memcpy", [](Slot* to, Slot* from) { cudaMemcpy(to, from, BYTES, cudaMemcpyDefault); });
  copy_and_use("by_memcpy_at_an_odd_offset", [](Slot* to, Slot* from) {
    char* between = fresh<char>(BYTES + 3) + 3;
    cudaMemcpy(between, from, BYTES, cudaMemcpyDefault);
    cudaMemcpy(to, between, BYTES, cudaMemcpyDefault);
  });

  COMPUTING(computes_before_shared_memory);
  COMPUTING(computes_before_a_call);
  COMPUTING(computes_before_a_shuffle);
  COMPUTING(computes_before_a_bulk_store);
  COMPUTING(computes_after_a_bulk_load);
  COMPUTING(shifts_the_padding);
  COMPUTING(masks_the_padding);
  run("updates_to_the_padding", [](Slot* to, Slot* from) {
    fills<<<1, SLOTS>>>(to);
    updates_to_the_padding<<<1, SLOTS>>>(to, from, bad);
  });

  run("reads_fields", [](Slot*, Slot*) {
    Fields* all = fresh<Fields>();
    for (auto kernel : {sets_low_fields, sets_the_flag, toggles_the_flag, adds_to_a_field,
                        sets_the_count_in_a_copy, increments_the_count})
      kernel<<<1, SLOTS>>>(all, 3);
    reads_fields<<<1, SLOTS>>>(fresh<int>(), all, bad);
  });
  run("increments_a_field", [](Slot*, Slot*) {
    Fields* all = fresh<Fields>();
    sets_the_count_in_a_copy<<<1, SLOTS>>>(all, 3);
    increments_a_field<<<1, SLOTS>>>(bad ? all : all + SLOTS);
  });
  run("copies_a_page", [](Slot* to, Slot*) {
    static Slot on_the_host[SLOTS];
    copies_a_page<<<1, SLOTS>>>(to, fresh<Slot>());
    if (bad) cudaMemcpy(on_the_host, to, BYTES, cudaMemcpyDeviceToHost);
  });
  // The host writes managed memory unseen, so no byte of it may stay marked as unwritten.
  run("to_managed_memory", [](Slot* to, Slot* from) {
    Slot* managed;
    cudaMallocManaged(&managed, BYTES);
    copies_a_page<<<1, SLOTS>>>(managed, from);
    cudaDeviceSynchronize();
    memset(managed, 0, BYTES);
    uses<<<1, SLOTS>>>((int*)to, (int*)(bad ? from : managed), 3);
  });
}
