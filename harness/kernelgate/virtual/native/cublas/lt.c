/* cuBLASLt: matmul and its descriptors. There is one algorithm, which needs no workspace. */
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "errors.h"
#include "nvidia.h"
#include "products.h"
#include "support.h"

enum { LIKE_THE_RESULT = -1 };

typedef struct {
  int type, order, batches;
  int64_t rows, columns, leading, stride;
} Layout;

typedef struct {
  int compute_type, scale_type, pointer_mode, a_operation, b_operation, epilogue, bias_type;
  const void *bias, *a_scale, *b_scale;
} Description;

/* This function also creates a matmul preference, which holds nothing here. */
int cublasLtCreate(void **out) {
  *out = allocated(malloc(1));
  return CUBLAS_STATUS_SUCCESS;
}

/* This function also destroys layouts, matmul descriptors and preferences. */
int cublasLtDestroy(void *handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

int cublasLtMatrixLayoutCreate(Layout **out, int type, int64_t rows, int64_t columns,
                               int64_t leading) {
  Layout layout = {
      .type = type, .batches = 1, .rows = rows, .columns = columns, .leading = leading};
  *out = duplicate(&layout, sizeof layout);
  return CUBLAS_STATUS_SUCCESS;
}

int cublasLtMatmulDescCreate(Description **out, int compute_type, int scale_type) {
  Description made = {
      .compute_type = compute_type, .scale_type = scale_type, .bias_type = LIKE_THE_RESULT};
  *out = duplicate(&made, sizeof made);
  return CUBLAS_STATUS_SUCCESS;
}

static int set_bytes(void *field, size_t room, const void *value, size_t size) {
  if (!value || size != room) return CUBLAS_STATUS_INVALID_VALUE;
  memcpy(field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) set_bytes(&(field), sizeof(field), value, size)

static int unmodelled_value(const char *what, int value) {
  AUTO_FREE char *name = format_text("%s %d", what, value);
  return unmodelled_in_cublas(name);
}

int cublasLtMatrixLayoutSetAttribute(Layout *layout, int attribute, const void *value,
                                     size_t size) {
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return SET(layout->order);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return SET(layout->batches);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return SET(layout->stride);
  }
  return unmodelled_value(__func__, attribute);
}

int cublasLtMatmulDescSetAttribute(Description *to, int attribute, const void *value, size_t size) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE:
      return SET(to->scale_type);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE:
      return SET(to->pointer_mode);
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return SET(to->a_operation);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return SET(to->b_operation);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return SET(to->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return SET(to->bias);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
      return SET(to->bias_type);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return SET(to->a_scale);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return SET(to->b_scale);
    case CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET:
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      return CUBLAS_STATUS_SUCCESS;
  }
  return unmodelled_value(__func__, attribute);
}

static Matrix matrix_of(const Layout *l, const void *data, int operation) {
  Matrix matrix = column_major(element_of(l->type), data, l->rows, l->columns, l->leading);
  if (l->order == CUBLASLT_ORDER_ROW) matrix.row_step = l->leading, matrix.column_step = 1;
  matrix.batch_step = l->stride;
  return operation == CUBLAS_OP_N ? matrix : transposed(matrix);
}

enum { A, B, C, D, OPERANDS };

static int describe(Product *out, const Description *how, const Layout *const layouts[OPERANDS],
                    const void *const data[OPERANDS]) {
  for (int i = 0; i < OPERANDS; i++) {
    const Layout *each = layouts[i];
    if (!how || !each) return CUBLAS_STATUS_INVALID_VALUE;
    if (each->order > CUBLASLT_ORDER_ROW) return unmodelled_value("cuBLASLt's order", each->order);
    if (each->leading < (each->order == CUBLASLT_ORDER_ROW ? each->columns : each->rows))
      return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (how->epilogue & ~(CUBLASLT_EPILOGUE_DEFAULT | CUBLASLT_EPILOGUE_BIAS))
    return unmodelled_value("cuBLASLt's epilogue", how->epilogue);
  if (how->pointer_mode > CUBLAS_POINTER_MODE_DEVICE)
    return unmodelled_value("cuBLASLt's pointer mode", how->pointer_mode);
  *out = (Product){
      .a = matrix_of(layouts[A], data[A], how->a_operation),
      .b = matrix_of(layouts[B], data[B], how->b_operation),
      .c = matrix_of(layouts[C], data[C], CUBLAS_OP_N),
      .d = matrix_of(layouts[D], data[D], CUBLAS_OP_N),
      .a_scale = factor_at(FLOAT32, how->a_scale, CUBLAS_POINTER_MODE_DEVICE),
      .b_scale = factor_at(FLOAT32, how->b_scale, CUBLAS_POINTER_MODE_DEVICE),
      .batches = layouts[D]->batches,
  };
  if (how->epilogue == CUBLASLT_EPILOGUE_BIAS) {
    bool is_narrow = size_of_element(out->a.type) == 1 && out->d.type != FLOAT16;
    Element usual = is_narrow ? BFLOAT16 : out->d.type;
    Element type = how->bias_type == LIKE_THE_RESULT ? usual : element_of(how->bias_type);
    out->bias = column_major(type, how->bias, out->d.rows, 1, out->d.rows);
  }
  /* cuBLASLt treats mismatched types of a and b as an invalid value, where cublasGemmEx calls them
   * unsupported. */
  bool is_wide = out->a.type && out->b.type && size_of_element(out->a.type) > 1;
  if (is_wide && out->a.type != out->b.type) return CUBLAS_STATUS_INVALID_VALUE;
  return check_product(out, how->compute_type);
}

int cublasLtMatmulAlgoGetHeuristic(UNUSED void *handle, const Description *how, const Layout *a,
                                   const Layout *b, const Layout *c, const Layout *d,
                                   UNUSED void *preference, int room,
                                   cublasLtMatmulHeuristicResult_t *out, int *count) {
  Product product;
  if (room < 1) return CUBLAS_STATUS_INVALID_VALUE;
  int status = describe(&product, how, (const Layout *[]){a, b, c, d}, (const void *[OPERANDS]){0});
  *count = !status;
  *out = (cublasLtMatmulHeuristicResult_t){.state = status, .wavesCount = 1};
  return status;
}

int cublasLtMatmul(UNUSED void *handle, const Description *how, const void *alpha, const void *a,
                   const Layout *a_layout, const void *b, const Layout *b_layout, const void *beta,
                   const void *c, const Layout *c_layout, void *d, const Layout *d_layout,
                   UNUSED void *algorithm, UNUSED void *workspace, UNUSED size_t room,
                   void *stream) {
  NAMED_CALL;
  Product product;
  const Layout *layouts[] = {a_layout, b_layout, c_layout ? c_layout : d_layout, d_layout};
  int status = describe(&product, how, layouts, (const void *[]){a, b, c, d});
  if (status) return status;
  if (!alpha || !beta) return CUBLAS_STATUS_INVALID_VALUE;
  product.alpha = factor_at(element_of(how->scale_type), alpha, how->pointer_mode);
  product.beta = c ? factor_at(element_of(how->scale_type), beta, how->pointer_mode) : (Factor){0};
  return submit_product(&product, stream);
}
