/* A matrix product, which is all of cuBLAS that is modelled. The CPU computes it in double. */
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
typedef struct {
  Matrix a, b, c, d, bias;
  Factor alpha, beta, a_scale, b_scale;
  int64_t batches;
} Product;

/* Returns the Element for a cudaDataType, or NO_ELEMENT if the type is not modelled. */
Element element_of(int type);
Matrix column_major(Element type, const void *data, int64_t rows, int64_t columns, int64_t leading);
Matrix transposed(Matrix matrix);
/* Returns the factor at `data`. In host pointer mode, the value is read immediately. */
Factor factor_at(Element type, const void *data, int pointer_mode);

/* Both functions return a cublasStatus_t. check_product looks only at the shapes and the types. */
int check_product(const Product *product, int compute_type);
int submit_product(const Product *product, void *stream);
