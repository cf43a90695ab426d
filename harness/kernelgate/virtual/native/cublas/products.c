/* Checks and computes a matrix product. */
#include "products.h"

#include <stdlib.h>

#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "device.h"
#include "errors.h"
#include "nvidia.h"
#include "storages.h"
#include "support.h"
#include "values.h"

/* PANEL is the number of columns of b that are multiplied at once. */
enum { LANES = 2, VECTORS = 8, PANEL = LANES * VECTORS };
typedef double Lanes __attribute__((vector_size(LANES * sizeof(double))));

Element element_of(int type) {
  static const Element ELEMENTS[] = {
      [CUDA_R_32F] = FLOAT32,   [CUDA_R_64F] = FLOAT64,         [CUDA_R_16F] = FLOAT16,
      [CUDA_R_16BF] = BFLOAT16, [CUDA_R_8F_E4M3] = FLOAT8_E4M3, [CUDA_R_8F_E5M2] = FLOAT8_E5M2,
      [CUDA_R_8I] = INT8,       [CUDA_R_32I] = INT32,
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

Factor factor_at(Element type, const void *data, int pointer_mode) {
  if (!data || !type) return (Factor){.value = 1};
  if (pointer_mode == CUBLAS_POINTER_MODE_HOST) return (Factor){.value = load_real(type, data, 0)};
  return (Factor){.type = type, .data = data};
}

static bool is_float8(Element type) { return type == FLOAT8_E4M3 || type == FLOAT8_E5M2; }

static bool fits_compute_type(Element in, Element out, int compute_type) {
  switch (compute_type) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      return in == FLOAT16 && out == FLOAT16;
    case CUBLAS_COMPUTE_32I:
    case CUBLAS_COMPUTE_32I_PEDANTIC:
      return in == INT8 && out == INT32;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
      return in == FLOAT64 && out == FLOAT64;
    default:
      if (is_float8(in)) return !is_integer(out) && out != FLOAT64;
      return in != FLOAT64 && in != INT32 && (out == FLOAT32 || (out == in && in != INT8));
  }
}

/* Returns whether the GPU supports this FP8 product. Only GPUs with tensor memory accept FP8
 * operands that are not K-major (contiguous along the summed dimension). */
static bool fits_float8(const Product *p) {
  enum { ALIGNMENT = 16, FIRST_ARCH = 89 };
  int major = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  int minor = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  bool is_k_major = p->a.column_step == 1 && p->b.row_step == 1;
  int64_t steps = p->a.row_step * p->a.column_step | p->b.row_step * p->b.column_step;
  return 10 * major + minor >= FIRST_ARCH && (is_k_major || major == 10 || major == 11) &&
         steps % ALIGNMENT == 0 && (p->a.type == FLOAT8_E4M3 || p->b.type == FLOAT8_E4M3);
}

int check_product(const Product *p, int compute_type) {
  if (!p->a.type || !p->b.type || !p->d.type || !p->c.type || (p->bias.data && !p->bias.type))
    return unmodelled_in_cublas("a cuBLAS product of complex or 4-bit numbers");
  if (p->a.columns != p->b.rows || p->a.rows != p->d.rows || p->b.columns != p->d.columns ||
      (p->a.rows | p->a.columns | p->b.columns | p->batches) < 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  bool pair =
      is_float8(p->a.type) ? is_float8(p->b.type) && fits_float8(p) : p->a.type == p->b.type;
  bool fits = pair && fits_compute_type(p->a.type, p->d.type, compute_type);
  return fits ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static int64_t place(const Matrix *m, int64_t batch, int64_t row, int64_t column) {
  return batch * m->batch_step + row * m->row_step + column * m->column_step;
}

static double entry(const Matrix *m, int64_t batch, int64_t row, int64_t column) {
  return load_real(m->type, m->data, place(m, batch, row, column));
}

static Region span(const Matrix *m, int64_t batches) {
  if (!m->rows || !m->columns) return (Region){0};
  int64_t last = place(m, batches - 1, m->rows - 1, m->columns - 1);
  return region_at(m->data, (last + 1) * size_of_element(m->type));
}

static double value_of(Factor factor) {
  return factor.data ? load_real(factor.type, factor.data, 0) : factor.value;
}

static void multiply_panel(const Product *p, int64_t batch, const double *a, int64_t first) {
  int64_t depth = p->a.columns, width = p->d.columns - first < PANEL ? p->d.columns - first : PANEL;
  double scale = value_of(p->alpha) * value_of(p->a_scale) * value_of(p->b_scale);
  double beta = value_of(p->beta);
  Lanes(*b)[VECTORS] = allocated(calloc(depth + 1, sizeof *b));
  for (int64_t j = 0; j < width; j++) {
    for (int64_t k = 0; k < depth; k++)
      b[k][j / LANES][j % LANES] = entry(&p->b, batch, k, first + j);
  }
  for (int64_t i = 0; i < p->d.rows; i++) {
    Lanes sums[VECTORS] = {{0}};
    for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 8
      for (int v = 0; v < VECTORS; v++) sums[v] += a[i * depth + k] * b[k][v];
    }
    for (int64_t j = 0; j < width; j++) {
      double value = scale * sums[j / LANES][j % LANES];
      if (beta) value += beta * entry(&p->c, batch, i, first + j);
      if (p->bias.data) value += entry(&p->bias, batch, i, 0);
      store_real(p->d.type, (void *)p->d.data, place(&p->d, batch, i, first + j), value);
    }
  }
  free(b);
}

static bool reads_uncomputed(const Product *p) {
  const Factor *factors[] = {&p->alpha, &p->beta, &p->a_scale, &p->b_scale};
  bool uncomputed = value_of(p->beta) && kernelgate_is_uncomputed(span(&p->c, p->batches));
  for (size_t i = 0; i < sizeof factors / sizeof *factors; i++)
    uncomputed |= factors[i]->data && kernelgate_is_uncomputed(region_at(factors[i]->data, 1));
  return uncomputed || kernelgate_is_uncomputed(span(&p->a, p->batches)) ||
         kernelgate_is_uncomputed(span(&p->b, p->batches)) ||
         kernelgate_is_uncomputed(span(&p->bias, 1));
}

static void run_product(const Work *work) {
  const Product *p = work->owned;
  int64_t depth = p->a.columns;
  Region written = span(&p->d, p->batches);
  bool uncomputed = reads_uncomputed(p);
  bool dense = written.size == p->batches * p->d.rows * p->d.columns * size_of_element(p->d.type);
  if (uncomputed || dense) kernelgate_mark(written, uncomputed);
  note_touch(written, dense ? TOUCH_WRITES : TOUCH_WRITES | TOUCH_SPARSE, "cuBLAS");
  double *a = allocated(calloc(p->a.rows * depth + 1, sizeof *a));
  for (int64_t batch = 0; batch < p->batches; batch++) {
    for (int64_t i = 0; i < p->a.rows; i++) {
      for (int64_t k = 0; k < depth; k++) a[i * depth + k] = entry(&p->a, batch, i, k);
    }
    for (int64_t first = 0; first < p->d.columns; first += PANEL)
      multiply_panel(p, batch, a, first);
  }
  free(a);
}

static int check_extent(const char *verb, Region region) {
  AUTO_FREE char *reason =
      region.size ? describe_bad_range(verb, (void *)region.start, region.size, true) : NULL;
  return reason ? refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal-address", reason) : CUDA_SUCCESS;
}

int submit_product(const Product *p, void *stream) {
  Region written = span(&p->d, p->batches);
  if (!written.size || !p->batches) return CUBLAS_STATUS_SUCCESS;
  bool reads_c = p->beta.data || p->beta.value;
  if (check_stream(stream) || check_extent("writes", written) ||
      check_extent("reads", span(&p->a, p->batches)) ||
      check_extent("reads", span(&p->b, p->batches)) || check_extent("reads", span(&p->bias, 1)) ||
      (reads_c && check_extent("reads", span(&p->c, p->batches))))
    return CUBLAS_STATUS_EXECUTION_FAILED;
  Work work = {.run = run_product,
               .owned = capture_of(stream) ? duplicate(p, sizeof *p) : (void *)p};
  int code = submit_write(stream, work, (void *)written.start, written.size);
  return code ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
