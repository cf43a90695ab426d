/* The driver: streams, and host functions on them. */
#include "calls.h"
#include "captures.h"
#include "dependents.h"
#include "device.h"
#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "pools.h"
#include "protection.h"
#include "support.h"

enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

static int clamped(int priority) {
  if (priority > LEAST_PRIORITY) return LEAST_PRIORITY;
  return priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
}

int cuStreamCreateWithPriority(void **out, unsigned flags, int priority) {
  if (flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  int code = require_context();
  if (code) return code;
  Stream stream = {.flags = flags,
                   .priority = clamped(priority),
                   .device = current_device(),
                   .context = current_context()};
  *out = new_stream(stream);
  return CUDA_SUCCESS;
}

int cuStreamCreate(void **out, unsigned flags) {
  return cuStreamCreateWithPriority(out, flags, LEAST_PRIORITY);
}

/* The Stream is never freed, since events and graphs may still point at it. */
int cuStreamDestroy_v2(void *stream) {
  if ((uintptr_t)stream <= CU_STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
  abandon_capture(stream);
  clear_prerequisites(&stream_of(stream)->next);
  retire_stream(stream_of(stream));
  return CUDA_SUCCESS;
}

static int check_still_valid(void *stream) {
  return capture_of(stream) ? check_stream(stream) : check_stream_context(stream);
}

int cuStreamGetPriority(void *stream, int *out) {
  *out = stream_of(stream)->priority;
  return check_still_valid(stream);
}

int cuStreamGetCtx(void *stream, Context **out) {
  *out = stream_of(stream)->context ?: current_context();
  return check_still_valid(stream);
}

int cuStreamGetCtx_v2(void *stream, Context **out, void **green_context) {
  if (green_context) *green_context = NULL;
  return cuStreamGetCtx(stream, out);
}

/* Only the priority can be seen again. The other attributes change no result. */
int cuStreamSetAttribute(void *stream, int id, const cudaLaunchAttributeValue *value) {
  if (!is_for_streams(id)) return CUDA_ERROR_INVALID_VALUE;
  int code = is_runtime_call() ? require_context() : check_stream_context(stream);
  if (code || !is_valid_attribute(id, value)) return code ? code : CUDA_ERROR_INVALID_VALUE;
  if (id == cudaLaunchAttributePriority) stream_of(stream)->priority = clamped(value->priority);
  return CUDA_SUCCESS;
}

int cuStreamGetFlags(void *stream, unsigned *out) {
  *out = stream_of(stream)->flags;
  return check_not_captured(stream);
}

int cuStreamGetId(void *stream, uint64_t *out) {
  *out = (uintptr_t)stream_of(stream);
  return check_not_captured(stream);
}

int cuStreamGetDevice(void *stream, int *out) {
  *out = device_of_stream(stream);
  return check_not_captured(stream);
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = LEAST_PRIORITY;
  if (greatest) *greatest = GREATEST_PRIORITY;
  return CUDA_SUCCESS;
}

int cuStreamSynchronize(void *stream) {
  int code = check_not_captured(stream);
  if (!code) code = check_stream(stream);
  if (!code) code = check_unsafe_call();
  if (code) return code;
  kernelgate_wait_for(stream);
  shrink_pools();
  return notice_fault();
}

/* A host function may tell the rest of the program that the stream has come this far, so it counts
 * as the host waiting for the stream. */
static void run_host_function(const Work *work) {
  host_waits_for(&working_stream()->known);
  kernelgate_act_as_host();
  work->host.fn(work->host.userData);
  kernelgate_act_as_device();
}

Work host_work(CUDA_HOST_NODE_PARAMS call) {
  return (Work){.run = run_host_function, .type = CU_GRAPH_NODE_TYPE_HOST, .host = call};
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
  int code = check_stream(stream);
  if (!code) submit(stream, host_work((CUDA_HOST_NODE_PARAMS){function, data}));
  return code;
}

int cuStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *data,
                        unsigned flags) {
  int code = flags ? CUDA_ERROR_INVALID_VALUE : check_not_captured(stream);
  if (!code) code = check_stream(stream);
  if (code) return code;
  kernelgate_wait_for(stream);
  kernelgate_act_as_host();
  callback(stream, current_fault(), data);
  kernelgate_act_as_device();
  return CUDA_SUCCESS;
}
