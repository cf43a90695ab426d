/* Clusters, mbarriers, bulk copies and tensor memory.

   An asynchronous instruction does its work at once. Only the sanitizer tracks how long the work
   could still be under way on a GPU. The operands of these instructions are in the scratch memory,
   and their addresses are generic. */
#pragma once

#include "addresses.h"

/* The size in bytes of the unit that bulk copies and matrix descriptors move. */
enum { PIECE = 16 };

/* A location in the shared memory of one block of the cluster. */
typedef struct {
  Block *block;
  uint32_t offset;
} Place;

/* The thread that issues an instruction, and the instruction's number. */
typedef struct {
  Warp *warp;
  uint32_t lane, number;
} Issuer;

#define EACH_ISSUER(by)  \
  EACH_LANE(lane_, mask) \
  for (const Issuer issuer_ = {warp, lane_, number}, *by = &issuer_; by; by = NULL)
#define FAIL(by, ...) fail((by)->warp, 1u << (by)->lane, (by)->number, __VA_ARGS__)

INLINE uint64_t operand(const Issuer *by, int at) {
  return by->warp->scratch->operands[at][by->lane];
}
INLINE char *memory_at(Place place) { return place.block->memory + place.offset; }

/* clusters.c */
/* Returns the block whose shared memory holds the address, or NULL. */
Block *block_holding(const Warp *warp, uint64_t address);
/* Returns the block in whose 16 MiB the address lies, or NULL if it is not in distributed shared
   memory. Ends the launch if the cluster has no block of that rank. */
Block *check_rank(const Issuer *by, uint64_t address);
Place place_of(const Issuer *by, uint64_t address, uint64_t size, uint32_t alignment);
Block *block_of_rank(const Issuer *by, uint32_t rank);
bool cluster_has_arrived(const WarpSplit *waiter);

/* mbarriers.c */
void complete_bytes(const Issuer *by, Place barrier, int32_t bytes);
void arrive(const Issuer *by, Place barrier, uint32_t count);
bool awaits_only_bytes(const char *memory);
/* Describes in `out` what the mbarrier still lacks to complete its phase. */
void describe_mbarrier(const char *memory, char *out, size_t room);

/* bulk.c */

/* The global memory of one bulk copy. */
typedef struct {
  const Issuer *by;
  /* The address that the others are derived from. */
  uint64_t base;
  bool writes;
  Region known;
  Storage storage;
  uint8_t *footprint;
  /* Whether the copy has read any uninitialised byte. */
  bool has_uninitialised;
} BulkGlobal;

/* The layout of a bulk copy in shared memory. The copy spans `size` bytes, and its mbarrier counts
   `counted` bytes. With a swizzle, only `width` bytes of each row are used. */
typedef struct {
  uint32_t size, counted, swizzle, atom, width;
  /* The sanitizer's taint mark for each byte, before the swizzle. NULL if all are initialised. */
  const uint8_t *marks;
} BulkLayout;

INLINE uint32_t swizzled(uint32_t address, uint32_t swizzle, uint32_t atom) {
  return swizzle ? address ^ (address / 128 * atom & (swizzle - 1)) : address;
}

char *resolve_range(BulkGlobal *global, uint64_t address, uint64_t size);
/* Copies or reduces `from` into `to`. `how` is a REDUCTION_*, and `type` a TensorMap's type. */
void reduce_into(const Issuer *by, char *to, const char *from, size_t size, uint32_t how,
                 uint32_t type);
/* Writes the bytes to each destination block of the copy, and signals the block's mbarrier. */
void deliver(const Issuer *by, const Bulk *how, const char *bytes, BulkLayout layout);
/* Records an asynchronous read of a copy's source in shared memory. `kind` is a PENDING_*. Returns
   the read's event, or zero if the read is not sanitized. */
uint32_t sanitize_source(const Issuer *by, Place from, uint32_t size, uint32_t kind);

/* The indices of a bulk copy's operands. A TMA tensor copy's coordinates come last. */
enum {
  BULK_SHARED,
  BULK_OTHER,
  BULK_BARRIER,
  BULK_BLOCKS,
  BULK_SIZE,
  BULK_COORDINATES = BULK_SIZE
};
enum {
  TYPE_U8,
  TYPE_U16,
  TYPE_U32,
  TYPE_S32,
  TYPE_U64,
  TYPE_S64,
  TYPE_F16,
  TYPE_F32,
  TYPE_F64,
  TYPE_BF16,
  TYPE_F32_FTZ,
  TYPE_TF32,
  TYPE_TF32_FTZ,
  TYPE_4_BITS,
  TYPE_4_BITS_PADDED,
  TYPE_6_BITS_PADDED
};

/* tensor_memory.c */
enum { TENSOR_LANES = 128, TENSOR_COLUMNS = 512 };

/* Returns one word of tensor memory, which is laid out as accumulator tiles are, so that a product
   can be added in place. */
INLINE uint32_t *tensor_cell(const Block *block, uint32_t lane, uint32_t column) {
  uint32_t tile = lane / 16 * (TENSOR_COLUMNS / 8) + column / 8;
  return block->tensor_memory + tile * 128 + (lane / 8 % 2 * 2 + column % 2) * WARP + lane % 8 * 4 +
         column % 8 / 2;
}
void check_columns(const Issuer *by, const Block *block, uint32_t first, uint32_t count);
void check_tensor_memory_is_free(Warp *warp);
