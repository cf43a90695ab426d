/* What generated code sees of the runtime. `codegen/abi.py` holds the same layouts and numbers.

   A mask has one bit for each lane. `number` names an instruction, for the message of a fault. */
#pragma once

#include <stddef.h>

#include "emulator.h"

#define EXPORTED __attribute__((visibility("default")))
#define EACH_LANE(lane, mask) \
  for (uint32_t left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), 1); left_ &= left_ - 1)

enum { WARP = 32, MAX_THREADS = 1024, WIDEST_ACCESS = 32, MAX_ELEMENTS = 8 };
/* The bits of an access's `sources`. */
enum { ORIGINS = 64 };
enum { MAX_WORDS = 136, RANK_STRIDE = 1 << 24 };
enum { SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL };
enum { WRAPPING_NONE, WRAPPING_UNSIGNED, WRAPPING_SIGNED };
enum { COLLECTIVE_SYNC, COLLECTIVE_SHUFFLE, COLLECTIVE_VOTE, COLLECTIVE_MATCH, COLLECTIVE_REDUCE };
enum { ROUNDED_ADD, ROUNDED_MUL, ROUNDED_FMA, ROUNDED_DIV, ROUNDED_SQRT };
enum { STRENGTH_PLAIN, STRENGTH_VOLATILE, STRENGTH_ATOMIC, STRENGTH_SIGNAL };
enum { USE_RESULT, USE_ADDRESS, USE_BRANCH };
enum {
  FORMAT_F16,
  FORMAT_BF16,
  FORMAT_TF32,
  FORMAT_E4M3,
  FORMAT_E5M2,
  FORMAT_E3M2,
  FORMAT_E2M3,
  FORMAT_E2M1_IN_A_BYTE,
  FORMAT_E2M1,
  FORMAT_S8,
  FORMAT_U8,
  FORMAT_S4,
  FORMAT_U4
};
enum {
  REDUCTION_NONE,
  REDUCTION_ADD,
  REDUCTION_MIN,
  REDUCTION_MAX,
  REDUCTION_INC,
  REDUCTION_DEC,
  REDUCTION_AND,
  REDUCTION_OR,
  REDUCTION_XOR
};
enum {
  PENDING_COPY,
  PENDING_STORE,
  PENDING_PRODUCT,
  PENDING_LOAD,
  PENDING_TENSOR,
  PENDING_SEND,
  PENDING_GROUPS = PENDING_LOAD
};
enum { SHAPE_32X32B, SHAPE_16X64B, SHAPE_16X128B, SHAPE_16X256B, SHAPE_16X32BX2 };
enum { KIND_F16, KIND_TF32, KIND_F8F6F4, KIND_I8, KIND_F4 };
enum { DIRECTION_RZ, DIRECTION_RM, DIRECTION_RP };

typedef struct {
  /* For each element and lane, one bit for each byte that nothing has written. */
  uint8_t bytes[MAX_ELEMENTS][WARP];
  /* For each element, the lanes in which such bytes are no plain copy. */
  uint32_t computed[MAX_ELEMENTS];
} Taints;

/* Vectors pass through here. `data` holds one element for each lane, then the next for each. */
typedef struct {
  _Alignas(64) uint8_t data[WARP * WIDEST_ACCESS];
  uint64_t addresses[WARP];
  /* For an instruction with many registers, and for one that each thread makes by itself. */
  union {
    uint32_t words[MAX_WORDS][WARP];
    uint64_t operands[MAX_WORDS / 2][WARP];
  };
  /* The same as `data`, with each lane's elements side by side, as they are in memory. */
  uint8_t rows[WARP * WIDEST_ACCESS];
  Taints taints;
} Scratch;

/* The special registers that a block's threads share. */
typedef struct {
  uint32_t ctaid[3], nctaid[3], ntid[3], cluster_nctaid[3], envreg[3];
  uint32_t smid, nsmid, nwarpid, is_explicit_cluster, dynamic_smem_size, total_smem_size;
  uint64_t gridid;
} Specials;

/* The region that one instruction last reached. All that its warp spans lies within it, if that
   starts at one of the `choices` addresses from `first` on. */
typedef struct {
  uint64_t first, choices, start, size;
} KnownRange;

typedef struct Warp {
  Scratch *scratch;
  char *shared, *local;
  const void *parameters;
  const uint64_t *variables;
  KnownRange *known;
  uint8_t *covered;
  const Specials *specials;
  /* Its first thread's x. Its y and z follow, each MAX_THREADS further on. */
  const uint32_t *tid;
  /* Loops count their instructions off this, and call kg_refuel when it is below zero. */
  int64_t fuel;
  /* The lanes of the split that is running, and all that have not exited. */
  uint32_t mine, alive;
  uint32_t shared_size, index;
  /* Its block's addresses of shared memory count from here, which has its rank in the cluster. */
  uint32_t rank_offset;

  /* The rest is the runtime's own. */
  struct Worker *worker;
  struct Block *block;
  /* The ring of its splits, at the one that ran last. NULL unless the warp is under way. */
  struct WarpSplit *turn;
} Warp;

/* A parameter that an address may be derived from. Each bit of `ways` is one way to derive it, for
   which this would do as the pointer. A list ends with an offset of -1, which has all the ways. */
typedef struct {
  int32_t offset;
  uint32_t ways;
} Root;

/* One instruction's access to memory. With `offsets`, a lane's address is lane 0's plus `scale`
   times its offset, and the warp spans `span` bytes from `low` past lane 0's. Without, the
   addresses are in the scratch memory. */
typedef struct {
  const int32_t *offsets;
  int64_t scale, low, span;
  uint32_t number, slot;
  /* `size` is the bytes of one lane. With `wrapping`, the offsets are added to a 32-bit number. */
  uint8_t space, size, wrapping;
  /* Whether all lanes are aligned if one is, and whether each follows the one before. */
  bool regular, contiguous;

  /* The rest is for the sanitizer. `sanitizer/instrument/plan.py` explains the strengths. */
  bool is_sanitized, is_asynchronous;
  /* Lanes that store a warp's sum to one address agree, although they have rounded differently. */
  bool is_warps_sum;
  uint8_t strength, count;
  /* A load's bit in `sources`, which has those of the loads that a stored value may come from. */
  uint8_t origin;
  uint64_t sources;
  /* NULL where the address may come from anywhere. */
  const Root *roots;
  /* The shared variables that the address is derived from. */
  uint32_t shared_start, shared_end;
  /* Of the lanes that share an address, the lowest and the highest. */
  uint32_t first_lanes, last_lanes;
  /* Of a store: the numbers of the waits that lie behind it for good, and then -1. */
  const int32_t *beyond;
} Access;

/* An `mma.sync` or a `wgmma`. */
typedef struct {
  /* Of 16 by 8 sums, and of A for each 8 rows: none if that is in shared memory. */
  uint32_t tiles, registers;
  uint32_t a_format, b_format, saturates, negates, transposes_a, transposes_b;
  /* How many scales each row has, and whether they are ue8m0 and not ue4m3. */
  uint32_t blocks, scales_are_powers;
} Product;

/* What a `tcgen05.mma` says outside its descriptor. The old sums are halved so many times. */
typedef struct {
  uint32_t kind, is_paired, has_left_in_tensor_memory, blocks, halvings;
} TensorProduct;

/* A bulk copy. It has a `rank` if it is of a tensor, and else a `type` if it reduces. */
typedef struct {
  uint32_t rank, stores, is_within_shared, reduction, type, multicasts, is_paired, picks_rows;
} Bulk;
