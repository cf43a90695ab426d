/* `mma.sync` and `wgmma`. Their registers are in the scratch memory, with the accumulator first. */
#include <string.h>

#include "observer.h"
#include "tiles.h"

static void add_product(const Product *how, Words *d, const Floats *a, const Floats *b,
                        uint32_t depth) {
  if (how->a_format >= FORMAT_S8)
    return multiply_integers(d, a, b, depth, how->tiles, how->saturates);
  multiply((Floats *)d, a, b, depth, how->tiles);
}

/* Applies the scale factors of A and B. In `given`, each operand's register of factors is followed
   by a word that selects the byte and the thread to take them from. */
static void apply_scales(const Product *how, const Words *given, Floats *a, Floats *b,
                         uint32_t depth) {
  float scales[8][4];
  for (uint32_t part = 0; part < 3; part++) {
    const uint32_t *words = given[part / 2 * 2], choice = given[part / 2 * 2 + 1][0];
    uint32_t thread = (part < 2 ? 2 * (choice >> 16) + part : choice >> 16) % 4;
    for (uint32_t row = 0; row < 8; row++) {
      for (uint32_t block = 0; block < how->blocks; block++) {
        uint8_t bits = words[4 * row + thread] >> (choice + block) % 4 * 8;
        scales[row][block] = scale_of(bits, how->scales_are_powers);
      }
    }
    if (part < 2) {
      scale_rows(a + part * depth, depth, scales, how->blocks);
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

static Operand described(Warp *warp, uint64_t descriptor, uint32_t format, bool is_transposed,
                         uint32_t reader, uint32_t number) {
  Operand operand = operand_of(warp->block, descriptor, false);
  operand.format = format;
  operand.is_transposed = is_transposed;
  operand.reader = reader;
  operand.number = number;
  return operand;
}

/* Runs `wgmma`. Each of the four warps computes its own 16 rows at once, and waits for no other. */
EXPORTED void kg_wgmma(Warp *warp, uint32_t mask, uint32_t number, const Product *how,
                       uint64_t a_descriptor, uint64_t b_descriptor, uint32_t adds) {
  Words *d = warp->scratch->words;
  if (!converge(warp, mask, 4 * how->tiles + 2 * how->registers, number)) return;
  uint32_t reader = is_sanitized(warp) ? on_matrix_start(warp, mask, number, PENDING_PRODUCT) : 0;
  _Alignas(64) uint32_t rows[MAX_COLUMNS][8];
  _Alignas(64) Floats a[MAX_DEPTH], b[MAX_COLUMNS / TILE_COLUMNS * MAX_DEPTH / 2];
  if (how->registers) {
    decode(a, d + 4 * how->tiles, 2 * how->registers, how->a_format);
  } else {
    Operand left = described(warp, a_descriptor, how->a_format, how->transposes_a, reader, number);
    read_operand(warp, &left, warp->index % 4 * TILE_ROWS, TILE_ROWS, rows);
    decode_rows(a, rows, how->a_format);
  }
  Operand right = described(warp, b_descriptor, how->b_format, how->transposes_b, reader, number);
  /* All four warps read all of B, so each warp sanitizes only a quarter of its reads. */
  for (uint32_t tile = 0; tile < how->tiles; tile++) {
    right.reader = tile % 4 == warp->index % 4 ? reader : 0;
    read_operand(warp, &right, tile * TILE_COLUMNS, TILE_COLUMNS, rows + tile * TILE_COLUMNS);
  }
  uint32_t depth = decode_columns(b, rows, how->tiles * TILE_COLUMNS, how->b_format);
  for (uint32_t at = 0; how->negates && at < 2 * depth * WARP; at++) ((float *)a)[at] *= -1;
  if (!adds) memset(d, 0, 4 * how->tiles * sizeof *d);
  add_product(how, d, a, b, depth);
}
