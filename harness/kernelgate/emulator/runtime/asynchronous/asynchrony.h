/* Clusters, mbarriers, bulk copies and tensor memory.

   An asynchronous instruction does its work at once. Only the sanitizer keeps track of when a GPU
   could still be at it. Their operands are in the scratch memory, with generic addresses. */
#pragma once

#include "addresses.h"

/* The bytes that copies and matrix descriptors move as one. */
enum { PIECE = 16 };

/* Some bytes of the shared memory of a block of the cluster. */
typedef struct {
  Block *block;
  uint32_t offset;
} Place;

/* One thread, at one instruction. */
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
/* The block whose shared memory holds this address, or NULL. */
Block *block_holding(const Warp *warp, uint64_t address);
/* The block within whose 16 MiB the address lies, or NULL. Fails if the cluster lacks that one. */
Block *check_rank(const Issuer *by, uint64_t address);
Place place_of(const Issuer *by, uint64_t address, uint64_t size, uint32_t alignment);
Block *block_of_rank(const Issuer *by, uint32_t rank);
bool cluster_has_arrived(const WarpSplit *waiter);

/* mbarriers.c */
void complete_bytes(const Issuer *by, Place barrier, int32_t bytes);
void arrive(const Issuer *by, Place barrier, uint32_t count);
bool awaits_only_bytes(const char *memory);
/* What the mbarrier lacks, to complete a phase. */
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
  /* Whether it has read any byte that nothing has written. */
  bool has_unwritten;
} Stretch;

/* The bytes that a copy spans in shared memory, and those that its mbarrier counts. With a swizzle,
   `width` of each row's bytes are used. */
typedef struct {
  uint32_t size, counted, swizzle, atom, width;
  /* The sanitizer's mark for each byte, before the swizzle. NULL if all are written. */
  const uint8_t *marks;
} Cargo;

INLINE uint32_t swizzled(uint32_t address, uint32_t swizzle, uint32_t atom) {
  return swizzle ? address ^ (address / 128 * atom & (swizzle - 1)) : address;
}

char *reach(Stretch *stretch, uint64_t address, uint64_t size);
/* `how` is a REDUCTION, and `type` an element type of a TensorMap. */
void reduce_into(const Issuer *by, char *to, const char *from, size_t size, uint32_t how,
                 uint32_t type);
/* Gives these bytes to each block that the copy goes to, and signals its mbarrier. */
void deliver(const Issuer *by, const Bulk *how, const char *bytes, Cargo cargo);
/* `kind` is a PENDING. Returns the event of the read, or zero if it is not watched. */
uint32_t watch_source(const Issuer *by, Place from, uint32_t size, uint32_t kind);

/* The operands of a bulk copy. A tensor's coordinates follow. */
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

/* It is laid out as tiles of sums are, so that a product is added in place. */
INLINE uint32_t *tensor_cell(const Block *block, uint32_t lane, uint32_t column) {
  uint32_t tile = lane / 16 * (TENSOR_COLUMNS / 8) + column / 8;
  return block->tensor_memory + tile * 128 + (lane / 8 % 2 * 2 + column % 2) * WARP + lane % 8 * 4 +
         column % 8 / 2;
}
void check_columns(const Issuer *by, const Block *block, uint32_t first, uint32_t count);
void check_tensor_memory_is_free(Warp *warp);
