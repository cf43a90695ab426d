/* The element types that cuBLAS and NCCL compute with. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
  NO_ELEMENT,
  INT8,
  UINT8,
  INT32,
  UINT32,
  INT64,
  UINT64,
  /* A byte with two e2m1 floats, the first in its low bits. */
  FLOAT4_PAIR,
  FLOAT8_E4M3,
  FLOAT8_E5M2,
  FLOAT16,
  BFLOAT16,
  FLOAT32,
  FLOAT64,
} Element;

size_t size_of_element(Element type);
bool is_integer(Element type);

/* Load and store the element with index `at`. A store to a float rounds to the nearest value, and
 * saturates if the float has 8 bits. */
double load_real(Element type, const void *data, size_t at);
void store_real(Element type, void *data, size_t at, double value);
/* Returns the e2m1 float with index `at`, where each byte holds two. */
double load_float4(const void *data, size_t at);

/* Load and store an element of an integer type. A store wraps. */
__int128_t load_integer(Element type, const void *data, size_t at);
void store_integer(Element type, void *data, size_t at, uint64_t value);
