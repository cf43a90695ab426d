/* `mma.sync` and `wgmma` of single bits, which count the ones in an `and` or an `xor` of a row and
   a column. Their registers lie as those of other dense products do. */
#include <string.h>

#include "products.h"

static void rows_from_registers(const Product *how, const Words *registers, uint32_t (*rows)[8]) {
  for (uint32_t row = 0; row < TILE_ROWS; row++) {
    for (uint32_t word = 0; word < 4 * how->registers; word++)
      rows[row][word] = registers[row / 8 * how->registers + word / 4][row % 8 * 4 + word % 4];
  }
}

static void add_counts(const Product *how, Words *d, uint32_t (*rows)[8], uint32_t (*columns)[8],
                       uint32_t words) {
  for (uint32_t column = 0; column < how->tiles * TILE_COLUMNS; column++) {
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
      uint32_t *sum = &d[column / 8 * 4 + row / 8 * 2 + column % 2][row % 8 * 4 + column % 8 / 2];
      for (uint32_t word = 0; word < words; word++) {
        uint32_t a = rows[row][word], b = columns[column][word];
        *sum += __builtin_popcount(how->counts_differences ? a ^ b : a & b);
      }
    }
  }
}

EXPORTED void kg_bit_mma(Warp *warp, uint32_t mask, uint32_t number, const Product *how) {
  Words *d = warp->scratch->words, *a = d + 4, *b = a + 2 * how->registers;
  if (!converge(warp, mask, b + how->registers - d, number)) return;
  uint32_t rows[TILE_ROWS][8], columns[TILE_COLUMNS][8];
  rows_from_registers(how, a, rows);
  for (uint32_t column = 0; column < TILE_COLUMNS; column++) {
    for (uint32_t word = 0; word < 4 * how->registers; word++)
      columns[column][word] = b[word / 4][B_ORDER(column, word % 4)];
  }
  add_counts(how, d, rows, columns, 4 * how->registers);
}

EXPORTED void kg_bit_wgmma(Warp *warp, uint32_t mask, uint32_t number, const Product *how,
                           uint64_t a_descriptor, uint64_t b_descriptor, uint32_t adds) {
  Words *d = warp->scratch->words;
  if (!converge(warp, mask, 4 * how->tiles + 2 * how->registers, number)) return;
  GroupProduct product = begin_group_product(warp, mask, number, how);
  uint32_t rows[TILE_ROWS][8], columns[MAX_COLUMNS][8];
  if (how->registers) {
    rows_from_registers(how, d + 4 * how->tiles, rows);
  } else {
    read_own_rows(&product, a_descriptor, rows);
  }
  read_columns(&product, b_descriptor, 0, columns);
  if (!adds) memset(d, 0, 4 * how->tiles * sizeof *d);
  add_counts(how, d, rows, columns, ROW_BYTES / 4);
}
