/* The runtime's interface to generated code.

   A mask has one bit for each lane. `number` identifies an instruction, for a fault's message. */
#pragma once

#include <stddef.h>

#include "emulator.h"

#define EXPORTED __attribute__((visibility("default")))
#define EACH_LANE(lane, mask) \
  for (uint32_t left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), 1); left_ &= left_ - 1)

/* scripts/abi_headers.py writes the following from `codegen/abi.py`. Do not edit it. */

/* The number of lanes in a warp. */
enum { WARP = 32 };

enum { MAX_THREADS = 1024 };

/* The most bytes that one thread loads or stores at once. */
enum { WIDEST_ACCESS = 32 };

enum { MAX_ELEMENTS = 8 };

/* How many loads the sanitizer tells apart as the origins of a value, each by a bit of
   `sources`. */
enum { ORIGINS = 64 };

/* The number of registers that fit in the scratch memory. */
enum { MAX_WORDS = 136 };

/* The distance between the shared memories of consecutive blocks in a cluster. */
enum { RANK_STRIDE = 16777216 };

/* A state space. GLOBAL covers every host address, generic addresses included. */
enum {
  SPACE_GLOBAL = 0,
  SPACE_SHARED = 1,
  SPACE_LOCAL = 2,
};

/* How a 32-bit number that may wrap within the warp was extended to form an address. */
enum {
  WRAPPING_NONE = 0,
  WRAPPING_UNSIGNED = 1,
  WRAPPING_SIGNED = 2,
};

/* A kind of warp collective. Threads synchronise only at collectives of the same kind. */
enum {
  COLLECTIVE_SYNC = 0,
  COLLECTIVE_SHUFFLE = 1,
  COLLECTIVE_VOTE = 2,
  COLLECTIVE_MATCH = 3,
  COLLECTIVE_REDUCE = 4,
};

/* The class of an access in the race check, as `analyses/plan.py` explains. */
enum {
  STRENGTH_PLAIN = 0,
  STRENGTH_VOLATILE = 1,
  STRENGTH_ATOMIC = 2,
  STRENGTH_SIGNAL = 3,
};

/* A use that an uninitialised value must not reach. */
enum {
  USE_RESULT = 0,
  USE_ADDRESS = 1,
  USE_BRANCH = 2,
};

/* The format of the elements of a matrix. */
enum {
  FORMAT_F16 = 0,
  FORMAT_BF16 = 1,
  FORMAT_TF32 = 2,
  FORMAT_E4M3 = 3,
  FORMAT_E5M2 = 4,
  FORMAT_E3M2 = 5,
  FORMAT_E2M3 = 6,
  FORMAT_E2M1_IN_A_BYTE = 7,
  FORMAT_E2M1 = 8,
  FORMAT_S8 = 9,
  FORMAT_U8 = 10,
  FORMAT_S4 = 11,
  FORMAT_U4 = 12,
  FORMAT_B1 = 13,
};

/* The operation by which a bulk copy combines its source with its destination. */
enum {
  REDUCTION_NONE = 0,
  REDUCTION_ADD = 1,
  REDUCTION_MIN = 2,
  REDUCTION_MAX = 3,
  REDUCTION_INC = 4,
  REDUCTION_DEC = 5,
  REDUCTION_AND = 6,
  REDUCTION_OR = 7,
  REDUCTION_XOR = 8,
};

/* A kind of asynchronous work. */
enum {
  PENDING_COPY = 0,
  PENDING_STORE = 1,
  PENDING_PRODUCT = 2,
  PENDING_LOAD = 3,
  PENDING_TENSOR = 4,
  PENDING_SEND = 5,
  /* The kinds below this number are committed, and waited for, in groups. */
  PENDING_GROUPS = 3,
};

/* The shape of a `tcgen05.ld` or a `tcgen05.st`. */
enum {
  SHAPE_32X32B = 0,
  SHAPE_16X64B = 1,
  SHAPE_16X128B = 2,
  SHAPE_16X256B = 3,
  SHAPE_16X32BX2 = 4,
};

/* The `.kind` of a `tcgen05.mma`. */
enum {
  KIND_F16 = 0,
  KIND_TF32 = 1,
  KIND_F8F6F4 = 2,
  KIND_I8 = 3,
  KIND_F4 = 4,
};

/* An operation that the runtime computes with directed rounding. */
enum {
  ROUNDED_ADD = 0,
  ROUNDED_MUL = 1,
  ROUNDED_FMA = 2,
  ROUNDED_DIV = 3,
  ROUNDED_SQRT = 4,
};

/* A rounding mode. */
enum {
  DIRECTION_RZ = 0,
  DIRECTION_RM = 1,
  DIRECTION_RP = 2,
  DIRECTION_RN = 3,
};

/* The taints of the elements that one access loads or stores. */
typedef struct Taints {
  /* For each element and lane, one bit for each uninitialised byte. */
  uint8_t bytes[8][32];
  /* For each element, the lanes whose tainted bytes are computed, and not a plain copy. */
  uint32_t computed[8];
} Taints;

/* The memory through which generated code and the runtime pass vectors. */
typedef struct Scratch {
  /* `data` holds element 0 of every lane, then element 1 of every lane, and so on. */
  _Alignas(64) uint8_t data[1024];
  uint64_t addresses[32];
  union {
    /* The registers of an instruction that has many. */
    uint32_t words[136][32];
    /* The operands of an instruction that each thread issues by itself. */
    uint64_t operands[68][32];
  };
  /* The transpose of `data`: each lane's elements lie side by side, as they do in memory. */
  uint8_t rows[1024];
  Taints taints;
} Scratch;

