/* Multiplies sparse rows. As on a GPU, each stored number picks the row of B that it multiplies. */
#include "sparse.h"

#include <string.h>

#include "addresses.h"

/* A row of a tile, with its even columns first, as B_ORDER has them. */
typedef float TileRow __attribute__((vector_size(4 * TILE_COLUMNS)));

enum { MAX_STORED = 4 * MAX_DEPTH };

static uint32_t stored_per_chunk(uint32_t format) {
  uint32_t bits = bits_in(format);
  return bits == 32 ? 1 : bits == 4 ? 4 : 2;
}

uint32_t chunks_of(const SparseRows *a) { return 4 * a->depth / stored_per_chunk(a->format); }

/* Returns the decoded vector that has a row's number `step`, and puts in `word` which of the row's
   four lanes has the number. `packing` is the log2 of the numbers in a word. */
INLINE uint32_t vector_of(uint32_t step, uint32_t packing, uint32_t *word) {
  *word = (step >> packing) % 4;
  return (step >> packing) / 4 << packing | (step & ((1 << packing) - 1));
}

INLINE float stored_number(const SparseRows *a, uint32_t row, uint32_t step, uint32_t packing) {
  uint32_t word, vector = vector_of(step, packing, &word);
  return a->numbers[row / 8 * a->depth + vector][row % 8 * 4 + word];
}

/* Returns where along K the row's stored number `step` belongs. */
INLINE uint32_t dense_step(uint64_t metadata, uint32_t step, uint32_t bits) {
  if (bits == 32) return 2 * step + (metadata >> (4 * step + 1) & 1);
  if (bits == 4) return step / 4 * 8 + (metadata >> step / 2 * 2 & 3) * 2 + step % 2;
  return step / 2 * 4 + (metadata >> 2 * step & 3);
}

/* Adds four sums to a row's even or odd columns. */
INLINE void add_sums(uint32_t *d, const float *sums, bool are_integers, bool saturates) {
  for (int at = 0; at < 4; at++) {
    if (are_integers) {
      d[at] = integer_sum(d[at], sums[at], saturates);
    } else {
      ((float *)d)[at] += sums[at];
    }
  }
}

void multiply_sparse(Words *d, const SparseRows *a, const Floats *b, uint32_t tiles,
                     bool saturates) {
  uint32_t bits = bits_in(a->format), packing = __builtin_ctz(32 / bits), stored = 4 * a->depth;
  for (uint32_t row = 0; row < TILE_ROWS; row++) {
    float factors[MAX_STORED];
    const float *picked[MAX_STORED];
    for (uint32_t step = 0; step < stored; step++) {
      uint32_t dense = dense_step(a->metadata[row], step, bits), half = dense >= stored;
      uint32_t word, vector = vector_of(dense - half * stored, packing, &word);
      factors[step] = stored_number(a, row, step, packing);
      picked[step] = b[half * tiles * a->depth + vector] + B_ORDER(0, word);
    }
    for (uint32_t tile = 0; tile < tiles; tile++) {
      TileRow sums = {0};
      for (uint32_t step = 0; step < stored; step++)
        sums += factors[step] * *(const TileRow *)(picked[step] + tile * a->depth * WARP);
      for (uint32_t odd = 0; odd < 2; odd++) {
        add_sums(d[4 * tile + row / 8 * 2 + odd] + row % 8 * 4, (float *)&sums + 4 * odd,
                 a->format >= FORMAT_S8, saturates);
      }
    }
  }
}

void scale_half_of_columns(Floats *b, uint32_t depth, uint32_t half, float scales[8][4],
                           uint32_t blocks) {
  float own[8][4];
  uint32_t count = (blocks + 1) / 2;
  for (uint32_t column = 0; column < 8; column++)
    memcpy(own[column], scales[column] + half * blocks / 2, count * sizeof(float));
  scale_columns(b, depth, own, count);
}

static bool is_valid(uint32_t metadata, uint32_t format, bool is_ordered) {
  uint32_t first = metadata & 3, second = metadata >> 2;
  if (format == FORMAT_TF32) return metadata == 0x4 || metadata == 0xE;
  return is_ordered ? first < second : first != second;
}

uint32_t rows_with_invalid_metadata(const SparseRows *a, bool is_ordered, uint32_t *example) {
  uint32_t packing = __builtin_ctz(32 / bits_in(a->format)), each = stored_per_chunk(a->format);
  uint32_t chunks = chunks_of(a), rows = 0;
  for (uint32_t row = 0; row < TILE_ROWS; row++) {
    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
      uint32_t metadata = a->metadata[row] >> 4 * chunk & 15;
      if (is_valid(metadata, a->format, is_ordered)) continue;
      for (uint32_t step = chunk * each; step < (chunk + 1) * each; step++) {
        if (stored_number(a, row, step, packing) == 0) continue;
        if (!rows) *example = metadata;
        rows |= 1u << row;
      }
    }
  }
  return rows;
}
