// Faults of named barriers, the cluster barrier, warp collectives and flags, to follow twins.cuh.
// A kernel's healthy twin includes the idioms that look most like its fault.

#define B blockIdx.x
#define LANE (T % 32)
#define WARP (T / 32)
#define ARRIVE(id, threads) PTX("bar.arrive %0, %1;" ::"r"(id), "r"(threads))
#define SYNC(id, threads) PTX("bar.sync %0, %1;" ::"r"(id), "r"(threads))
#define CLUSTER_ARRIVE PTX("barrier.cluster.arrive;" ::)
#define CLUSTER_WAIT PTX("barrier.cluster.wait;" ::)
#define AWAIT(flag) while (!*(volatile int*)(flag)) continue
const unsigned ALL = 0xffffffff;

__shared__ __align__(16) int tile[256];

// Named barriers.

// Two halves of the block take turns. Without its own wait, the first can run a turn ahead.
KERNEL(runs_ahead_of_a_named_barrier) {
  if (WARP >= 2) ARRIVE(1, 128);
#pragma unroll 1
  for (int turn = 0; turn < 2 + in[0]; turn++) {
    if (WARP < 2) {
      if (!bad || !turn) SYNC(1, 128);
      for (int step = 0; step < 4; step++) SYNC(3, 64);
      ARRIVE(2, 128);  // barrier-divergence
    } else {
      SYNC(2, 128);  // other
      if (!bad) ARRIVE(1, 128);
    }
  }
}
KERNEL(two_groups_share_a_named_barrier) {
  SYNC(4, 32);
  SYNC(bad ? 1 : 1 + WARP / 2, 64);  // barrier-divergence
  __syncthreads();
  if (WARP % 2) SYNC(1, 64);
}
// All warps arrive, and the last also waits. The count has to include that warp twice.
KERNEL(counts_a_warp_once_that_arrives_twice) {
  ARRIVE(1, bad ? 96 : 160);  // barrier-divergence
  if (WARP == 3 && !bad) SYNC(1, 160);
}
KERNEL(waits_after_its_own_arrival) {
  tile[T] = T;  // other
  ARRIVE(1, bad ? 128 : 160);
  if (WARP == 3 && !bad) SYNC(1, 160);
  if (WARP == 3) out[LANE] = tile[LANE];  // data-race
}
KERNEL(counts_of_a_barrier_disagree) {
  if (WARP == 0) SYNC(1, 64);                    // other
  if (WARP == 1) ARRIVE(1, bad ? 96 : 64);  // barrier-divergence
  __syncthreads();
  if (WARP < 2) SYNC(2, 128); else PTX("bar.sync 2;" ::);
}
KERNEL(mixes_a_reduction_with_a_plain_barrier) {
  int count = 0;
  if (WARP < 2 || !bad) PTX("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.popc.u32 %0, 1, 128, p; }" : "=r"(count) : "r"(T));  // other
  if (WARP >= 2 && bad) SYNC(1, 128);  // barrier-divergence
  out[T] = count;
}
// An mbarrier tells the second pair of warps that the first has finished with the barrier.
KERNEL(hands_a_named_barrier_over_too_early) {
  __shared__ uint64_t done;
  if (T == 0) PTX("mbarrier.init.shared.b64 [%0], 64;" ::AT(&done));
  __syncthreads();
  if (WARP < 2) {
    if (bad) PTX("mbarrier.arrive.shared.b64 _, [%0];" ::AT(&done));
    SYNC(1, 64);  // other
    if (!bad) PTX("mbarrier.arrive.shared.b64 _, [%0];" ::AT(&done));
  } else {
    PTX("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" ::AT(&done));
    PTX("barrier.sync 1, 64;" ::);  // barrier-divergence
  }
}

// The cluster barrier.

KERNEL(cluster_arrives_twice) {
  CLUSTER_ARRIVE;  // other
  if (!bad) CLUSTER_WAIT;
  CLUSTER_ARRIVE;  // barrier-divergence
  CLUSTER_WAIT;
}
KERNEL(cluster_waits_without_arriving) {
  if (!bad) CLUSTER_ARRIVE;
  CLUSTER_WAIT;  // barrier-divergence
}

// Warp collectives.

