/* The driver: making contexts current, and their flags. */
#include "captures.h"
#include "contexts.h"
#include "device.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "pools.h"
#include "support.h"

/* At most one way of scheduling may be asked for. */
bool are_context_flags(unsigned flags) {
  unsigned scheduling = flags & CU_CTX_SCHED_MASK;
  return flags <= CU_CTX_FLAGS_MASK && !(scheduling & (scheduling - 1));
}

int cuDevicePrimaryCtxRetain(Context **out, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  LOCKED;
  *out = primary_context(device);
  (*out)->references++;
  return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  LOCKED;
  Context *context = primary_context(device);
  if (!context->references) return CUDA_ERROR_INVALID_CONTEXT;
  context->references--;
  return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = primary_context(device)->flags;
  *is_active = primary_context(device)->references > 0;
  return CUDA_SUCCESS;
}

int cuCtxGetCurrent(Context **out) {
  *out = current_context();
  return CUDA_SUCCESS;
}

int cuCtxSetCurrent(Context *context) {
  set_context(context);
  return CUDA_SUCCESS;
}

int cuCtxPushCurrent_v2(Context *context) {
  if (context) push_context(context);
  return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuCtxPopCurrent_v2(Context **out) {
  Context *popped = pop_context();
  if (out) *out = popped;
  return popped ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

int cuCtxCreate_v2(Context **out, unsigned flags, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (!are_context_flags(flags)) return CUDA_ERROR_INVALID_VALUE;
  Context context = {.device = device, .flags = flags};
  *out = duplicate(&context, sizeof context);
  return cuCtxPushCurrent_v2(*out);
}

int cuCtxCreate_v3(Context **out, UNUSED void *affinities, int count, unsigned flags, int device) {
  if (count) return unmodelled_in_driver("a context with an execution affinity");
  return cuCtxCreate_v2(out, flags, device);
}

int cuCtxCreate_v4(Context **out, const CUctxCreateParams *options, unsigned flags, int device) {
  if (options && options->cigParams) return unmodelled_in_driver("a context for graphics");
  return cuCtxCreate_v3(out, NULL, options ? options->numExecAffinityParams : 0, flags, device);
}

int cuCtxDestroy_v2(Context *context) {
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  if (context->is_primary || context->is_destroyed) return CUDA_ERROR_INVALID_CONTEXT;
  context->is_destroyed = true;
  if (context == current_context()) pop_context();
  return CUDA_SUCCESS;
}

int cuCtxGetDevice_v2(int *out, const Context *context) {
  *out = context ? context->device : current_device();
  return context ? CUDA_SUCCESS : check_context();
}

int cuCtxGetDevice(int *out) { return cuCtxGetDevice_v2(out, NULL); }

int cuCtxSynchronize(void) {
  int code = check_device_wait();
  if (code) return code;
  host_waits_for_all();
  shrink_pools();
  return notice_fault();
}

int cuCtxSynchronize_v2(const Context *context) {
  int code = context ? CUDA_SUCCESS : check_context();
  return code ? code : cuCtxSynchronize();
}

/* The preference changes no result, and only a kernel's own counts towards its occupancy. */
int cuCtxSetCacheConfig(unsigned config) {
  return config > CU_FUNC_CACHE_PREFER_EQUAL ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
