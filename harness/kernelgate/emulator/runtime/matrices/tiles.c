/* Decodes and multiplies tiles. Each product is exact in a float, and the sums are rounded to
   nearest, whereas a GPU truncates them. */
#include "tiles.h"

#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
enum { WIDTH = 16 };
#define REPEATED(quad) _mm512_broadcast_f32x4(_mm_load_ps(quad))
#define OF_EACH_QUAD(vector, at) _mm512_permute_ps(vector, at * 0x55)
#elif defined(__AVX__)
#include <immintrin.h>
enum { WIDTH = 8 };
#define REPEATED(quad) _mm256_broadcast_ps((const __m128 *)(quad))
#define OF_EACH_QUAD(vector, at) _mm256_permute_ps(vector, at * 0x55)
#else
enum { WIDTH = 4 };
#define REPEATED(quad) (*(const Vector *)(quad))
#define OF_EACH_QUAD(vector, at) ((Vector){vector[at], vector[at], vector[at], vector[at]})
#endif

#define INLINE static inline __attribute__((always_inline))
typedef float Vector __attribute__((vector_size(4 * WIDTH)));
typedef int32_t Integers __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t Bits __attribute__((vector_size(4 * WIDTH)));
enum { VECTORS = WARP / WIDTH };

uint32_t bits_in(uint32_t format) {
  if (format == FORMAT_TF32) return 32;
  if (format == FORMAT_B1) return 1;
  if (format == FORMAT_F16 || format == FORMAT_BF16) return 16;
  return format == FORMAT_E2M1 || format == FORMAT_S4 || format == FORMAT_U4 ? 4 : 8;
}

/* Decodes a float format that has `exponent` and `mantissa` bits. A magnitude above `largest` keeps
   its mantissa, and gets the exponent of infinity. */
INLINE Vector small_float(Bits bits, int exponent, int mantissa, int32_t largest) {
  int sign = exponent + mantissa, bias = (1 << (exponent - 1)) - 1;
  Integers magnitude = (Integers)bits & ((1 << sign) - 1);
  Integers normal = (magnitude << (23 - mantissa)) + ((127 - bias) << 23);
  Vector tiny = __builtin_convertvector(magnitude, Vector) / (float)(1 << (bias - 1 + mantissa));
  Integers is_tiny = magnitude < 1 << mantissa;
  Integers value = (is_tiny & (Integers)tiny) | (~is_tiny & normal);
  return (Vector)((Bits)(value | ((magnitude > largest) & 0x7F800000)) | bits >> sign << 31);
}

INLINE Vector number_in(Bits bits, uint32_t format) {
  switch (format) {
    case FORMAT_TF32:
      return (Vector)(bits & 0xFFFFE000);
    case FORMAT_BF16:
      return (Vector)(bits << 16);
    case FORMAT_F16:
      return small_float(bits, 5, 10, 0x7BFF);
    case FORMAT_E5M2:
      return small_float(bits, 5, 2, 0x7B);
    case FORMAT_E4M3:
      return small_float(bits, 4, 3, 0x7E);
    case FORMAT_E3M2:
      return small_float(bits, 3, 2, 0x1F);
    case FORMAT_E2M3:
      return small_float(bits, 2, 3, 0x1F);
    case FORMAT_E2M1:
      return small_float(bits, 2, 1, 7);
    case FORMAT_E2M1_IN_A_BYTE:
      return small_float(bits >> 2, 2, 1, 7);
  }
  int unused = 32 - bits_in(format);
  bool is_signed = format == FORMAT_S8 || format == FORMAT_S4;
  Integers whole =
      is_signed ? (Integers)(bits << unused) >> unused : (Integers)(bits << unused >> unused);
  return __builtin_convertvector(whole, Vector);
}

INLINE uint32_t decode_as(Floats *out, const Words *registers, uint32_t count, uint32_t format) {
  uint32_t bits = bits_in(format), per_word = 32 / bits;
  for (uint32_t at = 0; at < count; at++) {
    for (uint32_t number = 0; number < per_word; number++) {
      for (int vector = 0; vector < VECTORS; vector++) {
        Bits words = ((const Bits *)registers[at])[vector];
        ((Vector *)out[at * per_word + number])[vector] = number_in(words >> number * bits, format);
      }
    }
  }
  return count * per_word;
}

