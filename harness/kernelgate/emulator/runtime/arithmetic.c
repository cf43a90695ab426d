/* Operations for which a CPU has no vector instruction. `vectors` holds the operands one after
   another, and the result replaces the first operand. */
#include "arithmetic.h"

#include <fenv.h>
#include <string.h>
#include <tgmath.h>

#include "warp.h"

void set_rounding(uint32_t direction) {
  static const int MODES[] = {[DIRECTION_RZ] = FE_TOWARDZERO,
                              [DIRECTION_RM] = FE_DOWNWARD,
                              [DIRECTION_RP] = FE_UPWARD,
                              [DIRECTION_RN] = FE_TONEAREST};
  fesetround(MODES[direction]);
}

/* Defines arithmetic with directed rounding. `volatile` keeps the arithmetic between the two
   changes of the rounding mode. */
#define ROUND(NAME, TYPE)                                                         \
  EXPORTED void NAME(volatile TYPE *vectors, uint32_t operation, uint32_t mode) { \
    set_rounding(mode);                                                           \
    for (volatile TYPE *a = vectors; a < vectors + WARP; a++) {                   \
      *a = operation == ROUNDED_ADD   ? *a + a[WARP]                              \
           : operation == ROUNDED_MUL ? *a * a[WARP]                              \
           : operation == ROUNDED_DIV ? *a / a[WARP]                              \
           : operation == ROUNDED_FMA ? fma(*a, a[WARP], a[2 * WARP])             \
                                      : sqrt(*a);                                 \
    }                                                                             \
    set_rounding(DIRECTION_RN);                                                   \
  }

ROUND(kg_round_f32, float)
ROUND(kg_round_f64, double)

/* Divides lane by lane. The caller ensures that no divisor is zero. */
EXPORTED void kg_divide(uint64_t *vectors) {
  for (int lane = 0; lane < WARP; lane++) vectors[lane] /= vectors[WARP + lane];
}

/* Permutes the lanes of `vectors[0..WARP)`. The vector after that holds each lane's source lane. */
EXPORTED void kg_permute(uint32_t *vectors) {
  uint32_t values[WARP];
  memcpy(values, vectors, sizeof values);
  for (int lane = 0; lane < WARP; lane++) vectors[lane] = values[vectors[WARP + lane] % WARP];
}