/* The special registers that a block's threads share. */
typedef struct Specials {
  uint32_t ctaid[3];
  uint32_t nctaid[3];
  uint32_t ntid[3];
  uint32_t cluster_nctaid[3];
  uint32_t envreg[3];
  uint32_t smid;
  uint32_t nsmid;
  uint32_t nwarpid;
  uint32_t is_explicit_cluster;
  uint32_t dynamic_smem_size;
  uint32_t total_smem_size;
  uint64_t gridid;
} Specials;

/* The region that one instruction last accessed. The warp's whole span lies within the region if
   the span starts at one of the `choices` addresses from `first` on. */
typedef struct KnownRange {
  uint64_t first;
  uint64_t choices;
  uint64_t start;
  uint64_t size;
} KnownRange;

/* The state of one warp, which every generated function takes as its first argument. */
typedef struct Warp {
  Scratch *scratch;
  char *shared;
  char *local;
  const void *parameters;
  const uint64_t *variables;
  KnownRange *known;
  uint8_t *covered;
  const Specials *specials;
  /* The %tid.x of the warp's first thread. Its y and z follow, each MAX_THREADS further on. */
  const uint32_t *tid;
  /* Loops subtract their instructions from `fuel`, and call kg_refuel when it is below zero. */
  int64_t fuel;
  /* The lanes of the running split. */
  uint32_t mine;
  /* The lanes that have not exited. */
  uint32_t alive;
  uint32_t shared_size;
  uint32_t index;
  /* The base of the block's shared memory addresses, which encodes its rank in the cluster. */
  uint32_t rank_offset;
  /* The remaining fields are private to the runtime. */
  struct Worker *worker;
  struct Block *block;
  /* The split that ran last, in the ring of the warp's splits. NULL unless the warp is under
     way. */
  struct WarpSplit *turn;
  /* The sanitizer's state of the warp, of its block, and of its worker's instructions. */
  struct WarpState *sanitizer;
  struct BlockState *block_sanitizer;
  struct SiteCache *site_caches;
} Warp;

/* A parameter that an address may be derived from. Each bit of `ways` is one derivation of the
   address in which this parameter could be the pointer. A list of Roots ends with an entry whose
   offset is -1 and whose `ways` has all derivations. */
typedef struct Root {
  int32_t offset;
  uint32_t ways;
} Root;

/* One instruction's access to memory. With `offsets`, a lane's address is lane 0's plus `scale`
   times the lane's offset, and the warp spans `span` bytes, starting `low` past lane 0's address.
   Without `offsets`, the addresses are in the scratch memory. */
typedef struct Access {
  const int32_t *offsets;
  int64_t scale;
  int64_t low;
  int64_t span;
  uint32_t number;
  uint32_t slot;
  uint8_t space;
  /* The bytes that one lane accesses. */
  uint8_t size;
  /* With `wrapping`, the offsets are added to a 32-bit number. */
  uint8_t wrapping;
  /* Whether all lanes are aligned if one is. */
  bool regular;
  /* Whether each lane's bytes follow those of the lane before. */
  bool contiguous;
  /* The remaining fields are the sanitizer's. */
  bool is_sanitized;
  bool is_asynchronous;
  /* Whether the stored value is a sum across the warp. Lanes that store such a sum to one address
     count as agreeing, although they may have rounded differently. */
  bool is_warps_sum;
  uint8_t strength;
  uint8_t count;
  /* The bit that stands for this load. */
  uint8_t origin;
  /* For a store, the bits of the loads that its value may come from. */
  uint64_t sources;
  /* The parameters that the address may be derived from, or NULL if it may come from anywhere. */
  const Root *roots;
  /* The extent of the shared variables that the address is derived from. */
  uint32_t shared_start;
  uint32_t shared_end;
  /* The masks of the lowest lane, and of the highest lane, that accesses each distinct address. */
  uint32_t first_lanes;
  uint32_t last_lanes;
  /* For a store, the barriers and warp collectives that only some paths to the store pass, and that
     can never follow it. The list holds instruction numbers, and ends with -1. */
  const int32_t *beyond;
} Access;

/* An `mma.sync` or a `wgmma`. */
typedef struct Product {
  /* The number of 16 by 8 tiles in the accumulator. */
  uint32_t tiles;
  /* The number of A's registers for each 8 rows, which is zero if A is in shared memory. */
  uint32_t registers;
  uint32_t a_format;
  uint32_t b_format;
  uint32_t saturates;
  uint32_t negates;
  uint32_t transposes_a;
  uint32_t transposes_b;
  /* The number of scale factors in each row. */
  uint32_t blocks;
  /* Whether the scale factors are ue8m0 and not ue4m3. */
  uint32_t scales_are_powers;
  /* Whether a product of single bits takes their `xor` and not their `and`. */
  uint32_t counts_differences;
  /* For a sparse product: which threads of each four give the metadata, and whether each chunk's
     two places must be in order. */
  uint32_t selector;
  uint32_t is_ordered;
} Product;

/* The properties of a `tcgen05.mma` that are not in its descriptor. */
typedef struct TensorProduct {
  uint32_t kind;
  uint32_t is_paired;
  uint32_t has_left_in_tensor_memory;
  uint32_t blocks;
  /* How many times the accumulator is halved before the product is added. */
  uint32_t halvings;
  uint32_t is_sparse;
} TensorProduct;

/* A bulk copy. A TMA tensor copy has a `rank`. Any other has a `type` if it reduces. */
typedef struct Bulk {
  uint32_t rank;
  uint32_t stores;
  uint32_t is_within_shared;
  uint32_t reduction;
  uint32_t type;
  uint32_t multicasts;
  uint32_t is_paired;
  uint32_t picks_rows;
} Bulk;

/* The generated definitions end here. */