uint32_t decode(Floats *out, const Words *registers, uint32_t count, uint32_t format) {
#define AS(FORMAT) \
  if (format == FORMAT) return decode_as(out, registers, count, FORMAT)
  AS(FORMAT_BF16);
  AS(FORMAT_F16);
  AS(FORMAT_E4M3);
  AS(FORMAT_E2M1);
  AS(FORMAT_TF32);
  return decode_as(out, registers, count, format);
}

float scale_of(uint8_t bits, bool is_a_power) {
  if (!is_a_power) return small_float((Bits){bits & 0x7F}, 4, 3, 0x7E)[0];
  uint32_t word = bits == 0xFF ? 0x7FFFFFFF : bits ? (uint32_t)bits << 23 : 1 << 22;
  float power;
  memcpy(&power, &word, sizeof power);
  return power;
}

/* The loop takes four vectors of rows at a time, in both the even and the odd columns. That makes
   eight accumulators, which fit in the registers of every CPU. */
void multiply(Floats *d, const Floats *a, const Floats *b, uint32_t depth, uint32_t tiles) {
  for (uint32_t tile = 0; tile < tiles; tile++, d += 4, b += depth) {
    for (int first = 0; first < 2 * VECTORS; first += 4) {
#define EACH_VECTOR(at) _Pragma("GCC unroll 4") for (int at = 0; at < 4; at++)
#define SUM(at, column) ((Vector *)d[(first + at) / VECTORS * 2 + column])[(first + at) % VECTORS]
      Vector even[4], odd[4], rows[4];
      EACH_VECTOR(at) {
        even[at] = SUM(at, 0);
        odd[at] = SUM(at, 1);
      }
      for (uint32_t step = 0; step < depth; step++) {
        EACH_VECTOR(at) {
          rows[at] =
              ((const Vector *)a[(first + at) / VECTORS * depth + step])[(first + at) % VECTORS];
        }
#define ADD_WORD(word)                                      \
  EACH_VECTOR(at) {                                         \
    Vector own = OF_EACH_QUAD(rows[at], word);              \
    even[at] += own * REPEATED(b[step] + B_ORDER(0, word)); \
    odd[at] += own * REPEATED(b[step] + B_ORDER(1, word));  \
  }
        ADD_WORD(0) ADD_WORD(1) ADD_WORD(2) ADD_WORD(3)
      }
      EACH_VECTOR(at) {
        SUM(at, 0) = even[at];
        SUM(at, 1) = odd[at];
      }
    }
  }
}

/* The products are added as floats, since one instruction's sums are too small to be rounded. */
void multiply_integers(Words *d, const Floats *a, const Floats *b, uint32_t depth, uint32_t tiles,
                       bool saturates) {
  for (uint32_t tile = 0; tile < tiles; tile++, d += 4, b += depth) {
    _Alignas(64) Floats sums[4] = {{0}};
    multiply(sums, a, b, depth, 1);
    for (int at = 0; at < 4; at++) {
      for (int lane = 0; lane < WARP; lane++)
        d[at][lane] = integer_sum(d[at][lane], sums[at][lane], saturates);
    }
  }
}

/* Returns the index of a word's scale factor. A row has eight words, four in each register. */
INLINE uint32_t block_of(uint32_t step, uint32_t word, uint32_t depth, uint32_t blocks) {
  return ((2 * step >= depth) * 4 + word) * blocks / 8;
}

void scale_rows(Floats *a, uint32_t depth, float scales[8][4], uint32_t blocks) {
  for (uint32_t half = 0; half < depth; half += depth / 2) {
    Floats factors;
    for (int lane = 0; lane < WARP; lane++)
      factors[lane] = scales[lane / 4][block_of(half, lane % 4, depth, blocks)];
    for (uint32_t step = half; step < half + depth / 2; step++) {
      for (int lane = 0; lane < WARP; lane++) a[step][lane] *= factors[lane];
    }
  }
}

void scale_columns(Floats *b, uint32_t depth, float scales[8][4], uint32_t blocks) {
  for (uint32_t half = 0; half < depth; half += depth / 2) {
    Floats factors;
    for (int lane = 0; lane < WARP; lane++)
      factors[B_ORDER(lane / 4, lane % 4)] =
          scales[lane / 4][block_of(half, lane % 4, depth, blocks)];
    for (uint32_t step = half; step < half + depth / 2; step++) {
      for (int lane = 0; lane < WARP; lane++) b[step][lane] *= factors[lane];
    }
  }
}
