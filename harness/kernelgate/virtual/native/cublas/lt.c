/* cuBLASLt: matmul and its descriptors. There is one algorithm, which needs no workspace. */
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "errors.h"
#include "nvidia.h"
#include "products.h"
#include "rules.h"
#include "support.h"

enum { A, B, C, D, OPERANDS };
enum { NOT_SET = -1, USUAL_ALIGNMENT = 256 };

typedef struct {
  int type, order, batches;
  int64_t rows, columns, leading, stride;
} Layout;

typedef struct {
  int compute_type, scale_type, pointer_mode, operations[OPERANDS], epilogue, bias_type;
  int sm_count_target;
  int8_t accumulates_fast;
  const void *bias;
  int64_t bias_stride;
  Scales scales[OPERANDS];
  float *amax;
} Description;

typedef struct {
  uint32_t alignments[OPERANDS];
} Preference;

int cublasLtCreate(void **out) {
  NAMED_CALL;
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
  Description made = {.compute_type = compute_type,
                      .scale_type = scale_type,
                      .epilogue = CUBLASLT_EPILOGUE_DEFAULT,
                      .bias_type = NOT_SET};
  *out = duplicate(&made, sizeof made);
  return CUBLAS_STATUS_SUCCESS;
}

int cublasLtMatmulPreferenceCreate(Preference **out) {
  Preference made = {{USUAL_ALIGNMENT, USUAL_ALIGNMENT, USUAL_ALIGNMENT, USUAL_ALIGNMENT}};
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

/* The other preferences only choose among algorithms. */
int cublasLtMatmulPreferenceSetAttribute(Preference *to, int attribute, const void *value,
                                         size_t size) {
  unsigned operand = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return operand < OPERANDS ? SET(to->alignments[operand]) : CUBLAS_STATUS_SUCCESS;
}

int cublasLtMatrixLayoutSetAttribute(Layout *layout, int attribute, const void *value,
                                     size_t size) {
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE:
      return SET(layout->type);
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return SET(layout->order);
    case CUBLASLT_MATRIX_LAYOUT_ROWS:
      return SET(layout->rows);
    case CUBLASLT_MATRIX_LAYOUT_COLS:
      return SET(layout->columns);
    case CUBLASLT_MATRIX_LAYOUT_LD:
      return SET(layout->leading);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return SET(layout->batches);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return SET(layout->stride);
  }
  return unmodelled_value(__func__, attribute);
}

int cublasLtMatmulDescSetAttribute(Description *to, int attribute, const void *value, size_t size) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE:
      return SET(to->compute_type);
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE:
      return SET(to->scale_type);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE:
      return SET(to->pointer_mode);
    case CUBLASLT_MATMUL_DESC_TRANSA ... CUBLASLT_MATMUL_DESC_TRANSB:
      return SET(to->operations[attribute - CUBLASLT_MATMUL_DESC_TRANSA]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return SET(to->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return SET(to->bias);
    case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:
      return SET(to->bias_stride);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
      return SET(to->bias_type);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER ... CUBLASLT_MATMUL_DESC_D_SCALE_POINTER:
      return SET(to->scales[attribute - CUBLASLT_MATMUL_DESC_A_SCALE_POINTER].data);
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE ... CUBLASLT_MATMUL_DESC_D_SCALE_MODE:
      return SET(to->scales[attribute - CUBLASLT_MATMUL_DESC_A_SCALE_MODE].mode);
    case CUBLASLT_MATMUL_DESC_AMAX_D_POINTER:
      return SET(to->amax);
    case CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET:
      return SET(to->sm_count_target);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      return SET(to->accumulates_fast);
  }
  return unmodelled_value(__func__, attribute);
}

static bool is_row_major(const Layout *l) { return l->order == CUBLASLT_ORDER_ROW; }

/* A matrix of 4-bit floats is described as the bytes that hold their pairs. */
static Matrix matrix_of(const Layout *l, const void *data, int operation) {
  Element type = element_of(l->type);
  int64_t packed = type == FLOAT4_PAIR ? 2 : 1;
  int64_t inner = is_row_major(l) ? l->columns : l->rows;
  int64_t outer = is_row_major(l) ? l->rows : l->columns;
  Matrix matrix = column_major(type, data, inner / packed, outer, l->leading / packed);
  matrix.batch_step = l->stride / packed;
  return is_row_major(l) == (operation == CUBLAS_OP_N) ? transposed(matrix) : matrix;
}

static bool has_room(const Layout *l) {
  return l->leading >= (is_row_major(l) ? l->columns : l->rows);
}

static bool is_valid(const Layout *l) {
  int64_t outer = is_row_major(l) ? l->rows : l->columns;
  return (l->rows | l->columns | l->batches) >= 0 && (has_room(l) || outer == 1);
}

