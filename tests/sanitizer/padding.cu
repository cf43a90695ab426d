// Padding in matrix products, and a thread's own variables, to follow mma.h and twins.cuh.

using namespace nvcuda;
#pragma nv_diag_suppress 549

// Two halves that are both 1, and four bytes that are all 1.
const int ONES = 0x3C003C00, BYTE_ONES = 0x01010101;
#define LANE (T % 32)
#define ROW (LANE / 4)
#define SUMS(kind) kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])
#define MMA(a0, a1, a2, a3, b0, b1) \
  PTX("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : SUMS("+f") : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
// Without a swizzle, each 16 bytes along K of eight rows take 128 bytes.
#define DESCRIPTOR(start) "l"(__cvta_generic_to_shared((int*)start) >> 4 | 8ull << 16 | 16ull << 32)
#define WGMMA(a, b, adds) \
  PTX("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, " #adds ", 1, 1, 0, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS("+f") : DESCRIPTOR(a), DESCRIPTOR(b))
#define PUBLISH PTX("fence.proxy.async;" ::); __syncthreads()

__shared__ __align__(1024) volatile int tile[1024];

// The tail of K is cleared in B, and must be cleared in A too.
KERNEL(pads_k_of_one_factor_with_zeros) {
  float sums[4] = {};
  if (LANE % 4 < 2 || !bad) tile[T] = LANE % 4 < 2 ? ONES : 0;
  int tail = tile[T];  // uninitialised-read
  MMA(ONES, ONES, tail, tail, ONES, LANE % 4 < 2 ? ONES : 0);
  out[T] = sums[0];  // other
}
KERNEL(takes_a_step_along_k_too_many) {
  float sums[4] = {};
  tile[T] = tile[128 + T] = ONES;
  for (int step = 0; step < 2 + bad; step++) {
    int a = tile[128 * step + T];  // uninitialised-read
    MMA(a, a, a, a, ONES, ONES);
  }
  out[T] = sums[0];  // other
}
// An integer zero cancels the padding, and a one does not.
KERNEL(pads_k_of_integers) {
  int sums[4] = {};
  int padding = tile[T];  // uninitialised-read
  PTX("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %4, %5, %5}, {%4, %6}, {%0, %1, %2, %3};" : SUMS("+r") : "r"(BYTE_ONES), "r"(padding), "r"(bad));
  out[T] = sums[0];  // other
}
// As in attention: the keys past the end are not loaded, and a select masks their scores. The
// values past the end must be zeros, although their weights are.
KERNEL(leaves_the_values_of_masked_keys_unwritten) {
  float scores[4], sums[4] = {};
  if (ROW < 6) tile[T] = ONES;
  int key = tile[T];
  MMA(ONES, ONES, ONES, ONES, key, key);
  for (int at = 0; at < 4; at++) scores[at] = LANE % 4 < 3 ? sums[at] : 0, sums[at] = 0;
  __half2 weights = __floats2half2_rn(scores[0], scores[1]);
  if (LANE % 4 < 3 || !bad) tile[128 + T] = LANE % 4 < 3 ? ONES : 0;
  int value = tile[128 + T];  // uninitialised-read
  MMA(*(int*)&weights, 0, 0, 0, value, 0);
  out[T] = sums[0];  // other
}
// As in attention with dropout: a part of each padding row of weights becomes zeros, and the
// padding rows are stored beside the real ones.
KERNEL(drops_some_weights_of_padding_rows) {
  float sums[4] = {};
  if (ROW < 6) tile[T] = ONES;
  int query = tile[T];
  MMA(query, ONES, query, ONES, ONES, ONES);
  __half2 weights = __floats2half2_rn(sums[0], sums[1]);
  int kept = LANE % 4 == in[0] ? 0 : *(int*)&weights;
  if (LANE % 4 < 3 || !bad) tile[128 + T] = ONES;
  int value = tile[128 + T];  // uninitialised-read
  MMA(kept, 0, 0, 0, value, 0);
  out[T] = sums[0];  // other
}
// As in Marlin: whole tiles of sums go through a workspace, and only the real rows go on.
KERNEL(keeps_a_padding_row_of_a_workspace) {
  float sums[4] = {};
  volatile float* workspace = (float*)out + 1024;
  if (ROW < 5) tile[T] = ONES;
  int a = tile[T];
  MMA(a, a, a, a, ONES, ONES);
  workspace[T] = sums[0];
  __syncthreads();
  float total = sums[1] * 0.5f;
  if (ROW < 5) total += workspace[T ^ 32];
  __syncthreads();
  int at = workspace[T ^ 64];  // uninitialised-read
  if (ROW < 5 + bad) out[128 * (at & 1) + T] = ROW < 5 ? total : 0;  // other
}
// A has 12 rows, and the fault leaves out the last two of its columns.
KERNEL(loads_a_fragment_with_padding_along_k) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  if (T < 96 && T % 8 < 8 - bad) tile[T] = ONES;
  __syncthreads();
  if (T >= 32) return;
  wmma::load_matrix_sync(a, (__half*)tile, 16);  // uninitialised-read
  wmma::fill_fragment(b, 1);
  wmma::fill_fragment(sums, 0);
  wmma::mma_sync(sums, a, b, sums);
  wmma::store_matrix_sync((float*)tile + 512, sums, 16, wmma::mem_row_major);
  __syncwarp();
  out[T] = tile[512 + 6 * T];  // other
}
// A has 60 rows and B has 6 columns. The fault leaves out the last word of each row.
KERNEL(pads_k_in_shared_memory) {
  float sums[4] = {};
  for (int at = T; at < 512; at += 128) {
    if (at / 64 * 8 + at % 32 / 4 < 60 && !(bad && at % 64 >= 32 && at % 4 == 3)) tile[at] = ONES;
  }
  if (T < 64 && T % 32 / 4 < 6) tile[512 + T] = ONES;
  PUBLISH;
  WGMMA(tile, tile + 512, 1);  // uninitialised-read
  if (T / 32 * 16 + 8 + ROW < 60 && LANE % 4 < 3) out[T] = sums[2] + sums[3];  // other
}
KERNEL(adds_a_product_to_unset_sums) {
  float sums[4];
  for (int at = T; at < 1024; at += 128) tile[at] = ONES;
  PUBLISH;
  if (!bad) WGMMA(tile, tile + 512, 0);
#pragma unroll 1
  for (int step = 0; step <= in[0]; step++) WGMMA(tile, tile + 512, 1);  // uninitialised-read
  out[T] = sums[0];  // other
}
KERNEL(reads_its_array_past_what_it_has_filled) {
  int own[16];
  for (int at = 0; at < 8 + in[0]; at++) own[at] = at + T;
  int value = own[7 + bad + in[1]];  // uninitialised-read
  out[T] = 3 * value;  // other
}
KERNEL(counts_in_an_array_that_it_has_not_cleared) {
  unsigned char bins[32];
  for (int at = 0; at < 32 - 32 * bad + in[0]; at++) bins[at] = 0;
  bins[(T + in[1]) % 32]++;  // uninitialised-read
  out[T] = bins[(T + in[2]) % 32];  // other
}
KERNEL(adds_to_an_unset_sum) {
  float sum;
  if (!bad) sum = in[T];
#pragma unroll 1
  for (int at = 0; at < 4 + in[0]; at++) sum += __int_as_float(in[at]);  // uninitialised-read
  out[T] = sum;  // other
}
