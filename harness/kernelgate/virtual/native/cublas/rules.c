#include "rules.h"

#include "device.h"
#include "errors.h"
#include "nvidia.h"

enum {
  FIRST_WITH_FLOAT8 = 89,
  HOPPER = 90,
  FIRST_WITH_FLOAT4 = 100,
  FIRST_DESKTOP_BLACKWELL = 120
};
enum { VECTOR_BYTES = 16, WORD_BYTES = 4 };

bool is_hopper(void) { return device_capability() == HOPPER; }

static int supported_if(bool holds) {
  return holds ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

bool is_float8(Element type) { return type == FLOAT8_E4M3 || type == FLOAT8_E5M2; }
static bool is_narrow(Element type) { return is_float8(type) || type == FLOAT4_PAIR; }
static bool is_half(Element type) { return type == FLOAT16 || type == BFLOAT16; }

Element scale_type_of(int compute_type) {
  switch (compute_type) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
      return FLOAT16;
    case CUBLAS_COMPUTE_32I:
    case CUBLAS_COMPUTE_32I_PEDANTIC:
      return INT32;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
      return FLOAT64;
    default:
      return FLOAT32;
  }
}

Element usual_bias_type(const Product *p) {
  if (is_narrow(p->a.type)) return p->c.type == FLOAT16 ? FLOAT16 : BFLOAT16;
  return p->d.type == INT8 ? FLOAT32 : p->d.type;
}

static bool fits_compute_type(Element in, Element out, int compute_type) {
  Element sums = scale_type_of(compute_type);
  if (sums == INT32) return in == INT8 && out == INT32;
  if (sums != FLOAT32) return in == sums && out == sums;
  if (is_half(in)) return out == in || out == FLOAT32;
  return (in == FLOAT32 || in == INT8) && out == FLOAT32;
}

static int check_modelled(const Product *p) {
  bool is_known = p->a.type && p->b.type && p->c.type && p->d.type && p->d.type != FLOAT4_PAIR;
  if (is_known) return CUBLAS_STATUS_SUCCESS;
  return unmodelled_in_cublas("a cuBLAS product of complex numbers, or with a 4-bit result");
}

static int64_t leading_of(const Matrix *m) { return m->row_step * m->column_step; }

static bool has_aligned_rows(const Matrix *m, size_t bytes) {
  return leading_of(m) * size_of_element(m->type) % bytes == 0;
}

static bool is_aligned(const Matrix *m, size_t bytes) {
  return (uintptr_t)m->data % bytes == 0 && has_aligned_rows(m, bytes);
}

/* An operand is K-major if it is contiguous along the dimension that is summed. */
static bool is_a_k_major(const Product *p) { return p->a.column_step == 1; }
static bool is_b_k_major(const Product *p) { return p->b.row_step == 1; }

/* cuBLAS promises an integer product only for two K-major operands. With just one, an H100 refuses
 * about half of the small shapes, by no rule that can be seen. */
