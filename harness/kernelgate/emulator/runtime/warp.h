/* The runtime's interface to generated code. `codegen/abi.py` holds the same layouts and numbers.

   A mask has one bit for each lane. `number` identifies an instruction, for a fault's message. */
#pragma once

#include <stddef.h>

#include "emulator.h"

#define EXPORTED __attribute__((visibility("default")))
#define EACH_LANE(lane, mask) \
  for (uint32_t left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), 1); left_ &= left_ - 1)

enum { WARP = 32, MAX_THREADS = 1024, WIDEST_ACCESS = 32, MAX_ELEMENTS = 8 };
/* The number of bits in an Access's `sources`. */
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
  /* For each element and lane, one bit for each uninitialised byte. */
  uint8_t bytes[MAX_ELEMENTS][WARP];
  /* For each element, the lanes whose tainted bytes are computed, and not a plain copy. */
  uint32_t computed[MAX_ELEMENTS];
} Taints;

/* The memory through which generated code and the runtime pass vectors. `data` holds element 0 of
   every lane, then element 1 of every lane, and so on. */
typedef struct {
  _Alignas(64) uint8_t data[WARP * WIDEST_ACCESS];
  uint64_t addresses[WARP];
  /* `words` holds the registers of an instruction that has many. `operands` holds the operands of
     an instruction that each thread issues by itself. */
  union {
    uint32_t words[MAX_WORDS][WARP];
    uint64_t operands[MAX_WORDS / 2][WARP];
  };
  /* The transpose of `data`: each lane's elements lie side by side, as they do in memory. */
  uint8_t rows[WARP * WIDEST_ACCESS];
  Taints taints;
} Scratch;

/* The special registers that a block's threads share. */
typedef struct {
  uint32_t ctaid[3], nctaid[3], ntid[3], cluster_nctaid[3], envreg[3];
  uint32_t smid, nsmid, nwarpid, is_explicit_cluster, dynamic_smem_size, total_smem_size;
  uint64_t gridid;
} Specials;

/* The region that one instruction last accessed. The warp's whole span lies within the region if
   the span starts at one of the `choices` addresses from `first` on. */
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
  /* The %tid.x of the warp's first thread. Its y and z follow, each MAX_THREADS further on. */
  const uint32_t *tid;
  /* Loops subtract their instructions from `fuel`, and call kg_refuel when it is below zero. */
  int64_t fuel;
  /* `mine` has the lanes of the running split, and `alive` all lanes that have not exited. */
  uint32_t mine, alive;
  uint32_t shared_size, index;
  /* The base of the block's shared memory addresses, which encodes its rank in the cluster. */
  uint32_t rank_offset;

  /* The remaining fields are private to the runtime. */
  struct Worker *worker;
  struct Block *block;
  /* The split that ran last, in the ring of the warp's splits. NULL unless the warp is under
     way. */
  struct WarpSplit *turn;
} Warp;

/* A parameter that an address may be derived from. Each bit of `ways` is one derivation of the
   address in which this parameter could be the pointer. A list of Roots ends with an entry whose
   offset is -1 and whose `ways` has all derivations. */
typedef struct {
  int32_t offset;
  uint32_t ways;
} Root;

/* One instruction's access to memory. With `offsets`, a lane's address is lane 0's plus `scale`
   times the lane's offset, and the warp spans `span` bytes, starting `low` past lane 0's address.
   Without `offsets`, the addresses are in the scratch memory. */
typedef struct {
  const int32_t *offsets;
  int64_t scale, low, span;
  uint32_t number, slot;
  /* `size` is one lane's bytes. With `wrapping`, the offsets are added to a 32-bit number. */
  uint8_t space, size, wrapping;
  /* `regular` says that all lanes are aligned if one is. `contiguous` says that each lane's bytes
     follow those of the lane before. */
  bool regular, contiguous;

  /* The remaining fields are the sanitizer's. `sanitizer/instrument/plan.py` explains
     `strength`. */
  bool is_sanitized, is_asynchronous;
  /* Whether the stored value is a sum across the warp. Lanes that store such a sum to one address
     count as agreeing, although they may have rounded differently. */
  bool is_warps_sum;
  uint8_t strength, count;
  /* `origin` is the bit that stands for this load. A store's `sources` has the bits of the loads
     that its value may come from. */
  uint8_t origin;
  uint64_t sources;
  /* The parameters that the address may be derived from, or NULL if it may come from anywhere. */
  const Root *roots;
  /* The extent of the shared variables that the address is derived from. */
  uint32_t shared_start, shared_end;
  /* The masks of the lowest lane, and of the highest lane, that accesses each distinct address. */
  uint32_t first_lanes, last_lanes;
  /* For a store, the barriers and warp collectives that only some paths to the store pass, and that
     can never follow it. The list holds instruction numbers, and ends with -1. */
  const int32_t *beyond;
} Access;

/* An `mma.sync` or a `wgmma`. */
typedef struct {
  /* `tiles` counts the 16 by 8 tiles of the accumulator. `registers` counts A's registers for each
     8 rows, and is zero if A is in shared memory. */
  uint32_t tiles, registers;
  uint32_t a_format, b_format, saturates, negates, transposes_a, transposes_b;
  /* The number of scale factors in each row, and whether they are ue8m0 and not ue4m3. */
  uint32_t blocks, scales_are_powers;
} Product;

/* The properties of a `tcgen05.mma` that are not in its descriptor. The accumulator is halved
   `halvings` times before the product is added. */
typedef struct {
  uint32_t kind, is_paired, has_left_in_tensor_memory, blocks, halvings;
} TensorProduct;

/* A bulk copy. A TMA tensor copy has a `rank`. Any other bulk copy has a `type` if it reduces. */
typedef struct {
  uint32_t rank, stores, is_within_shared, reduction, type, multicasts, is_paired, picks_rows;
} Bulk;
