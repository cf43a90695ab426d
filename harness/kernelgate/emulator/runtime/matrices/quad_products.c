/* `mma.sync.m8n8k4` of f16, which is four products of 8 by 8. Each belongs to a pair of quads: four
   lanes of the warp's lower half, and the same four of its upper half.

   The scratch memory has eight registers of sums as floats, and then two each of A and B. */
#include "tiles.h"

enum { SIDE = 8, STEPS = 4, PAIRS = 4, SUMS = 8 };

static uint32_t pair_of(uint32_t lane) { return lane / 4 % PAIRS; }

/* Collects each pair's rows of A or columns of B. A thread has one of those, or if `is_transposed`
   one step of four. */
static void collect(float out[PAIRS][SIDE][STEPS], const Words *registers, bool is_transposed) {
  _Alignas(64) Floats numbers[STEPS];
  decode(numbers, registers, 2, FORMAT_F16);
  for (uint32_t lane = 0; lane < WARP; lane++) {
    for (uint32_t at = 0; at < STEPS; at++) {
      uint32_t line = is_transposed ? at : lane % 4, step = is_transposed ? lane % 4 : at;
      out[pair_of(lane)][lane / 16 * 4 + line][step] = numbers[at][lane];
    }
  }
}

/* Finds the row and column of a thread's sum `at`, which depend on the accumulator's type. */
static void locate_sum(uint32_t lane, uint32_t at, bool is_f16, uint32_t *row, uint32_t *column) {
  *row = lane / 16 * 4 + (is_f16 ? lane % 4 : (lane & 1) + (at & 2));
  *column = is_f16 ? at : (at & 5) + (lane & 2);
}

EXPORTED void kg_quad_mma(Warp *warp, uint32_t mask, uint32_t number, uint32_t transposes_a,
                          uint32_t transposes_b, uint32_t takes_f16, uint32_t gives_f16) {
  Words *words = warp->scratch->words;
  if (!converge(warp, mask, SUMS + 4, number)) return;
  Floats *d = (Floats *)words;
  float a[PAIRS][SIDE][STEPS], b[PAIRS][SIDE][STEPS], sums[PAIRS][SIDE][SIDE];
  uint32_t row, column;
  collect(a, words + SUMS, transposes_a);
  collect(b, words + SUMS + 2, transposes_b);
  for (uint32_t lane = 0; lane < WARP; lane++) {
    for (uint32_t at = 0, pair = pair_of(lane); at < SUMS; at++) {
      locate_sum(lane, at, takes_f16, &row, &column);
      float sum = d[at][lane];
      for (uint32_t step = 0; step < STEPS; step++)
        sum += a[pair][row][step] * b[pair][column][step];
      sums[pair][row][column] = sum;
    }
  }
  for (uint32_t lane = 0; lane < WARP; lane++) {
    for (uint32_t at = 0; at < SUMS; at++) {
      locate_sum(lane, at, gives_f16, &row, &column);
      d[at][lane] = sums[pair_of(lane)][row][column];
    }
  }
}