static int check_integers(const Product *p) {
  enum { ONE_TILE = 16, SMALL = 64 };
  if (!is_aligned(&p->a, WORD_BYTES) || !is_aligned(&p->b, WORD_BYTES))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  int64_t m = p->d.rows, n = p->d.columns;
  bool is_small = is_a_k_major(p) ? m < SMALL || n < SMALL : n > ONE_TILE && n < SMALL;
  bool is_uncertain = p->d.type == INT8 || (m > ONE_TILE && is_small);
  if (is_a_k_major(p) == is_b_k_major(p) || !is_uncertain) return CUBLAS_STATUS_SUCCESS;
  /* This is a gap in a dry run too, since the product may fail on a GPU. */
  report_gap("this int8 product, whose operands are not both K-major");
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

/* cuBLAS cannot see the pointers in an array, so it chooses a kernel for tensor cores by the
 * leading dimensions. Its manual asks for aligned pointers then. With others, an H100 mostly faults
 * or gives wrong values. */
static void set_array_alignments(Product *p, int compute_type) {
  bool has_halves = is_half(p->a.type) && compute_type != CUBLAS_COMPUTE_32F_PEDANTIC;
  bool may_use_tf32 = p->a.type == FLOAT32 && compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (!has_halves && !may_use_tf32 && p->d.type != INT32) return;
  for (size_t bytes = WORD_BYTES; bytes <= VECTOR_BYTES; bytes *= VECTOR_BYTES / WORD_BYTES) {
    if (!has_aligned_rows(&p->a, bytes) || !has_aligned_rows(&p->b, bytes)) return;
    p->input_alignment = has_aligned_rows(&p->d, bytes) ? bytes : WORD_BYTES;
    p->output_alignment = bytes;
  }
}

int check_gemm(Product *p, int compute_type) {
  int status = check_modelled(p);
  if (status || !p->d.rows || !p->d.columns || !p->batches) return status;
  if (is_narrow(p->a.type) || is_narrow(p->d.type)) return CUBLAS_STATUS_INVALID_VALUE;
  if (!fits_compute_type(p->a.type, p->d.type, compute_type)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (p->has_pointer_arrays) set_array_alignments(p, compute_type);
  bool has_terms = p->a.columns || p->has_pointer_arrays;
  return p->d.type == INT32 && has_terms ? check_integers(p) : CUBLAS_STATUS_SUCCESS;
}

static bool fits_narrow_types(const Product *p) {
  Element a = p->a.type, b = p->b.type, c = p->c.type, d = p->d.type;
  bool is_plain = c == d && (is_half(d) || d == FLOAT32);
  if (a == FLOAT4_PAIR) return b == a && is_plain && device_capability() >= FIRST_WITH_FLOAT4;
  if (!is_float8(b) || (a == FLOAT8_E5M2 && b == a) || device_capability() < FIRST_WITH_FLOAT8)
    return false;
  return is_plain || (is_half(c) && (d == FLOAT8_E4M3 || (d == FLOAT8_E5M2 && a != b)));
}

static bool has_bias(Options options) { return options.epilogue & CUBLASLT_EPILOGUE_BIAS; }

int check_matmul_types(const Product *p, Options options, bool has_row_major_result) {
  int status = check_modelled(p), compute_type = options.compute_type;
  if (status) return status;
  if (has_row_major_result && has_bias(options)) return CUBLAS_STATUS_NOT_SUPPORTED;
  /* cuBLAS computes a row-major result as its transpose, with the operands exchanged. */
  Element first = has_row_major_result ? p->b.type : p->a.type;
  Element sums = scale_type_of(compute_type);
  if (is_narrow(first)) return supported_if(sums == FLOAT32 && fits_narrow_types(p));
  return supported_if(fits_compute_type(first, p->d.type, compute_type) ||
                      (first == INT8 && p->d.type == INT8 && sums != FLOAT16 && sums != FLOAT64) ||
                      (first == FLOAT32 && compute_type == CUBLAS_COMPUTE_32F_FAST_TF32));
}

static bool has_8_bit_scales(Scales scales) {
  return scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3 ||
         scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
}

static bool has_valid_scales(const Product *p) {
  Scales a = p->a_scales, b = p->b_scales;
  if (!is_narrow(p->a.type)) return !(a.data || b.data || a.mode || b.mode || p->c_scale.data);
  if (!a.mode != !b.mode || ((has_8_bit_scales(a) || has_8_bit_scales(b)) && a.mode != b.mode))
    return false;
  return !a.mode || !(p->c_scale.data || is_float8(p->d.type));
}

static bool is_valid_matmul(const Product *p, Options options) {
  Element scale_type = p->d.type == INT8 ? FLOAT32 : scale_type_of(options.compute_type);
  if (options.scale_type != scale_type) return false;
  if (!has_valid_scales(p) || (!is_float8(p->d.type) && (p->d_scale.data || p->amax))) return false;
  if (p->a.columns != p->b.rows || p->a.rows != p->d.rows || p->b.columns != p->d.columns)
    return false;
  if (is_narrow(p->a.type)) return true;
  return p->a.type == p->b.type && p->c.type == p->d.type && !options.accumulates_fast &&
         (!options.bias_type || options.bias_type == usual_bias_type(p));
}

/* The scales for blocks of 128 need a multiple of four rows, unless each is for 128 rows. */
static bool fits_large_blocks(const Product *p) {
  enum { ROWS = 4 };
  bool a_by_rows = p->a_scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
  bool b_by_rows = p->b_scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
  return (a_by_rows || b_by_rows) && !(a_by_rows && p->d.rows % ROWS) &&
         !(b_by_rows && p->d.columns % ROWS);
}

static int check_scale_modes(const Product *p, Options options) {
  int mode = p->a_scales.mode;
  if (has_8_bit_scales(p->a_scales)) {
    bool fits = p->a.type == FLOAT4_PAIR ? mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3
                                         : mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    if (device_capability() < FIRST_WITH_FLOAT4) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (p->batches > 1) return unmodelled_in_cublas("a batch of products with block scales");
    return supported_if(fits);
  }
  if (p->a.type == FLOAT4_PAIR) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!mode) return CUBLAS_STATUS_SUCCESS;
  if (!is_hopper() || p->batches > 1) return CUBLAS_STATUS_NOT_SUPPORTED;
  /* An H200 refuses some of these products, and applies the wrong scales in the others. */
  if (p->d.rows == 1) return unmodelled_in_cublas("a product of one row with vectors of scales");
  if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F ||
      p->b_scales.mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F)
    return supported_if(mode == p->b_scales.mode);
  return supported_if(!options.accumulates_fast && fits_large_blocks(p));
}

