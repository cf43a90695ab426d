/* A matrix product, which is all of cuBLAS that is modelled. The CPU computes it in double. */
#pragma once

#include "elements.h"

/* Steps count elements. */
typedef struct {
  Element type;
  const void *data;
  int64_t rows, columns, row_step, column_step, batch_step;
} Matrix;

/* A number that is read when the product is computed, unless `data` is NULL. */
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

/* NO_ELEMENT for a cudaDataType that is not modelled. */
Element element_of(int type);
Matrix column_major(Element type, const void *data, int64_t rows, int64_t columns, int64_t leading);
Matrix transposed(Matrix matrix);
/* One in host memory is read now. */
Factor factor_at(Element type, const void *data, int pointer_mode);

/* These return a cublasStatus_t. The first looks at the shapes and the types alone. */
int check_product(const Product *product, int compute_type);
int submit_product(const Product *product, void *stream);
