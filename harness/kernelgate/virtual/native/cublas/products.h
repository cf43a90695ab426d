/* A matrix product or a triangular solve, which are all of cuBLAS that is modelled. The CPU
 * computes them in double. */
#pragma once

#include "elements.h"

/* A strided matrix, or a batch of them. The steps are in elements. */
typedef struct {
  Element type;
  const void *data;
  int64_t rows, columns, row_step, column_step, batch_step;
} Matrix;

/* A scalar factor. It is read from `data` when the product is computed, or is `value` if `data` is
 * NULL. */
typedef struct {
  Element type;
  const void *data;
  double value;
} Factor;

/* d = alpha * a_scale * b_scale * a b + beta * c + bias, with one bias for each row. */
typedef struct Product {
  Matrix a, b, c, d, bias;
  Factor alpha, beta, a_scale, b_scale;
  int64_t batches;
  /* Whether the `data` of a, b, c and d is an array in device memory, with a pointer for each
   * batch. */
  bool has_pointer_arrays;
  /* If `solve` is set, it computes d = alpha * inverse(a) b in place of the product, and a is
   * triangular. */
  void (*solve)(const struct Product *);
  bool is_upper, has_unit_diagonal;
} Product;

/* Returns the Element for a cudaDataType, or NO_ELEMENT if the type is not modelled. */
Element element_of(int type);
Matrix column_major(Element type, const void *data, int64_t rows, int64_t columns, int64_t leading);
Matrix transposed(Matrix matrix);
/* Returns the factor at `data`. In host pointer mode, the value is read immediately. */
Factor factor_at(Element type, const void *data, int pointer_mode);
double value_of(Factor factor);
/* Return the index of an element from the matrix's start, and the element's value. */
int64_t place(const Matrix *m, int64_t batch, int64_t row, int64_t column);
double entry(const Matrix *m, int64_t batch, int64_t row, int64_t column);

/* Both functions return a cublasStatus_t. check_product looks only at the shapes and the types. */
int check_product(const Product *product, int compute_type);
int submit_product(const Product *product, void *stream);
