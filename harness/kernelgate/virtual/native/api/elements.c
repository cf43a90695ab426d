#include "elements.h"

#include <math.h>
#include <string.h>

typedef struct {
  size_t size;
  /* The number of fraction bits and the largest finite bit pattern, if the format is a float that C
   * has no type for. */
  int fraction;
  unsigned largest;
} Format;

static const Format FORMATS[] = {
    [INT8] = {.size = 1},         [UINT8] = {.size = 1},        [INT32] = {.size = 4},
    [UINT32] = {.size = 4},       [INT64] = {.size = 8},        [UINT64] = {.size = 8},
    [FLOAT8_E4M3] = {1, 3, 0x7e}, [FLOAT8_E5M2] = {1, 2, 0x7b}, [FLOAT16] = {2, 10, 0x7bff},
    [BFLOAT16] = {2, 7, 0x7f7f},  [FLOAT32] = {.size = 4},      [FLOAT64] = {.size = 8},
    [FLOAT4_PAIR] = {.size = 1},
};

enum { DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023 };

size_t size_of_element(Element type) { return FORMATS[type].size; }
bool is_integer(Element type) { return type <= UINT64; }

static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static unsigned sign_of(Format format) { return 1u << (8 * format.size - 1); }
static int least_exponent(Format format) {
  return 2 - (int)(sign_of(format) >> format.fraction) / 2;
}

static double decode(Format format, unsigned bits) {
  unsigned magnitude = bits & (sign_of(format) - 1), one = 1u << format.fraction;
  unsigned above_least = magnitude < one ? 0 : magnitude / one - 1;
  double value = (magnitude - above_least * one) *
                 power_of_two(least_exponent(format) + above_least - format.fraction);
  if (magnitude > format.largest) value = magnitude % one ? NAN : INFINITY;
  return bits & sign_of(format) ? -value : value;
}

static unsigned encode(Format format, double value) {
  if (isnan(value)) return sign_of(format) - 1;
  double magnitude = signbit(value) ? -value : value, rounder = power_of_two(DOUBLE_FRACTION);
  unsigned sign = signbit(value) ? sign_of(format) : 0, most = format.largest + (format.size > 1);
  uint64_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  int least = least_exponent(format), exponent = (int)(bits >> DOUBLE_FRACTION) - DOUBLE_BIAS;
  if (exponent > 2 - least) return sign | most;
  if (exponent < least) exponent = least;
  /* Adding `rounder` leaves no fraction bits, so the sum is rounded to the nearest integer. */
  unsigned steps = magnitude * power_of_two(format.fraction - exponent) + rounder - rounder;
  unsigned encoded = ((exponent - least) << format.fraction) + steps;
  return sign | (encoded < most ? encoded : most);
}

__int128_t load_integer(Element type, const void *data, size_t at) {
  switch (type) {
    case INT8:
      return ((const int8_t *)data)[at];
    case UINT8:
      return ((const uint8_t *)data)[at];
    case INT32:
      return ((const int32_t *)data)[at];
    case UINT32:
      return ((const uint32_t *)data)[at];
    case INT64:
      return ((const int64_t *)data)[at];
    default:
      return ((const uint64_t *)data)[at];
  }
}

void store_integer(Element type, void *data, size_t at, uint64_t value) {
  memcpy((char *)data + at * size_of_element(type), &value, size_of_element(type));
}

double load_real(Element type, const void *data, size_t at) {
  if (type == FLOAT32) return ((const float *)data)[at];
  if (type == FLOAT64) return ((const double *)data)[at];
  if (is_integer(type)) return (int64_t)load_integer(type, data, at);
  Format format = FORMATS[type];
  return decode(format,
                format.size > 1 ? ((const uint16_t *)data)[at] : ((const uint8_t *)data)[at]);
}

double load_float4(const void *data, size_t at) {
  static const double VALUES[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  return VALUES[((const uint8_t *)data)[at / 2] >> at % 2 * 4 & 0xf];
}

void store_real(Element type, void *data, size_t at, double value) {
  if (type == FLOAT32) {
    ((float *)data)[at] = value;
  } else if (type == FLOAT64) {
    ((double *)data)[at] = value;
  } else {
    store_integer(type, data, at, is_integer(type) ? (int64_t)value : encode(FORMATS[type], value));
  }
}
