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

/* The scales of an operand's elements. `mode` is a cublasLtMatmulMatrixScale_t. With no `data`,
 * every scale is one. */
typedef struct {
  int mode;
  const void *data;
} Scales;

/* d = d_scale * activation(alpha * a b + beta * c_scale * c + bias), with one bias for each row. */
typedef struct Product {
  Matrix a, b, c, d, bias;
  Factor alpha, beta;
  Scales a_scales, b_scales, c_scale, d_scale;
  /* CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU or zero. */
  int activation;
  /* Where to store the largest magnitude of d before d_scale, or NULL. */
  float *amax;
  int64_t batches;
  /* Whether the `data` of a, b, c and d is an array in device memory, with a pointer for each
   * batch, and the alignment that those pointers need beyond that of an element. */
  bool has_pointer_arrays;
  size_t input_alignment, output_alignment;
  /* If `solve` is set, it computes d = alpha * inverse(a) b in place of the product, and a is
   * triangular. */
  void (*solve)(const struct Product *);
  bool is_upper, has_unit_diagonal;
} Product;

/* cublas/arithmetic.c */

/* Returns the Element for a cudaDataType, or NO_ELEMENT if the type is not modelled. */
Element element_of(int type);
Matrix column_major(Element type, const void *data, int64_t rows, int64_t columns, int64_t leading);
Matrix transposed(Matrix matrix);
double value_of(Factor factor);
/* Return the index of an element from the matrix's start, and the element's value. */
int64_t place(const Matrix *m, int64_t batch, int64_t row, int64_t column);
double entry(const Matrix *m, int64_t batch, int64_t row, int64_t column);
/* Returns the number of terms in each sum of the product. */
int64_t depth_of(const Product *p);
/* Returns the bytes that the scales of an operand take. `outer` is a's rows, or b's columns. */
size_t size_of_scales(Scales scales, int64_t outer, int64_t depth);
void multiply(const Product *p);

/* cublas/products.c */

/* Returns the factor at `data`. In host pointer mode, the value is read immediately. */
Factor factor_at(Element type, const void *data, int pointer_mode);
/* Returns a cublasStatus_t. */
int submit_product(const Product *product, void *stream);
