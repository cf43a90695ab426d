/* Puts a product on its stream, and checks and records its accesses to memory. */
#include "products.h"

#include "allocations.h"
#include "calls.h"
#include "captures.h"
#include "dependents.h"
#include "device.h"
#include "dry_runs.h"
#include "errors.h"
#include "graph_checks.h"
#include "nvidia.h"
#include "rights.h"
#include "storages.h"
#include "support.h"
#include "values.h"

/* Makes the device fail, as a kernel does that accesses memory wrongly. */
static void trap(int error, const char *reason) {
  bool is_misaligned = error == CUDA_ERROR_MISALIGNED_ADDRESS;
  note_trap_error(refuse(error, is_misaligned ? "misaligned-address" : "illegal-address", reason));
}

Factor factor_at(Element type, const void *data, int pointer_mode) {
  if (!data || !type) return (Factor){.value = 1};
  if (pointer_mode != CUBLAS_POINTER_MODE_HOST) return (Factor){.type = type, .data = data};
  if (allocation_at(data).type != cudaMemoryTypeDevice)
    return (Factor){.value = load_real(type, data, 0)};
  trap(CUDA_ERROR_ILLEGAL_ADDRESS,
       "reads alpha or beta on the host, as its pointer mode says, from the device's memory");
  return (Factor){.value = 0};
}

static Region span(const Matrix *m, int64_t batches) {
  if (!m->rows || !m->columns) return (Region){0};
  int64_t last = place(m, batches - 1, m->rows - 1, m->columns - 1);
  return region_at(m->data, (last + 1) * size_of_element(m->type));
}

enum { FACTORS = 6 };

/* Lists the memory of the product's scalars and scales. The regions that it lacks are empty. */
static void list_factors(const Product *p, Region out[FACTORS]) {
  out[0] = region_at(p->alpha.data, size_of_element(p->alpha.type));
  out[1] = region_at(p->beta.data, size_of_element(p->beta.type));
  out[2] = region_at(p->a_scales.data, size_of_scales(p->a_scales, p->d.rows, depth_of(p)));
  out[3] = region_at(p->b_scales.data, size_of_scales(p->b_scales, p->d.columns, depth_of(p)));
  out[4] = region_at(p->c_scale.data, size_of_scales(p->c_scale, 1, 1));
  out[5] = region_at(p->d_scale.data, size_of_scales(p->d_scale, 1, 1));
}

static Region amax_of(const Product *p) { return region_at(p->amax, p->amax ? sizeof(float) : 0); }

static bool reads_uncomputed(const Product *p) {
  Region factors[FACTORS];
  list_factors(p, factors);
  bool uncomputed = value_of(p->beta) && kernelgate_is_uncomputed(span(&p->c, p->batches));
  for (int i = 0; i < FACTORS; i++)
    uncomputed |= factors[i].size && kernelgate_is_uncomputed(factors[i]);
  return uncomputed || kernelgate_is_uncomputed(span(&p->a, p->batches)) ||
         kernelgate_is_uncomputed(span(&p->b, p->batches)) ||
         kernelgate_is_uncomputed(span(&p->bias, p->batches));
}

/* Records the access to a matrix, in runs of contiguous elements. Streams may share a matrix by
 * rows, by columns or by batches, so the gaps between the runs must not count. */
static void touch_matrix(Matrix m, int64_t batches, int how) {
  if (!m.data || !m.rows || !m.columns) return;
  if (m.row_step != 1) m = transposed(m);
  if (!m.batch_step) batches = 1;
  if (m.column_step == m.rows) {
    m.rows *= m.columns;
    m.columns = 1;
  }
  size_t size = size_of_element(m.type);
  for (int64_t batch = 0; batch < batches; batch++) {
    for (int64_t column = 0; column < m.columns; column++) {
      const char *start = (const char *)m.data + place(&m, batch, 0, column) * (int64_t)size;
      note_touch(region_at(start, m.rows * size), how, "cuBLAS");
    }
  }
}

