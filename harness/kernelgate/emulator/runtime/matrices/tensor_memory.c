/* SM100's tensor memory. An address has a lane in its upper half, and a column in its lower. */
#include <stdlib.h>
#include <string.h>

#include "asynchrony.h"
#include "observer.h"
#include "tensor_memory.h"
#include "tiles.h"

enum { BYTES = TENSOR_LANES * TENSOR_COLUMNS * sizeof(uint32_t) };

/* Returns a mask with a bit for each unit of 32 columns that the range of columns overlaps. */
static uint32_t units_of(uint32_t first, uint32_t count) {
  return (2u << (first + count - 1) / TENSOR_UNIT) - (1u << first / TENSOR_UNIT);
}

void check_columns(const Issuer *by, const Block *block, uint32_t first, uint32_t count) {
  if (first + count <= TENSOR_COLUMNS && !(units_of(first, count) & ~block->tensor_units)) return;
  FAIL(by, EXIT_ILLEGAL_ADDRESS,
       "reaches columns %u to %u of tensor memory, which are not all allocated", first,
       first + count - 1);
}

EXPORTED void kg_tensor_allocate(Warp *warp, uint32_t mask, uint32_t number) {
  const Issuer *by = &(Issuer){warp, __builtin_ctz(mask), number};
  if (!speaks_for_warp(warp, mask)) return;
  Block *block = warp->block;
  uint32_t count = operand(by, 1), first = 0;
  if (count < TENSOR_UNIT || count > TENSOR_COLUMNS || count & (count - 1))
    FAIL(by, EXIT_TRAP,
         "allocates %u columns of tensor memory, and may ask for 32, 64, 128, 256 or 512", count);
  while (first < TENSOR_COLUMNS && units_of(first, count) & block->tensor_units) first += count;
  if (first == TENSOR_COLUMNS)
    FAIL(by, EXIT_HANG, "waits for %u columns of tensor memory, which its own block holds", count);
  if (!block->tensor_memory) block->tensor_memory = aligned_alloc(64, BYTES);
  if (!block->tensor_memory) give_up(warp, EXIT_NO_MEMORY);
  block->tensor_units |= units_of(first, count);
  block->allocator = warp->index * WARP + by->lane;
  block->allocated_at = number;
  Place place = place_of(by, operand(by, 0), sizeof first, sizeof first);
  memcpy(memory_at(place), &first, sizeof first);
  if (is_sanitized(warp)) on_shared_result(place, sizeof first);
}

EXPORTED void kg_tensor_free(Warp *warp, uint32_t mask, uint32_t number) {
  const Issuer *by = &(Issuer){warp, __builtin_ctz(mask), number};
  if (!speaks_for_warp(warp, mask)) return;
  uint32_t first = operand(by, 0) & 0xFFFF, count = (uint32_t)(operand(by, 1) - 1) % 0x10000 + 1;
  check_columns(by, warp->block, first, count);
  warp->block->tensor_units &= ~units_of(first, count);
}

/* Finds the lane and column of a thread's register `at`, relative to the instruction's address. */
INLINE void locate(uint32_t shape, uint32_t thread, uint32_t at, uint32_t *lane, uint32_t *column) {
  switch (shape) {
    case SHAPE_32X32B:
      *lane = thread;
      *column = at;
      return;
    case SHAPE_16X64B:
      *lane = thread / 4 + thread % 2 * 8;
      *column = thread / 2 % 2 + 2 * at;
      return;
    case SHAPE_16X128B:
      *lane = thread / 4 + at % 2 * 8;
      *column = thread % 4 + at / 2 * 4;
      return;
    case SHAPE_16X256B:
      *lane = thread / 4 + at / 2 % 2 * 8;
      *column = thread % 4 * 2 + at % 2 + at / 4 * 8;
      return;
  }
  *lane = thread % 16;
  *column = at;
}

/* Returns a lane of the warp's own quarter of tensor memory, whichever quarter the address
   names. */
INLINE uint32_t lane_at(const Warp *warp, uint32_t address, uint32_t offset) {
  return warp->index % 4 * WARP + ((address >> 16) + offset) % WARP;
}