KERNEL(trusts_a_shuffle) {
  tile[T] = in[T] + T;  // other
  int first = __shfl_sync(ALL, in[T], 0);
  if (!bad) __syncwarp();
  out[T] = tile[T ^ 1] + first;  // data-race
}
KERNEL(trusts_a_vote_a_match_and_a_reduction) {
  tile[T] = in[T] + T;  // other
  int found = __ballot_sync(ALL, in[T]) + __match_any_sync(ALL, in[T]) + __reduce_add_sync(ALL, T);
  if (!bad) __syncwarp();
  out[T] = tile[T ^ 1] + found;  // data-race
}
KERNEL(trusts_an_election) {
  int is_leader;
  tile[T] = in[T] + T;  // other
  PTX("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(is_leader) :);
  if (!bad) __syncwarp();
  if (is_leader) out[WARP] = tile[T ^ 1];  // data-race
}
// A value that has reached the other lanes has been read, so one of them may overwrite it.
KERNEL(overwrites_what_a_shuffle_has_not_waited_for) {
  tile[T] = tile[128 + T] = T;
  __syncthreads();
  int sum = tile[T ^ 1];
  out[T] = tile[128 + (T ^ 1)];  // other
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(ALL, sum, step);
  if (LANE == 0) tile[T + 128 * bad] = sum;  // data-race
}
// Lane 0's sum depends only on the lanes below twice the first step.
KERNEL(sums_lanes_that_have_exited) {
  if (LANE >= 16) return;
  float sum = 1;
  for (int step = bad ? 16 : 8; step; step /= 2) sum += __shfl_down_sync(ALL, sum, step);  // barrier-divergence
  if (LANE == 0) out[WARP] = sum;  // other
}
KERNEL(shuffles_from_outside_its_mask) {
  int value = __shfl_sync(LANE < 16 ? 0xffff : 0xffff0000, in[T], LANE ^ (bad ? 16 : 8));  // barrier-divergence
  out[T] = value;  // other
}
KERNEL(broadcasts_from_a_lane_that_has_exited) {
  if (LANE == 1 - bad) return;
  out[T] = __shfl_sync(ALL, WARP, 0);  // barrier-divergence
}
KERNEL(some_lanes_skip_an_election) {
  int leader = 0;
  if (LANE < 16 || !bad) PTX("{ .reg .pred p; elect.sync %0|p, -1; }" : "=r"(leader) :);  // barrier-divergence
  out[T] = leader;  // other
}

// Flags between two blocks, which are a cluster only so that a GPU runs both at once. The flags lie
// in `in`, and start as zeros.

// One lane reads the flag, and a shuffle tells the others.
KERNEL(cluster_block_waits_on_the_wrong_flag) {
  int* flags = (int*)in;
  if (B == 0 && T == 0) {
    atomicExch(flags, 1);
    *out = 7;  // other
    __threadfence();
    atomicExch(flags + 1, 1);
  } else if (B == 1 && WARP == 0) {
    while (!__shfl_sync(ALL, LANE ? 0 : *(volatile int*)(flags + !bad), 0)) continue;
    __threadfence();
    __syncwarp();
    out[1 + T] = *out;  // data-race
  }
}
KERNEL(cluster_block_fences_after_its_flag) {
  if (T) return;
  if (B == 0) {
    *out = 7;  // other
    if (!bad) __threadfence();
    *(volatile int*)in = 1;
    __threadfence();
  } else {
    AWAIT(in);
    __threadfence();
    out[1] = *out;  // data-race
  }
}
KERNEL(cluster_block_signals_before_its_other_warps) {
  if (B == 0) {
    out[T] = T + 1;  // other
    __threadfence();
    if (!bad) __syncthreads();
    if (T == 0) *(int*)in = 1;
  } else {
    AWAIT(in);
    __threadfence();
    out[128 + T] = out[127 - T];  // data-race
  }
}
// The sum is data, and needs a fence. The flag needs none, and may be reset by a plain store.
KERNEL(cluster_sums_atomically_with_no_fence) {
  int* memory = (int*)in;
  if (T) return;
  if (B == 0) {
    atomicAdd(memory + 64, 5);  // other
    if (!bad) __threadfence();
    atomicAdd(memory, 1);
  } else {
    AWAIT(memory);
    __threadfence();
    *out = memory[64];  // data-race
    *memory = 0;
  }
}
// As in CUB's BlockStore: one thread shares a count, which decides the other threads' stores. A
// flag that has a value already may be set and tested at any time.
KERNEL(shares_a_volatile_count_with_no_barrier) {
  volatile int *count = tile, *gives_up = tile + 1;
  if (!T) *gives_up = 0;
  __syncthreads();
  if (!T) *count = 100 + in[0];  // other
  if (!bad) __syncthreads();
  if (T < *count) out[T] = 1;  // data-race
  if (T == 40) *gives_up = 1;
  if (*gives_up) out[128 + T] = 1;
}