/* cuBLAS ignores the leading dimension of a contiguous vector. */
static bool is_aligned_or_vector(Matrix m) {
  if (leading_of(&m) == 1) m.column_step = m.rows * m.columns;
  return is_aligned(&m, VECTOR_BYTES);
}

/* Only GPUs with tensor memory accept FP8 operands that are not K-major. */
static bool fits_narrow_layouts(const Product *p) {
  bool has_tensor_memory =
      device_capability() >= FIRST_WITH_FLOAT4 && device_capability() < FIRST_DESKTOP_BLACKWELL;
  bool takes_any = has_tensor_memory && is_float8(p->a.type);
  if (!takes_any && !(is_a_k_major(p) && is_b_k_major(p))) return false;
  if (is_a_k_major(p) && p->a.columns % VECTOR_BYTES) return false;
  return is_aligned_or_vector(p->a) && is_aligned_or_vector(p->b) && is_aligned_or_vector(p->d);
}

static int check_narrow(const Product *p, Options options) {
  bool fits_sums = options.compute_type == CUBLAS_COMPUTE_32F ||
                   (p->a.type == p->b.type && options.compute_type != CUBLAS_COMPUTE_32F_PEDANTIC);
  bool fits_bias = !has_bias(options) || (p->bias.type == usual_bias_type(p) && p->d.rows > 1);
  bool is_empty = !p->a.rows || !p->a.columns || !p->b.columns;
  if (!fits_sums || !fits_bias || is_empty || !fits_narrow_layouts(p))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return check_scale_modes(p, options);
}

int check_matmul(const Product *p, Options options) {
  if (!is_valid_matmul(p, options)) return CUBLAS_STATUS_INVALID_VALUE;
  if (options.pointer_mode > CUBLAS_POINTER_MODE_DEVICE) {
    if (is_hopper() && p->d.type != INT8) return CUBLAS_STATUS_NOT_SUPPORTED;
    return unmodelled_in_cublas("cuBLASLt's vector of alphas");
  }
  if (is_narrow(p->a.type)) return check_narrow(p, options);
  if (p->a.type == FLOAT32) return supported_if(p->d.type == FLOAT32);
  if (!is_integer(p->d.type)) return CUBLAS_STATUS_SUCCESS;
  bool has_epilogue = p->d.type == INT32 && options.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
  if (scale_type_of(options.compute_type) != INT32 || has_epilogue || !p->a.columns)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (p->d.type == INT8 && (!p->d.rows || !p->d.columns || !is_aligned(&p->d, WORD_BYTES)))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return check_integers(p);
}
