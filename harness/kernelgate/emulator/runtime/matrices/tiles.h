/* The arithmetic of every matrix instruction, in the layout that `mma.sync` gives a warp.

   Lane 4g + t of a register of A has word t of row g, or of row g + 8. A register of B has word t
   of column g, and here its lanes are in B_ORDER. Register 2h + e of a 16 by 8 tile of the result
   has row g + 8h of column 2t + e. */
#pragma once

#include "workers.h"

typedef uint32_t Words[WARP];
typedef float Floats[WARP];

/* A word holds at most eight numbers, and an instruction takes two registers' worth of each row. */
enum { MAX_DEPTH = 16, TILE_ROWS = 16, TILE_COLUMNS = 8, MAX_COLUMNS = 256, ROW_BYTES = 32 };

#define B_ORDER(column, word) ((word) * 8 + (column) % 2 * 4 + (column) / 2)

/* Each word becomes as many as it holds numbers, and that count is returned. */
uint32_t decode(Floats *out, const Words *registers, uint32_t count, uint32_t format);
uint32_t bits_in(uint32_t format);
float scale_of(uint8_t bits, bool is_a_power);

/* `a` has `depth` of the upper rows, and then as many of the lower. `b` has `depth` for each tile.
 */
void multiply(Floats *d, const Floats *a, const Floats *b, uint32_t depth, uint32_t tiles);
/* The same, where `d` holds integers. */
void multiply_integers(Words *d, const Floats *a, const Floats *b, uint32_t depth, uint32_t tiles,
                       bool saturates);

/* Each multiplies 8 rows or columns, `depth` deep, by their scales: `blocks` along each. */
void scale_rows(Floats *a, uint32_t depth, float scales[8][4], uint32_t blocks);
void scale_columns(Floats *b, uint32_t depth, float scales[8][4], uint32_t blocks);

/* operands.c */

/* A matrix in shared memory, as its descriptor has it. */
typedef struct {
  Block *block;
  uint32_t start, leading, stride, phase;
  /* The bytes of a swizzled row, or zero, and the size of the pieces that change places. */
  uint32_t swizzle, atom;
  uint32_t format;
  /* Its rows of A, or columns of B, run along memory. And 16 numbers of under 8 bits fill 16 bytes.
   */
  bool is_transposed, is_padded;
  /* If it is watched, the event that reads it. */
  uint32_t reader, number;
} Operand;

Operand operand_of(Block *block, uint64_t descriptor, bool is_fifth_generation);
/* The 32 bytes along the sum, of each of these rows or columns. */
void read_operand(Warp *warp, const Operand *operand, uint32_t first, uint32_t count,
                  uint32_t (*out)[8]);
/* The 16 bytes at this place of a row. */
const char *piece_of_row(Warp *warp, const Operand *operand, uint32_t row, uint32_t byte);
/* From 16 such rows, or from columns in eights. Each returns the depth. */
uint32_t decode_rows(Floats *a, uint32_t (*rows)[8], uint32_t format);
uint32_t decode_columns(Floats *b, uint32_t (*columns)[8], uint32_t count, uint32_t format);
