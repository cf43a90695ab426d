/* The driver: contexts. Each device has one context, and some context is always current. */
#include <stdlib.h>

#include "captures.h"
#include "device.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "pools.h"
#include "support.h"

/* An entry of a thread's context stack: the device that was current before one push. */
typedef struct Pushed {
  struct Pushed *below;
  int device;
} Pushed;

static __thread Pushed *context_stack;

static size_t limits[CU_LIMIT_MAX] = {
    [CU_LIMIT_STACK_SIZE] = 1024,
    [CU_LIMIT_PRINTF_FIFO_SIZE] = 8650752,
    [CU_LIMIT_MALLOC_HEAP_SIZE] = 8388608,
};

int cuCtxGetLimit(size_t *out, unsigned limit) {
  if (limit >= CU_LIMIT_MAX) return CUDA_ERROR_INVALID_VALUE;
  *out = limits[limit];
  return CUDA_SUCCESS;
}

int cuCtxSetLimit(unsigned limit, size_t value) {
  if (limit >= CU_LIMIT_MAX) return CUDA_ERROR_INVALID_VALUE;
  /* A real device must be idle to reallocate its stacks, so a new size waits for all work. */
  if (limit == CU_LIMIT_STACK_SIZE && value != limits[limit]) host_waits_for_all();
  limits[limit] = value;
  return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **out, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  *out = handle_of(device);
  return CUDA_SUCCESS;
}

int cuCtxGetCurrent(void **out) {
  *out = handle_of(current_device());
  return CUDA_SUCCESS;
}

int cuCtxSetCurrent(void *context) {
  if (device_of(context) != NO_DEVICE) set_current_device(device_of(context));
  return CUDA_SUCCESS;
}

int cuCtxPushCurrent_v2(void *context) {
  Pushed pushed = {.below = context_stack, .device = current_device()};
  context_stack = duplicate(&pushed, sizeof pushed);
  return cuCtxSetCurrent(context);
}

/* Popping an empty stack makes the first device current. */
int cuCtxPopCurrent_v2(void **out) {
  if (out) cuCtxGetCurrent(out);
  Pushed *top = context_stack;
  set_current_device(top ? top->device : 0);
  if (top) context_stack = top->below;
  free(top);
  return CUDA_SUCCESS;
}

int cuCtxCreate_v2(void **out, UNUSED unsigned flags, int device) {
  int code = cuDevicePrimaryCtxRetain(out, device);
  return code ? code : cuCtxPushCurrent_v2(*out);
}

int cuCtxCreate_v3(void **out, UNUSED void *options, UNUSED int count, unsigned flags, int device) {
  return cuCtxCreate_v2(out, flags, device);
}

int cuCtxCreate_v4(void **out, UNUSED void *options, unsigned flags, int device) {
  return cuCtxCreate_v2(out, flags, device);
}

int cuCtxGetDevice(int *out) {
  *out = current_device();
  return CUDA_SUCCESS;
}

int cuCtxGetDevice_v2(int *out, void *context) {
  *out = device_of(context) == NO_DEVICE ? current_device() : device_of(context);
  return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxGetState(UNUSED int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = true;
  return CUDA_SUCCESS;
}

int cuCtxSynchronize(void) {
  int code = check_device_wait();
  if (code) return code;
  host_waits_for_all();
  shrink_pools();
  return notice_fault();
}