/* Records the reads of a solve, which leaves the rest of its matrix alone. */
static void touch_triangle(const Product *p) {
  bool flips = p->a.row_step != 1, is_upper = p->is_upper != flips;
  Matrix a = flips ? transposed(p->a) : p->a;
  size_t size = size_of_element(a.type);
  for (int64_t column = 0; column < a.columns; column++) {
    int64_t first = is_upper ? 0 : column + p->has_unit_diagonal;
    int64_t end = is_upper ? column + !p->has_unit_diagonal : a.rows;
    const char *start = (const char *)a.data + place(&a, 0, first, column) * size;
    note_touch(region_at(start, (end - first) * size), TOUCH_READS, "cuBLAS");
  }
}

static void touch_inputs(const Product *p) {
  Region factors[FACTORS];
  list_factors(p, factors);
  for (int i = 0; i < FACTORS; i++) {
    if (factors[i].size) note_touch(factors[i], TOUCH_READS, "cuBLAS");
  }
  if (p->solve) {
    touch_triangle(p);
  } else {
    touch_matrix(p->a, p->batches, TOUCH_READS);
  }
  touch_matrix(p->b, p->batches, TOUCH_READS);
  touch_matrix(p->bias, p->batches, TOUCH_READS);
  if (value_of(p->beta)) touch_matrix(p->c, p->batches, TOUCH_READS);
}

static void compute(const Product *p) {
  Region written = span(&p->d, p->batches);
  bool uncomputed = reads_uncomputed(p);
  bool dense = written.size == p->batches * p->d.rows * p->d.columns * size_of_element(p->d.type);
  if (uncomputed || dense) kernelgate_mark(written, uncomputed);
  touch_inputs(p);
  touch_matrix(p->d, p->batches, TOUCH_WRITES);
  if (p->amax) {
    kernelgate_mark(amax_of(p), uncomputed);
    note_touch(amax_of(p), TOUCH_WRITES, "cuBLAS");
  }
  end_library_kernel();
  (p->solve ? p->solve : multiply)(p);
}

static void run_product(const Work *work) { compute(work->owned); }

static char *describe_extent(const char *verb, Region region) {
  return region.size ? describe_bad_range(verb, (void *)region.start, region.size, true) : NULL;
}

/* Returns why the product's memory is invalid, or NULL. The caller frees the string. */
static char *describe_bad_memory(const Product *p) {
  bool reads_c = p->beta.data || p->beta.value;
  char *reason = describe_extent("writes", span(&p->d, p->batches));
  if (!reason) reason = describe_extent("reads", span(&p->a, p->batches));
  if (!reason) reason = describe_extent("reads", span(&p->b, p->batches));
  if (!reason) reason = describe_extent("reads", span(&p->bias, p->batches));
  if (!reason && reads_c) reason = describe_extent("reads", span(&p->c, p->batches));
  if (!reason) reason = describe_extent("writes", amax_of(p));
  Region factors[FACTORS];
  list_factors(p, factors);
  for (int i = 0; i < FACTORS && !reason; i++)
    reason = describe_extent("reads, for alpha, beta or a scale,", factors[i]);
  return reason;
}

static char *describe_misalignment(const Product *p) {
  const Matrix *matrices[] = {&p->a, &p->b, &p->d};
  for (size_t at = 0; at < sizeof matrices / sizeof *matrices; at++) {
    const Matrix *m = matrices[at];
    size_t needed = (m == &p->d ? p->output_alignment : p->input_alignment);
    if (needed < size_of_element(m->type)) needed = size_of_element(m->type);
    if (m->rows && m->columns && (uintptr_t)m->data % needed)
      return format_text("is given a matrix whose address is no multiple of %zu bytes", needed);
  }
  return NULL;
}

static char *describe_foreign_memory(const Product *p) {
  char *reason = describe_denied_range(current_device(), region_at(p->d.data, 1), true);
  if (!reason) reason = describe_denied_range(current_device(), span(&p->a, 1), false);
  return reason ? reason : describe_denied_range(current_device(), span(&p->b, 1), false);
}

