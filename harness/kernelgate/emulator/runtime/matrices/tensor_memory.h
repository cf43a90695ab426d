/* The layout of SM100's tensor memory. */
#pragma once

#include "addresses.h"

enum { TENSOR_LANES = 128, TENSOR_COLUMNS = 512 };

/* Returns one word of tensor memory, which is laid out as accumulator tiles are, so that a product
   can be added in place. */
INLINE uint32_t *tensor_cell(const Block *block, uint32_t lane, uint32_t column) {
  uint32_t tile = lane / 16 * (TENSOR_COLUMNS / 8) + column / 8;
  return block->tensor_memory + tile * 128 + (lane / 8 % 2 * 2 + column % 2) * WARP + lane % 8 * 4 +
         column % 8 / 2;
}

/* Ends the launch unless the block has allocated all these columns. */
void check_columns(const Issuer *by, const Block *block, uint32_t first, uint32_t count);