static int check_modelled(const Description *how, const Layout *const layouts[OPERANDS]) {
  enum { EPILOGUES = CUBLASLT_EPILOGUE_RELU | CUBLASLT_EPILOGUE_BIAS | CUBLASLT_EPILOGUE_GELU };
  for (int i = 0; i < OPERANDS; i++) {
    if (!how || !layouts[i]) return CUBLAS_STATUS_INVALID_VALUE;
    int order = layouts[i]->order, mode = how->scales[i].mode;
    if (order > CUBLASLT_ORDER_ROW) return unmodelled_value("cuBLASLt's order", order);
    if (mode > (i < C ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F : 0))
      return unmodelled_value("cuBLASLt's scale mode", mode);
  }
  if (how->epilogue & ~(EPILOGUES | CUBLASLT_EPILOGUE_DEFAULT))
    return unmodelled_value("cuBLASLt's epilogue", how->epilogue);
  bool has_bias_type = how->epilogue & CUBLASLT_EPILOGUE_BIAS && how->bias_type != NOT_SET;
  if (has_bias_type && !element_of(how->bias_type))
    return unmodelled_value("cuBLASLt's bias type", how->bias_type);
  return CUBLAS_STATUS_SUCCESS;
}

static Options options_of(const Description *how) {
  return (Options){
      .compute_type = how->compute_type,
      .pointer_mode = how->pointer_mode,
      .epilogue = how->epilogue,
      .scale_type = element_of(how->scale_type),
      .bias_type = element_of(how->bias_type),
      .accumulates_fast = how->accumulates_fast,
  };
}

static int describe(Product *out, const Description *how, const Layout *const layouts[OPERANDS],
                    const void *const data[OPERANDS]) {
  int status = check_modelled(how, layouts);
  if (status) return status;
  Options options = options_of(how);
  *out = (Product){
      .a = matrix_of(layouts[A], data[A], how->operations[A]),
      .b = matrix_of(layouts[B], data[B], how->operations[B]),
      .c = matrix_of(layouts[C], data[C], CUBLAS_OP_N),
      .d = matrix_of(layouts[D], data[D], CUBLAS_OP_N),
      .a_scales = how->scales[A],
      .b_scales = how->scales[B],
      .c_scale = how->scales[C],
      .d_scale = how->scales[D],
      .activation = how->epilogue & (CUBLASLT_EPILOGUE_RELU | CUBLASLT_EPILOGUE_GELU),
      .amax = how->amax,
      .batches = layouts[D]->batches,
  };
  if (how->epilogue & CUBLASLT_EPILOGUE_BIAS) {
    Element type = options.bias_type ? options.bias_type : usual_bias_type(out);
    out->bias = column_major(type, how->bias, out->d.rows, 1, out->d.rows);
    out->bias.batch_step = how->bias_stride;
  }
  status = check_matmul_types(out, options, is_row_major(layouts[D]));
  for (int i = 0; i < OPERANDS && !status; i++) {
    if (!is_valid(layouts[i]) || layouts[i]->batches != out->batches)
      status = CUBLAS_STATUS_INVALID_VALUE;
  }
  /* A vector's leading dimension may be too small, except in an fp8 B. */
  if (!status && is_float8(out->b.type) && !has_room(layouts[B]))
    status = CUBLAS_STATUS_NOT_SUPPORTED;
  return status ? status : check_matmul(out, options);
}

/* The heuristic sees no pointers, so each stands at the least address that has its alignment. */
int cublasLtMatmulAlgoGetHeuristic(UNUSED void *handle, const Description *how, const Layout *a,
                                   const Layout *b, const Layout *c, const Layout *d,
                                   const Preference *preference, int room,
                                   cublasLtMatmulHeuristicResult_t *out, int *count) {
  Product product;
  const void *data[OPERANDS];
  if (room < 1 || !preference) return CUBLAS_STATUS_INVALID_VALUE;
  for (int i = 0; i < OPERANDS; i++) data[i] = (const void *)(uintptr_t)preference->alignments[i];
  int status = describe(&product, how, (const Layout *[]){a, b, c, d}, data);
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
  if (!alpha || !beta || (product.bias.type && !product.bias.data))
    return CUBLAS_STATUS_INVALID_VALUE;
  /* Unlike GEMM, cublasLtMatmul launches its kernel for an empty result too, and the launch fails.
   */
  bool is_empty = !product.d.rows || !product.d.columns;
  bool is_spared =
      product.d.rows && product.bias.type && size_of_element(product.a.type) >= sizeof(float);
  if (is_empty && !is_spared && is_hopper()) return CUBLAS_STATUS_EXECUTION_FAILED;
  product.alpha = factor_at(element_of(how->scale_type), alpha, how->pointer_mode);
  product.beta = c ? factor_at(element_of(how->scale_type), beta, how->pointer_mode) : (Factor){0};
  return submit_product(&product, stream);
}
