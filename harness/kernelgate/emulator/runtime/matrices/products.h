/* The steps that dense, sparse and single-bit products of `mma.sync` and `wgmma` share. */
#pragma once

#include "tiles.h"

/* The three groups of eight rows or columns that have scale factors. */
enum { UPPER_ROWS, LOWER_ROWS, COLUMNS };

/* Decodes one group's scale factors. In `given`, each operand's register of factors is followed by
   a word that selects the byte and the thread to take them from. */
void decode_scales(const Product *how, const Words *given, uint32_t group, float scales[8][4]);

/* One warp's part in a `wgmma`. `reader` and `number` are as in an Operand. */
typedef struct {
  Warp *warp;
  const Product *how;
  uint32_t reader, number;
} GroupProduct;

GroupProduct begin_group_product(Warp *warp, uint32_t mask, uint32_t number, const Product *how);
/* Reads the warp's 16 rows of A from shared memory. */
void read_own_rows(const GroupProduct *product, uint64_t descriptor, uint32_t (*rows)[8]);
/* Decodes the warp's 16 rows of A, from `registers` or from shared memory, with their sign. Returns
   the depth. */
uint32_t decode_own_rows(const GroupProduct *product, const Words *registers, uint64_t descriptor,
                         Floats *a);
/* Reads 32 bytes of each column of B. A sparse product's B has a second `half`. */
void read_columns(const GroupProduct *product, uint64_t descriptor, uint32_t half,
                  uint32_t (*columns)[8]);
