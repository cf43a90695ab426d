/* The values of a product: its elements, their scales and the epilogue. */
#include <math.h>
#include <stdlib.h>

#include "nvidia.h"
#include "products.h"
#include "support.h"

/* PANEL is the number of columns of b that are multiplied at once. */
enum { LANES = 2, VECTORS = 8, PANEL = LANES * VECTORS };
typedef double Lanes __attribute__((vector_size(LANES * sizeof(double))));

/* Scales of 8 bits lie in tiles, each for 128 rows and 4 blocks. A tile interleaves its rows in
 * four groups of 32. */
enum { TILE_ROWS = 128, TILE_BLOCKS = 4, ROW_GROUP = 32, LARGE_BLOCK = 128 };

Element element_of(int type) {
  static const Element ELEMENTS[] = {
      [CUDA_R_32F] = FLOAT32,   [CUDA_R_64F] = FLOAT64,         [CUDA_R_16F] = FLOAT16,
      [CUDA_R_16BF] = BFLOAT16, [CUDA_R_8F_E4M3] = FLOAT8_E4M3, [CUDA_R_8F_E5M2] = FLOAT8_E5M2,
      [CUDA_R_8I] = INT8,       [CUDA_R_32I] = INT32,           [CUDA_R_4F_E2M1] = FLOAT4_PAIR,
  };
  return (size_t)type < sizeof ELEMENTS / sizeof *ELEMENTS ? ELEMENTS[type] : NO_ELEMENT;
}

Matrix column_major(Element type, const void *data, int64_t rows, int64_t columns,
                    int64_t leading) {
  return (Matrix){type, data, rows, columns, .row_step = 1, .column_step = leading};
}

Matrix transposed(Matrix m) {
  return (Matrix){m.type, m.data, m.columns, m.rows, m.column_step, m.row_step, m.batch_step};
}

double value_of(Factor factor) {
  return factor.data ? load_real(factor.type, factor.data, 0) : factor.value;
}

int64_t place(const Matrix *m, int64_t batch, int64_t row, int64_t column) {
  return batch * m->batch_step + row * m->row_step + column * m->column_step;
}

double entry(const Matrix *m, int64_t batch, int64_t row, int64_t column) {
  return load_real(m->type, m->data, place(m, batch, row, column));
}

int64_t depth_of(const Product *p) { return p->a.columns * (p->a.type == FLOAT4_PAIR ? 2 : 1); }

static int64_t parts(int64_t length, int64_t part) { return (length + part - 1) / part; }

static int64_t block_of(int mode) {
  if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3) return 16;
  return mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 ? 32 : LARGE_BLOCK;
}

static int64_t padded_blocks(int mode, int64_t depth) {
  return parts(parts(depth, block_of(mode)), TILE_BLOCKS) * TILE_BLOCKS;
}

size_t size_of_scales(Scales scales, int64_t outer, int64_t depth) {
  if (!scales.data || !outer) return 0;
  int64_t blocks = parts(depth, LARGE_BLOCK), padded = padded_blocks(scales.mode, depth);
  switch (scales.mode) {
    case CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F:
      return sizeof(float);
    case CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F:
      return outer * sizeof(float);
    case CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F:
      return outer * blocks * sizeof(float);
    case CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F:
      return ((parts(outer, LARGE_BLOCK) - 1) * padded + blocks) * sizeof(float);
    default:
      return parts(outer, TILE_ROWS) * TILE_ROWS * padded;
  }
}

