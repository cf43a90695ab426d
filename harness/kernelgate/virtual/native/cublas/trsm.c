/* cuBLAS: triangular solves. A solve from the right is done as its transpose, from the left. */
#include <stdlib.h>

#include "calls.h"
#include "handle.h"
#include "nvidia.h"
#include "products.h"
#include "support.h"

/* Solves for each column by forward substitution, or by back substitution if a is upper. */
static void substitute(const Product *p) {
  int64_t size = p->a.rows;
  double *x = allocated(calloc(size, sizeof *x)), alpha = value_of(p->alpha);
  for (int64_t column = 0; column < p->d.columns; column++) {
    for (int64_t step = 0; step < size; step++) {
      int64_t row = p->is_upper ? size - 1 - step : step, first = p->is_upper ? row + 1 : 0;
      double rest = alpha * entry(&p->b, 0, row, column);
      for (int64_t k = first; k < first + step; k++) rest -= entry(&p->a, 0, row, k) * x[k];
      x[row] = p->has_unit_diagonal ? rest : rest / entry(&p->a, 0, row, row);
      /* With an alpha of zero the result is zero, whatever the inputs hold. */
      store_real(p->d.type, (void *)p->d.data, place(&p->d, 0, row, column), alpha ? x[row] : 0);
    }
  }
  free(x);
}

/* The parameters of every form of the solve, and the same as arguments. */
#define SYSTEM                                                                                \
  Handle *handle, unsigned side, unsigned fill, unsigned operation, unsigned diagonal, int m, \
      int n, const void *alpha, const void *a, int lda, void *b, int ldb
#define SAME_SYSTEM handle, side, fill, operation, diagonal, m, n, alpha, a, lda, b, ldb

static int solve(SYSTEM, Element type, int batches, bool has_pointer_arrays) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  bool is_right = side == CUBLAS_SIDE_RIGHT;
  int size = is_right ? n : m;
  if (side > CUBLAS_SIDE_RIGHT || fill > CUBLAS_FILL_MODE_UPPER || operation > CUBLAS_OP_C ||
      diagonal > CUBLAS_DIAG_UNIT || (m | n | batches) < 0 || lda < (size ?: 1) || ldb < (m ?: 1) ||
      !alpha)
    return CUBLAS_STATUS_INVALID_VALUE;
  bool flips = is_right != (operation != CUBLAS_OP_N);
  Matrix triangle = column_major(type, a, size, size, lda),
         sides = column_major(type, b, m, n, ldb);
  Product p = {
      .a = flips ? transposed(triangle) : triangle,
      .b = is_right ? transposed(sides) : sides,
      .alpha = factor_at(type, alpha, handle->pointer_mode),
      .batches = batches,
      .has_pointer_arrays = has_pointer_arrays,
      .solve = substitute,
      .is_upper = (fill == CUBLAS_FILL_MODE_UPPER) != flips,
      .has_unit_diagonal = diagonal == CUBLAS_DIAG_UNIT,
  };
  p.c = p.d = p.b;
  return submit_product(&p, handle->stream);
}

int cublasStrsm_v2(SYSTEM) {
  NAMED_CALL;
  return solve(SAME_SYSTEM, FLOAT32, 1, false);
}

int cublasStrsmBatched(SYSTEM, int batches) {
  NAMED_CALL;
  return solve(SAME_SYSTEM, FLOAT32, batches, true);
}

int cublasDtrsm_v2(SYSTEM) {
  NAMED_CALL;
  return solve(SAME_SYSTEM, FLOAT64, 1, false);
}

int cublasDtrsmBatched(SYSTEM, int batches) {
  NAMED_CALL;
  return solve(SAME_SYSTEM, FLOAT64, batches, true);
}
