/* `mma.sync` of f64. A GPU adds to each sum with one fma for each step along K, in order, and so
   does this file. The results agree in every bit.

   The scratch memory has the accumulator, A and B, with a register's low word before its high one.
   Lane 4g + t has row g of A and column g of B, at step t of each four. */
#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "tiles.h"

enum { MAX_REGISTERS = 16 };
typedef double Doubles[WARP];

static uint64_t bits_of(double number) {
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

static double double_of(uint64_t bits) {
  double number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

/* Returns the NaN that a GPU's fma gives for these inputs. */
static double nan_from(double a, double b, double c) {
  double first = isnan(b) ? b : isnan(c) ? c : a;
  return double_of(isnan(first) ? bits_of(first) | 1ull << 51 : 0xFFF8ull << 48);
}

/* The attribute keeps the arithmetic between the caller's two changes of the rounding mode. */
static __attribute__((noinline)) void add_products(Doubles *d, const Doubles *a, const Doubles *b,
                                                   uint32_t halves, uint32_t depth) {
  for (uint32_t step = 0; step < depth; step++) {
    for (uint32_t at = 0; at < 2 * halves; at++) {
      const double *rows = a[step / 4 * halves + at / 2], *columns = b[step / 4];
      for (uint32_t lane = 0; lane < WARP; lane++) {
        uint32_t row = lane / 4, column = lane % 4 * 2 + at % 2;
        double left = rows[4 * row + step % 4], right = columns[4 * column + step % 4];
        double sum = fma(left, right, d[at][lane]);
        d[at][lane] = isnan(sum) ? nan_from(left, right, d[at][lane]) : sum;
      }
    }
  }
}

/* `direction` is a DIRECTION_*. */
EXPORTED void kg_double_mma(Warp *warp, uint32_t mask, uint32_t number, uint32_t rows,
                            uint32_t depth, uint32_t direction) {
  Words *words = warp->scratch->words;
  uint32_t halves = rows / 8, sums = 2 * halves, count = sums + (halves + 1) * depth / 4;
  if (!converge(warp, mask, 2 * count, number)) return;
  Doubles registers[MAX_REGISTERS], *a = registers + sums, *b = a + halves * depth / 4;
  for (uint32_t at = 0; at < count; at++) {
    for (int lane = 0; lane < WARP; lane++)
      registers[at][lane] =
          double_of((uint64_t)words[2 * at + 1][lane] << 32 | words[2 * at][lane]);
  }
  if (direction != DIRECTION_RN) set_rounding(direction);
  add_products(registers, a, b, halves, depth);
  if (direction != DIRECTION_RN) set_rounding(DIRECTION_RN);
  memcpy(words, registers, sums * sizeof *registers);
}
