/* `mma.sync` and `wgmma`. Their registers are in the scratch memory, with the accumulator first. */
#include "products.h"

#include <string.h>

#include "observer.h"

static void add_product(const Product *how, Words *d, const Floats *a, const Floats *b,
                        uint32_t depth) {
  if (how->a_format >= FORMAT_S8)
    return multiply_integers(d, a, b, depth, how->tiles, how->saturates);
  multiply((Floats *)d, a, b, depth, how->tiles);
}

void decode_scales(const Product *how, const Words *given, uint32_t group, float scales[8][4]) {
  const uint32_t *words = given[group / 2 * 2], choice = given[group / 2 * 2 + 1][0];
  uint32_t thread = (group < COLUMNS ? 2 * (choice >> 16) + group : choice >> 16) % 4;
  for (uint32_t row = 0; row < 8; row++) {
    for (uint32_t block = 0; block < how->blocks; block++) {
      uint8_t bits = words[4 * row + thread] >> (choice + block) % 4 * 8;
      scales[row][block] = scale_of(bits, how->scales_are_powers);
    }
  }
}

static void apply_scales(const Product *how, const Words *given, Floats *a, Floats *b,
                         uint32_t depth) {
  float scales[8][4];
  for (uint32_t group = UPPER_ROWS; group <= COLUMNS; group++) {
    decode_scales(how, given, group, scales);
    if (group < COLUMNS) {
      scale_rows(a + group * depth, depth, scales, how->blocks);
    } else {
      scale_columns(b, depth, scales, how->blocks);
    }
  }
}

/* Runs `mma.sync`. The accumulator is followed by A's upper rows, A's lower rows, each tile of B,
   and any scale factors. */
EXPORTED void kg_mma(Warp *warp, uint32_t mask, uint32_t number, const Product *how) {
  Words *d = warp->scratch->words, *rows = d + 4 * how->tiles, *columns = rows + 2 * how->registers;
  Words *scales = columns + how->tiles * how->registers;
  if (!converge(warp, mask, scales - d + (how->blocks ? 4 : 0), number)) return;
  _Alignas(64) Floats a[2 * MAX_DEPTH], b[4 * MAX_DEPTH];
  uint32_t depth = decode(a, rows, 2 * how->registers, how->a_format) / 2;
  decode(b, columns, how->tiles * how->registers, how->b_format);
  if (how->blocks) apply_scales(how, scales, a, b, depth);
  add_product(how, d, a, b, depth);
}

GroupProduct begin_group_product(Warp *warp, uint32_t mask, uint32_t number, const Product *how) {
  uint32_t reader = is_sanitized(warp) ? on_matrix_start(warp, mask, number, PENDING_PRODUCT) : 0;
  return (GroupProduct){warp, how, reader, number};
}

static Operand described(const GroupProduct *product, uint64_t descriptor, uint32_t format,
                         bool is_transposed) {
  Operand operand = operand_of(product->warp->block, descriptor, false);
  operand.format = format;
  operand.is_transposed = is_transposed;
  operand.reader = product->reader;
  operand.number = product->number;
  return operand;
}

void read_own_rows(const GroupProduct *product, uint64_t descriptor, uint32_t (*rows)[8]) {
  Operand left = described(product, descriptor, product->how->a_format, product->how->transposes_a);
  read_operand(product->warp, &left, product->warp->index % 4 * TILE_ROWS, TILE_ROWS, rows);
}

uint32_t decode_own_rows(const GroupProduct *product, const Words *registers, uint64_t descriptor,
                         Floats *a) {
  const Product *how = product->how;
  uint32_t depth;
  if (how->registers) {
    depth = decode(a, registers, 2 * how->registers, how->a_format) / 2;
  } else {
    _Alignas(64) uint32_t rows[TILE_ROWS][8];
    read_own_rows(product, descriptor, rows);
    depth = decode_rows(a, rows, how->a_format);
  }
  for (uint32_t at = 0; how->negates && at < 2 * depth * WARP; at++) ((float *)a)[at] *= -1;
  return depth;
}

void read_columns(const GroupProduct *product, uint64_t descriptor, uint32_t half,
                  uint32_t (*columns)[8]) {
  Warp *warp = product->warp;
  const Product *how = product->how;
  Operand right = described(product, descriptor, how->b_format, how->transposes_b);
  if (half) right = second_half_of(right);
  /* All four warps read all of B, so each warp sanitizes only a quarter of its reads. */
  for (uint32_t tile = 0; tile < how->tiles; tile++) {
    right.reader = tile % 4 == warp->index % 4 ? product->reader : 0;
    read_operand(warp, &right, tile * TILE_COLUMNS, TILE_COLUMNS, columns + tile * TILE_COLUMNS);
  }
}

/* Runs `wgmma`. Each of the four warps computes its own 16 rows at once, and waits for no other. */
EXPORTED void kg_wgmma(Warp *warp, uint32_t mask, uint32_t number, const Product *how,
                       uint64_t a_descriptor, uint64_t b_descriptor, uint32_t adds) {
  Words *d = warp->scratch->words;
  if (!converge(warp, mask, 4 * how->tiles + 2 * how->registers, number)) return;
  GroupProduct product = begin_group_product(warp, mask, number, how);
  _Alignas(64) uint32_t columns[MAX_COLUMNS][8];
  _Alignas(64) Floats a[MAX_DEPTH], b[MAX_COLUMNS / TILE_COLUMNS * MAX_DEPTH / 2];
  uint32_t depth = decode_own_rows(&product, d + 4 * how->tiles, a_descriptor, a);
  read_columns(&product, b_descriptor, 0, columns);
  decode_columns(b, columns, how->tiles * TILE_COLUMNS, how->b_format);
  if (!adds) memset(d, 0, 4 * how->tiles * sizeof *d);
  add_product(how, d, a, b, depth);
}
