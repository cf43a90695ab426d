/* The driver: a context's limits. All devices share them. */
#include "device.h"
#include "driver.h"
#include "kernels.h"
#include "nvidia.h"

enum {
  LEAST_STACK = 1024,
  LARGEST_STACK = 512 << 10,
  STACK_UNIT = 16,
  LARGEST_L2_FETCH = 128,
  /* From this capability on, a kernel cannot wait for the kernels that it has launched. */
  FIRST_WITHOUT_DEVICE_WAITS = 90,
};

/* An H100's defaults. The heap's size is in `device_heap`. */
static size_t limits[CU_LIMIT_MAX] = {
    [CU_LIMIT_STACK_SIZE] = LEAST_STACK,      [CU_LIMIT_PRINTF_FIFO_SIZE] = 8650752,
    [CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH] = 2,    [CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT] = 2048,
    [CU_LIMIT_MAX_L2_FETCH_GRANULARITY] = 64, [CU_LIMIT_PERSISTING_L2_CACHE_SIZE] = 9830400,
};

static size_t *place_of(unsigned limit) {
  return limit == CU_LIMIT_MALLOC_HEAP_SIZE ? &device_heap.size : &limits[limit];
}

static int check_limit(unsigned limit) {
  if (limit >= CU_LIMIT_MAX) return CUDA_ERROR_INVALID_VALUE;
  bool is_gone =
      limit == CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH && device_capability() >= FIRST_WITHOUT_DEVICE_WAITS;
  return is_gone ? CUDA_ERROR_UNSUPPORTED_LIMIT : CUDA_SUCCESS;
}

static bool is_allowed(unsigned limit, size_t value) {
  switch (limit) {
    case CU_LIMIT_STACK_SIZE:
      return value <= LARGEST_STACK;
    case CU_LIMIT_MALLOC_HEAP_SIZE:
      return !device_heap.is_used;
    case CU_LIMIT_MAX_L2_FETCH_GRANULARITY:
      return value <= LARGEST_L2_FETCH;
    case CU_LIMIT_PERSISTING_L2_CACHE_SIZE:
      return value <= (size_t)device_attribute(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE);
    default:
      return true;
  }
}

int cuCtxGetLimit(size_t *out, unsigned limit) {
  int code = check_limit(limit);
  if (!code) *out = *place_of(limit);
  return code;
}

int cuCtxSetLimit(unsigned limit, size_t value) {
  int code = check_limit(limit);
  if (code || !is_allowed(limit, value)) return code ? code : CUDA_ERROR_INVALID_VALUE;
  if (limit == CU_LIMIT_STACK_SIZE) {
    value = (value + STACK_UNIT - 1) / STACK_UNIT * STACK_UNIT;
    /* A real device must be idle to reallocate its stacks, so a new size waits for all work. */
    if (value != limits[limit]) host_waits_for_all();
  }
  *place_of(limit) = value;
  return CUDA_SUCCESS;
}