/* Runs `tcgen05.ld` or `tcgen05.st`. With `packs`, a register holds two columns' low halves. */
EXPORTED void kg_tensor_move(Warp *warp, uint32_t mask, uint32_t number, uint32_t address,
                             uint32_t shape, uint32_t count, uint32_t second_half, uint32_t packs,
                             uint32_t stores) {
  const Issuer *by = &(Issuer){warp, __builtin_ctz(mask), number};
  uint32_t first = address & 0xFFFF, lane, column;
  locate(shape, WARP - 1, count - 1, &lane, &column);
  uint32_t width = (column + 1) << packs;
  check_columns(by, warp->block, first, width + second_half);
  if (!stores && is_sanitized(warp)) {
    for (uint32_t half = 0; half < 2; half++) {
      uint32_t offset = shape == SHAPE_32X32B ? 16 * half : 0;
      on_tensor_memory_read(by, lane_at(warp, address, offset), first + half * second_half, width);
    }
  }
  for (uint32_t at = 0; at < count; at++) {
    EACH_LANE(thread, mask) {
      locate(shape, thread, at, &lane, &column);
      lane = lane_at(warp, address, lane);
      column = first + (column << packs) + thread / 16 * second_half;
      uint32_t *own = &warp->scratch->words[at][thread];
      uint32_t *cell = tensor_cell(warp->block, lane, column);
      uint32_t *next = tensor_cell(warp->block, lane, column + packs);
      if (!stores) {
        *own = packs ? (*cell & 0xFFFF) | *next << 16 : *cell;
      } else if (packs) {
        *cell = *own & 0xFFFF;
        *next = *own >> 16;
      } else {
        *cell = *own;
      }
    }
  }
}

/* Runs `tcgen05.cp`. Lanes whose numbers differ only in the bits of `repeats` get the same row. */
EXPORTED void kg_tensor_fill(Warp *warp, uint32_t mask, uint32_t number, uint32_t bytes,
                             uint32_t repeats, uint32_t is_paired) {
  EACH_ISSUER(by) {
    uint32_t first = operand(by, 0) & 0xFFFF;
    for (uint32_t peer = 0; peer <= is_paired; peer++) {
      Block *block = block_of_rank(by, warp->block->rank ^ peer);
      Operand from = operand_of(block, operand(by, 1), true);
      from.number = number;
      if (!peer && is_sanitized(warp))
        from.reader = on_matrix_start(warp, 1u << by->lane, number, PENDING_TENSOR);
      check_columns(by, block, first, bytes / 4);
      for (uint32_t lane = 0; lane < TENSOR_LANES; lane++) {
        uint32_t row = repeats == 32 ? lane % 32 + lane / 64 * 32 : lane & ~repeats, words[4];
        for (uint32_t byte = 0; byte < bytes; byte += sizeof words) {
          memcpy(words, piece_of_row(warp, &from, row, byte), sizeof words);
          for (uint32_t at = 0; at < 4; at++)
            *tensor_cell(block, lane, first + byte / 4 + at) = words[at];
        }
      }
    }
  }
}

/* Runs `tcgen05.commit`. Operand 0 is the mbarrier. Operand 1 is the mask of the blocks to signal,
   or zero for the mbarrier's own block. */
EXPORTED void kg_tensor_commit(Warp *warp, uint32_t mask, uint32_t number) {
  EACH_ISSUER(by) {
    Place barrier = place_of(by, operand(by, 0), 8, 8);
    uint32_t ranks = operand(by, 1) ? operand(by, 1) & 0xFFFF : 1u << barrier.block->rank;
    bool signals_own_block = ranks >> warp->block->rank & 1;
    if (!signals_own_block && is_sanitized(warp)) on_group_wait(warp, PENDING_TENSOR, 0, true);
    EACH_LANE(rank, ranks) {
      barrier.block = block_of_rank(by, rank);
      if (barrier.block == warp->block && is_sanitized(warp))
        on_commit_to_mbarrier(by, barrier, PENDING_TENSOR);
      arrive(by, barrier, 1);
    }
  }
}