/* Returns the scale of term `k` in row `at`, for an operand with `outer` rows of `depth` terms. */
static double scale_at(Scales scales, int64_t outer, int64_t depth, int64_t at, int64_t k) {
  enum { E8M0_BIAS = 127, E8M0_NAN = 255, UNSIGNED_E4M3 = 0x7f };
  const float *floats = scales.data;
  if (scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F) return *floats;
  if (scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F) return floats[at];
  int64_t block = k / block_of(scales.mode), padded = padded_blocks(scales.mode, depth);
  if (scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F) return floats[block * outer + at];
  if (scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F)
    return floats[at / LARGE_BLOCK * padded + block];
  int64_t tile = (at / TILE_ROWS * padded + block) / TILE_BLOCKS, row = at % TILE_ROWS;
  int64_t slot = row % ROW_GROUP * (TILE_ROWS / ROW_GROUP) + row / ROW_GROUP;
  const uint8_t *bytes = scales.data;
  uint8_t bits = bytes[(tile * TILE_ROWS + slot) * TILE_BLOCKS + block % TILE_BLOCKS];
  if (scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0)
    return bits == E8M0_NAN ? NAN : ldexp(1, bits - E8M0_BIAS);
  bits &= UNSIGNED_E4M3;
  return load_real(FLOAT8_E4M3, &bits, 0);
}

static double scalar_of(Scales scales) { return scales.data ? *(const float *)scales.data : 1; }

/* Returns term `k` in row `at` of a, or of b's transpose, with its scale. */
static double term(const Matrix *m, Scales scales, int64_t batch, int64_t at, int64_t k) {
  bool is_packed = m->type == FLOAT4_PAIR;
  double value = is_packed ? load_float4(m->data, place(m, batch, at, k / 2) * 2 + k % 2)
                           : entry(m, batch, at, k);
  return scales.data ? value * scale_at(scales, m->rows, m->columns << is_packed, at, k) : value;
}

/* cuBLASLt's GELU is the approximation by tanh. */
static double activated(int activation, double x) {
  static const double CUBIC = 0.044715, ROOT_OF_2_OVER_PI = 0.7978845608028654;
  if (activation == CUBLASLT_EPILOGUE_RELU) return x < 0 ? 0 : x;
  return activation ? x * (1 + tanh(ROOT_OF_2_OVER_PI * (x + CUBIC * x * x * x))) / 2 : x;
}

static void store_result(const Product *p, int64_t at, double value) {
  if (p->amax && fabs(value) > *p->amax) *p->amax = fabs(value);
  value *= scalar_of(p->d_scale);
  if (p->d.type == INT8) value = fmin(fmax(rint(value), INT8_MIN), INT8_MAX);
  store_real(p->d.type, (void *)p->d.data, at, value);
}

static void multiply_panel(const Product *p, int64_t batch, const double *a, int64_t first) {
  int64_t depth = depth_of(p), width = p->d.columns - first < PANEL ? p->d.columns - first : PANEL;
  double alpha = value_of(p->alpha), beta = value_of(p->beta) * scalar_of(p->c_scale);
  Matrix columns = transposed(p->b);
  Lanes(*b)[VECTORS] = allocated(calloc(depth + 1, sizeof *b));
  for (int64_t j = 0; j < width; j++) {
    for (int64_t k = 0; k < depth; k++)
      b[k][j / LANES][j % LANES] = term(&columns, p->b_scales, batch, first + j, k);
  }
  for (int64_t i = 0; i < p->d.rows; i++) {
    Lanes sums[VECTORS] = {{0}};
    for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 8
      for (int v = 0; v < VECTORS; v++) sums[v] += a[i * depth + k] * b[k][v];
    }
    for (int64_t j = 0; j < width; j++) {
      double value = alpha * sums[j / LANES][j % LANES];
      if (beta) value += beta * entry(&p->c, batch, i, first + j);
      if (p->bias.data) value += entry(&p->bias, batch, i, 0);
      store_result(p, place(&p->d, batch, i, first + j), activated(p->activation, value));
    }
  }
  free(b);
}

void multiply(const Product *p) {
  int64_t depth = depth_of(p);
  double *a = allocated(calloc(p->a.rows * depth + 1, sizeof *a));
  if (p->amax) *p->amax = 0;
  for (int64_t batch = 0; batch < p->batches; batch++) {
    for (int64_t i = 0; i < p->a.rows; i++) {
      for (int64_t k = 0; k < depth; k++) a[i * depth + k] = term(&p->a, p->a_scales, batch, i, k);
    }
    for (int64_t first = 0; first < p->d.columns; first += PANEL)
      multiply_panel(p, batch, a, first);
  }
  free(a);
}
