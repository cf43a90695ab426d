/* cuBLAS: its handle, and the forms of GEMM. */
#include <stdlib.h>

#include "calls.h"
#include "captures.h"
#include "handle.h"
#include "nvidia.h"
#include "products.h"
#include "rules.h"
#include "support.h"

int cublasCreate_v2(Handle **out) {
  NAMED_CALL;
  /* The real cublasCreate allocates memory, which is unsafe during a capture. */
  if (check_unsafe_call()) return CUBLAS_STATUS_NOT_INITIALIZED;
  *out = allocated(calloc(1, sizeof(Handle)));
  return CUBLAS_STATUS_SUCCESS;
}

static int status_for(const Handle *handle) {
  return handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

int cublasDestroy_v2(Handle *handle) {
  int status = status_for(handle);
  free(handle);
  return status;
}

#define PROPERTY(setter, getter, type, field) \
  int setter(Handle *handle, type value) {    \
    if (handle) handle->field = value;        \
    return status_for(handle);                \
  }                                           \
  int getter(Handle *handle, type *out) {     \
    if (handle) *out = handle->field;         \
    return status_for(handle);                \
  }

PROPERTY(cublasSetStream_v2, cublasGetStream_v2, void *, stream)
PROPERTY(cublasSetPointerMode_v2, cublasGetPointerMode_v2, int, pointer_mode)
PROPERTY(cublasSetMathMode, cublasGetMathMode, int, math_mode)

/* Sets `out` to the operand, transposed if `operation` says so. Returns false if the operation or
 * the leading dimension is not allowed. */
static bool operand(Matrix *out, Matrix stored, int operation, long long stride) {
  if (operation != CUBLAS_OP_N)
    stored =
        column_major(stored.type, stored.data, stored.columns, stored.rows, stored.column_step);
  stored.batch_step = stride;
  *out = operation == CUBLAS_OP_N ? stored : transposed(stored);
  return (unsigned)operation <= CUBLAS_OP_C && stored.column_step >= (stored.rows ?: 1);
}

/* The first parameters of every form of GEMM, and the same as arguments. */
#define SHAPE \
  Handle *handle, int a_operation, int b_operation, int m, int n, int k, const void *alpha
#define SAME_SHAPE handle, a_operation, b_operation, m, n, k, alpha

static int gemm(SHAPE, const void *a, int a_type, int lda, long long a_stride, const void *b,
                int b_type, int ldb, long long b_stride, const void *beta, void *c, int c_type,
                int ldc, long long c_stride, int batches, int compute_type,
                bool has_pointer_arrays) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (a_type != b_type) return CUBLAS_STATUS_NOT_SUPPORTED;
  Product p = {
      .alpha = factor_at(scale_type_of(compute_type), alpha, handle->pointer_mode),
      .beta = factor_at(scale_type_of(compute_type), beta, handle->pointer_mode),
      .batches = batches,
      .has_pointer_arrays = has_pointer_arrays,
  };
  if (!operand(&p.a, column_major(element_of(a_type), a, m, k, lda), a_operation, a_stride) ||
      !operand(&p.b, column_major(element_of(b_type), b, k, n, ldb), b_operation, b_stride) ||
      !operand(&p.c, column_major(element_of(c_type), c, m, n, ldc), CUBLAS_OP_N, c_stride) ||
      !alpha || !beta || (m | n | k | batches) < 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  p.d = p.c;
  int status = check_gemm(&p, compute_type);
  return status ? status : submit_product(&p, handle->stream);
}

int cublasGemmStridedBatchedEx(SHAPE, const void *a, int a_type, int lda, long long a_stride,
                               const void *b, int b_type, int ldb, long long b_stride,
                               const void *beta, void *c, int c_type, int ldc, long long c_stride,
                               int batches, int compute_type) {
  NAMED_CALL;
  return gemm(SAME_SHAPE, a, a_type, lda, a_stride, b, b_type, ldb, b_stride, beta, c, c_type, ldc,
              c_stride, batches, compute_type, false);
}

int cublasGemmBatchedEx(SHAPE, const void *a, int a_type, int lda, const void *b, int b_type,
                        int ldb, const void *beta, void *c, int c_type, int ldc, int batches,
                        int compute_type) {
  NAMED_CALL;
  return gemm(SAME_SHAPE, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, batches,
              compute_type, true);
}

int cublasGemmEx(SHAPE, const void *a, int a_type, int lda, const void *b, int b_type, int ldb,
                 const void *beta, void *c, int c_type, int ldc, int compute_type) {
  NAMED_CALL;
  return gemm(SAME_SHAPE, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1,
              compute_type, false);
}

int cublasSgemmEx(SHAPE, const void *a, int a_type, int lda, const void *b, int b_type, int ldb,
                  const void *beta, void *c, int c_type, int ldc) {
  NAMED_CALL;
  return cublasGemmEx(SAME_SHAPE, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
                      CUBLAS_COMPUTE_32F);
}

#define GEMM(name, type, compute_type)                                                             \
  int name(SHAPE, const void *a, int lda, const void *b, int ldb, const void *beta, void *c,       \
           int ldc) {                                                                              \
    NAMED_CALL;                                                                                    \
    return cublasGemmEx(SAME_SHAPE, a, type, lda, b, type, ldb, beta, c, type, ldc, compute_type); \
  }

#define BATCHED(name, type, compute_type)                                                    \
  int name(SHAPE, const void *a, int lda, const void *b, int ldb, const void *beta, void *c, \
           int ldc, int batches) {                                                           \
    NAMED_CALL;                                                                              \
    return cublasGemmBatchedEx(SAME_SHAPE, a, type, lda, b, type, ldb, beta, c, type, ldc,   \
                               batches, compute_type);                                       \
  }

#define STRIDED(name, type, compute_type)                                                         \
  int name(SHAPE, const void *a, int lda, long long a_stride, const void *b, int ldb,             \
           long long b_stride, const void *beta, void *c, int ldc, long long c_stride,            \
           int batches) {                                                                         \
    NAMED_CALL;                                                                                   \
    return cublasGemmStridedBatchedEx(SAME_SHAPE, a, type, lda, a_stride, b, type, ldb, b_stride, \
                                      beta, c, type, ldc, c_stride, batches, compute_type);       \
  }

GEMM(cublasHgemm, CUDA_R_16F, CUBLAS_COMPUTE_16F)
GEMM(cublasSgemm_v2, CUDA_R_32F, CUBLAS_COMPUTE_32F)
GEMM(cublasDgemm_v2, CUDA_R_64F, CUBLAS_COMPUTE_64F)
BATCHED(cublasHgemmBatched, CUDA_R_16F, CUBLAS_COMPUTE_16F)
BATCHED(cublasSgemmBatched, CUDA_R_32F, CUBLAS_COMPUTE_32F)
BATCHED(cublasDgemmBatched, CUDA_R_64F, CUBLAS_COMPUTE_64F)
STRIDED(cublasHgemmStridedBatched, CUDA_R_16F, CUBLAS_COMPUTE_16F)
STRIDED(cublasSgemmStridedBatched, CUDA_R_32F, CUBLAS_COMPUTE_32F)
STRIDED(cublasDgemmStridedBatched, CUDA_R_64F, CUBLAS_COMPUTE_64F)
