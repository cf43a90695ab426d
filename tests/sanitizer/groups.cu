// Faults of clusters, cooperative groups and copies of several values, to follow twins.cuh.

#define B blockIdx.x
#define CLUSTER cooperative_groups::this_cluster()
#define THEIRS(variable) CLUSTER.map_shared_rank(variable, B ^ 1)
#define MEET_UNLESS(bad) if (bad) __syncthreads(); else CLUSTER.sync()

__shared__ __align__(16) int tile[512];

KERNEL(cluster_reads_too_early) {
  tile[T] = T + 1;  // other
  MEET_UNLESS(bad);
  out[B * 128 + T] = THEIRS(tile)[T];  // data-race
  CLUSTER.sync();
}
KERNEL(cluster_refills_too_early) {
  for (int pass = 0; pass < 2 + in[0]; pass++) {
    tile[T] = T + pass;  // data-race
    CLUSTER.sync();
    out[(2 * pass + B) * 128 + T] = THEIRS(tile)[127 - T];  // other
    MEET_UNLESS(bad);
  }
  CLUSTER.sync();
}
KERNEL(cluster_writes_one_slot) {
  CLUSTER.sync();
  if (T == 0) CLUSTER.map_shared_rank(tile, 0)[bad ? 0 : B] = B + 1;  // data-race
  CLUSTER.sync();
}
KERNEL(cluster_has_a_race_within_a_block) {
  CLUSTER.sync();
  if (T % 32 == 0) tile[bad ? 0 : T] = T;  // data-race
  CLUSTER.sync();
  if (T == 0) out[B] = tile[in[0]];
}
KERNEL(cluster_signals_too_early) {
  __shared__ uint64_t bar;
  if (T == 0) PTX("mbarrier.init.shared.b64 [%0], 1;" ::AT(&bar));
  tile[T] = 0;
  CLUSTER.sync();
  THEIRS(tile)[T] = T + 1;  // other
  if (!bad) __syncthreads();
  if (T == 0) PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::OVER_THERE(&bar));
  PTX("{ .reg .pred p; L: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], 0; @!p bra L; }" ::AT(&bar));
  out[B * 128 + T] = tile[127 - T];  // data-race
  if (bad) CLUSTER.sync();
}
KERNEL(cluster_reads_a_block_that_has_exited) {
  tile[T] = T;
  CLUSTER.sync();
  if (B == 0) out[T] = THEIRS(tile)[T];  // data-race
  if (!bad) CLUSTER.sync();
}
KERNEL(cluster_exits_while_it_is_read) {
  tile[T] = T;
  CLUSTER.sync();
  if (B == 0) out[T] = THEIRS(tile)[T];  // data-race
  for (int pass = 0; B == 1 && pass < 9; pass++) __syncthreads();
  if (!bad) CLUSTER.sync();
}
KERNEL(cluster_overruns_the_other_block) {
  tile[384 + T] = T;
  CLUSTER.sync();
  out[B * 128 + T] = THEIRS(tile)[384 + T + bad];  // illegal-address
  CLUSTER.sync();
}
KERNEL(two_warps_do_not_meet) {
  auto pair = cooperative_groups::tiled_partition<64>(cooperative_groups::this_thread_block());
  tile[T] = T + 1;  // other
  if (!bad) pair.sync();
  out[T] = tile[T ^ 32];  // data-race
  out[128 + T] = cooperative_groups::reduce(pair, in[T], cooperative_groups::plus<int>());
}
// Triton fuses the product into the first sum, so the lanes' totals differ in their last bits.
KERNEL(all_lanes_store_their_sum) {
  float a = T & 16 ? 1000.1f : -1000.3f, b = 1.f / (T % 16 + 3 + in[T]);
  float sum = fmaf(a, b, __shfl_xor_sync(~0u, a * b, 16));
  for (int step = 8; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  ((float*)out)[0] = sum;
  ((float*)out)[1 + T / 32] = bad ? __shfl_down_sync(~0u, (float)T, 1) : 0;  // data-race
}
KERNEL(reduces_an_unwritten_value) {
  if (T < 32 - bad) tile[T] = T;
  __syncthreads();
  int most = __reduce_max_sync(~0u, tile[T]);  // uninitialised-read
  if (T == 0) *out = most;  // other
}
KERNEL(sums_a_vector_whose_end_is_unwritten) {
  for (int at = T; at < 512 - bad; at += 128) tile[at] = at;
  __syncthreads();
  int4 four = ((int4*)tile)[T];  // uninitialised-read
  out[T] = four.x + four.y + four.z + four.w;  // other
}
KERNEL(copies_a_byte_too_many) {
  if (T == 0) memcpy(out + 1920, in, 512 + bad);  // illegal-address
}
struct __align__(16) Padded {
  int x, y, z;
};
KERNEL(copies_a_struct_with_its_padding) {
  __shared__ Padded all[128];
  all[T].x = all[T].y = T;
  if (!bad) all[T].z = T;
  __syncthreads();
  Padded own = all[127 - T];  // uninitialised-read
  ((Padded*)out)[T] = own;
  out[512 + T] = own.z * 3;  // other
}