static Region array_of(const Matrix *m, int64_t batches) {
  return region_at(m->data, batches * sizeof(void *));
}

static char *describe_bad_arrays(const Product *p) {
  char *reason = describe_extent("reads", array_of(&p->a, p->batches));
  if (!reason) reason = describe_extent("reads", array_of(&p->b, p->batches));
  return reason ? reason : describe_extent("reads", array_of(&p->d, p->batches));
}

static bool has_uncomputed_arrays(const Product *p) {
  return kernelgate_is_uncomputed(array_of(&p->a, p->batches)) ||
         kernelgate_is_uncomputed(array_of(&p->b, p->batches)) ||
         kernelgate_is_uncomputed(array_of(&p->d, p->batches));
}

/* Returns one batch of a product that has arrays of pointers. */
static Product member_of(const Product *p, int64_t batch) {
  Product one = *p;
  Matrix *matrices[] = {&one.a, &one.b, &one.c, &one.d};
  for (size_t at = 0; at < sizeof matrices / sizeof *matrices; at++)
    matrices[at]->data = ((const void *const *)matrices[at]->data)[batch];
  one.batches = 1;
  one.has_pointer_arrays = false;
  return one;
}

/* The pointers are read only now, since earlier work on the stream may have written them. During a
 * capture they may mean nothing yet, so a bad one is a finding only at a replay. */
static void run_each_batch(const Work *work) {
  const Product *p = work->owned;
  if (has_kernel_died()) return;
  set_replayed_work(NULL);
  if (has_uncomputed_arrays(p)) {
    /* The results could be anywhere. */
    kernelgate_mark((Region){0, UINT64_MAX}, true);
    return;
  }
  const Matrix *matrices[] = {&p->a, &p->b, &p->d};
  for (size_t at = 0; at < sizeof matrices / sizeof *matrices; at++)
    note_touch(array_of(matrices[at], p->batches), TOUCH_READS, "cuBLAS");
  for (int64_t batch = 0; batch < p->batches; batch++) {
    Product one = member_of(p, batch);
    AUTO_FREE char *reason = describe_bad_memory(&one);
    int error = reason ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS;
    if (!reason) reason = describe_misalignment(&one);
    if (reason && working_stream()) trap(error, reason);
    if (reason) return;
    compute(&one);
  }
}

static void preserve_results(const Product *p, void *stream) {
  for (int64_t batch = 0; p->has_pointer_arrays && batch < p->batches; batch++) {
    Product one = member_of(p, batch);
    AUTO_FREE char *reason = describe_bad_memory(&one);
    if (!reason) preserve_results(&one, stream);
  }
  Region written = span(&p->d, p->batches);
  if (!p->has_pointer_arrays) kernelgate_preserve(stream, (void *)written.start, written.size);
  if (p->amax) kernelgate_preserve(stream, p->amax, sizeof *p->amax);
}

int submit_product(const Product *p, void *stream) {
  if (!p->d.rows || !p->d.columns || !p->batches || is_dry_run()) return CUBLAS_STATUS_SUCCESS;
  if (check_stream(stream) ||
      check_same_device(MISUSE_FOREIGN_STREAM, current_device(), device_of_stream(stream)))
    return CUBLAS_STATUS_EXECUTION_FAILED;
  AUTO_FREE char *reason = p->has_pointer_arrays ? describe_bad_arrays(p) : describe_bad_memory(p);
  if (!reason) reason = describe_foreign_memory(p);
  int error = reason ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS;
  if (!reason && !p->has_pointer_arrays) reason = describe_misalignment(p);
  if (reason) {
    /* The call succeeds, and the program sees its kernel's fault at the next wait. */
    trap(error, reason);
    return CUBLAS_STATUS_SUCCESS;
  }
  Work work = {.run = p->has_pointer_arrays ? run_each_batch : run_product, .owned = (void *)p};
  if (capture_of(stream)) {
    preserve_results(p, stream);
    work.owned = duplicate(p, sizeof *p);
  }
  return submit_write(stream, work) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
