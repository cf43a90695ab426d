// Faults of sparse products, to follow twins.cuh.

// Two halves that are both 1, and metadata that takes the first two of each four.
const int ONES = 0x3C003C00, FIRST_TWO = 0x44444444;
#define SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#define MMA(opcode, a, metadata, selector) \
  PTX(opcode ".sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%5, %5}, {%0, %1, %2, %3}, %6, " #selector ";" : SUMS : "r"(a), "r"(ONES), "r"(metadata))
// Without a swizzle, each 16 bytes along K of eight rows take 128 bytes. So B of 8 columns takes 512.
#define DESCRIPTOR(start) "l"(__cvta_generic_to_shared((int*)start) >> 4 | 8ull << 16 | 16ull << 32)
#define WGMMA(a, b, metadata, adds) \
  PTX("wgmma.fence.sync.aligned; wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, %6, 1, " #adds ", 1, 1, 0, 0; wgmma.commit_group.sync.aligned;" : SUMS : DESCRIPTOR(a), DESCRIPTOR(b), "r"(metadata))
#define WAIT PTX("wgmma.wait_group.sync.aligned 0;" : SUMS :)

__shared__ __align__(1024) volatile int tile[1024];

__device__ void fill_tile() {
  for (int at = T; at < 1024; at += 128) tile[at] = ONES;
  PTX("fence.proxy.async;" ::);
  __syncthreads();
}

KERNEL(selects_a_thread_that_has_no_metadata) {
  float sums[4] = {};
  if (T % 4 == 2 + bad) tile[T] = FIRST_TWO;
  int metadata = tile[T];  // uninitialised-read
  MMA("mma.sp", ONES, metadata, 2);
  out[T] = sums[0] + sums[3];  // other
}
// The lower 8 rows are padding, and a second product keeps their sums undefined.
KERNEL(stores_a_row_that_has_no_metadata) {
  float sums[4] = {};
  ((volatile short*)tile)[2 * T] = 0x4444;
  int metadata = tile[T];  // uninitialised-read
  MMA("mma.sp", ONES, metadata, 0);
  for (int turn = 0; turn <= in[0]; turn++) MMA("mma.sp", ONES, FIRST_TWO, 0);
  out[T] = bad ? sums[2] : sums[1];  // other
}
KERNEL(names_one_place_twice) {
  float sums[4] = {};
  MMA("mma.sp", ONES, bad ? 0x44444544 : 0x44444144, 0);  // uninitialised-read
  out[T] = sums[0];  // other
}
KERNEL(names_places_out_of_order) {
  float sums[4] = {};
  MMA("mma.sp::ordered_metadata", ONES, bad ? 0x44444144 : FIRST_TWO, 0);  // uninitialised-read
  out[T] = sums[0];  // other
}
KERNEL(fills_the_metadata_with_zeros_and_not_the_numbers) {
  float sums[4] = {};
  MMA("mma.sp::ordered_metadata", bad ? ONES : 0, in[T], 0);  // uninitialised-read
  out[T] = sums[0];  // other
}
KERNEL(gives_a_warpgroup_too_little_metadata) {
  float sums[4] = {};
  fill_tile();
  if (T % 4 >= 2 + bad) out[128 + T] = FIRST_TWO;
  int metadata = ((volatile int*)out)[128 + T];  // uninitialised-read
  WGMMA(tile, tile, metadata, 1);
  WAIT;
  out[T] = sums[0];  // other
}
KERNEL(adds_to_undefined_sums) {
  float sums[4] = {};
  fill_tile();
  WGMMA(tile, tile, in[T], 1);  // uninitialised-read
  WAIT;
  if (bad) {
    WGMMA(tile, tile, FIRST_TWO, 1);
    WAIT;
  } else {
    WGMMA(tile, tile, FIRST_TWO, 0);
    WAIT;
  }
  out[T] = sums[0];  // other
}
// A of 64 rows takes the first 2,048 bytes.
KERNEL(overwrites_the_end_of_a) {
  float sums[4] = {};
  fill_tile();
  WGMMA(tile, tile + 768, FIRST_TWO, 1);  // other
  __syncthreads();
  if (T == 0) tile[512 - 4 * bad] = 0;  // data-race
  WAIT;
  out[T] = sums[0];
}
KERNEL(overwrites_the_second_half_of_b) {
  float sums[4] = {};
  fill_tile();
  WGMMA(tile, tile + 768, FIRST_TWO, 1);  // other
  __syncthreads();
  if (T == 0) tile[896 - 4 * bad] = 0;  // data-race
  WAIT;
  out[T] = sums[0];
}
KERNEL(has_no_room_for_the_second_half_of_b) {
  float sums[4] = {};
  fill_tile();
  WGMMA(tile, tile + 896 + 64 * bad, FIRST_TWO, 1);  // illegal-address
  WAIT;
  out[T] = sums[0];
}
