/* Which products cuBLAS accepts, by their types, layouts, alignments and scales.
 *
 * The rules for SM90, and the order in which they apply, are fitted to cuBLAS 13.1 on an H100,
 * whose answers `tests/hardware/sm90/blas.json.xz` records. The rules for other GPUs follow
 * cuBLAS's manual. Each `check_` function returns a cublasStatus_t. */
#pragma once

#include "products.h"

/* The attributes of a cublasLtMatmulDesc_t. `bias_type` is NO_ELEMENT unless it has been set. */
typedef struct {
  int compute_type, pointer_mode, epilogue;
  Element scale_type, bias_type;
  bool accumulates_fast;
} Options;

/* Returns the type of alpha and beta for a cublasComputeType_t. */
Element scale_type_of(int compute_type);
/* Returns the type of a bias for which no type has been set. */
Element usual_bias_type(const Product *p);

/* Checks a form of GEMM whose sizes and leading dimensions are valid, and sets its alignments. */
int check_gemm(Product *p, int compute_type);
/* cublasLtMatmul checks the types, then the layouts that the caller gave, and then the rest. */
int check_matmul_types(const Product *p, Options options, bool has_row_major_result);
int check_matmul(const Product *p, Options options);
/* Returns whether the GPU is an SM90, on which cuBLAS's undocumented refusals have been seen. */
bool is_hopper(void);

bool is_float8(Element type);
