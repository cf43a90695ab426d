/* The tracer reports each launch on a real GPU, as CUPTI sees it, and changes nothing. The driver
 * loads the tracer through CUDA_INJECTION64_PATH. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "callers.h"
#include "hook.h"
#include "nvidia.h"
#include "support.h"

/* NVIDIA's own functions. cudaFuncGetName is NULL if the runtime lacks it, or is not loaded
 * globally. */
static int (*cuFuncGetAttribute)(int *out, int attribute, const void *function);
static int (*cuKernelGetFunction)(const void **out, const void *kernel);
static int (*cudaFuncGetName)(const char **out, const void *function);

/* Adds the call's result, its library and its call site to `saw`, and tells the device server. */
static void report(const CUpti_CallbackData *call, Saw saw) {
  static const char *const plumbing[] = {"libcupti", "libcuda.so", "libcudart", NULL};
  AUTO_FREE char *library = calling_library(plumbing, NULL);
  SiteBuffer buffer;
  saw.library = library;
  saw.error = *call->functionReturnValue;
  saw.site = locate(HOOK_LOCATE, 0, &buffer);
  tell_saw(saw, saw.error ? WAIT : GO_ON);
}

static void report_launch(const CUpti_CallbackData *call, dim3 grid, dim3 block, size_t shared) {
  Saw saw = {
      .launched = true,
      .kernel = call->symbolName,
      .grid = {grid.x, grid.y, grid.z},
      .block = {block.x, block.y, block.z},
      .shared = shared,
  };
  report(call, saw);
}

/* `handle` is a CUfunction, or a CUkernel that has a function in this context. */
static size_t static_shared_memory(const void *handle) {
  int bytes = 0;
  const void *function;
  if (cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle) != CUDA_SUCCESS &&
      cuKernelGetFunction(&function, handle) == CUDA_SUCCESS) {
    cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  }
  return bytes;
}

/* The driver has three structs that give a launch's shape in fields of these names. */
#define REPORT_DRIVER_LAUNCH(call, function, shape)                                    \
  report_launch(call, (dim3){(shape)->gridDimX, (shape)->gridDimY, (shape)->gridDimZ}, \
                (dim3){(shape)->blockDimX, (shape)->blockDimY, (shape)->blockDimZ},    \
                (shape)->sharedMemBytes + static_shared_memory(function))

/* Reports the driver call if it was a launch, and returns whether it was. */
static bool after_driver_call(const CUpti_CallbackData *call) {
  if (starts_with(call->functionName, "cuLaunchKernelEx")) {
    const cuLaunchKernelEx_params *given = call->functionParams;
    REPORT_DRIVER_LAUNCH(call, given->f, given->config);
  } else if (starts_with(call->functionName, "cuLaunchKernel")) {
    const cuLaunchKernel_params *given = call->functionParams;
    REPORT_DRIVER_LAUNCH(call, given->f, given);
  } else if (starts_with(call->functionName, "cuLaunchCooperativeKernel")) {
    const cuLaunchCooperativeKernel_params *given = call->functionParams;
    REPORT_DRIVER_LAUNCH(call, given->f, given);
  } else {
    return false;
  }
  return true;
}

static const char *name_of(const void *host_function) {
  const char *name = NULL;
  Dl_info info;
  if (cudaFuncGetName && cudaFuncGetName(&name, host_function) == cudaSuccess) return name;
  return dladdr(host_function, &info) ? info.dli_sname : NULL;
}

/* Reports the launches and shared-memory opt-ins that the runtime refuses by itself, since those
 * never reach the driver. */
static void after_runtime_call(const CUpti_CallbackData *call) {
  const char *name = call->functionName + strspn(call->functionName, "_");
  if (starts_with(name, "cudaLaunchKernelExC")) {
    const cudaLaunchKernelExC_v11060_params *given = call->functionParams;
    if (*call->functionReturnValue == cudaSuccess) return;
    report_launch(call, given->config->gridDim, given->config->blockDim,
                  given->config->dynamicSmemBytes);
  } else if (starts_with(name, "cudaLaunchKernel") ||
             starts_with(name, "cudaLaunchCooperativeKernel")) {
    const cudaLaunchKernel_v7000_params *given = call->functionParams;
    if (*call->functionReturnValue == cudaSuccess) return;
    report_launch(call, given->gridDim, given->blockDim, given->sharedMem);
  } else if (starts_with(name, "cudaFuncSetAttribute")) {
    const cudaFuncSetAttribute_v9000_params *given = call->functionParams;
    if (*call->functionReturnValue == cudaSuccess) return;
    if (given->attr != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    report(call, (Saw){.launched = false, .kernel = name_of(given->func), .shared = given->value});
  }
}

static void on_call(UNUSED void *data, int domain, UNUSED unsigned id,
                    const CUpti_CallbackData *call) {
  /* `busy` keeps the tracer's own calls from being traced. `launched` says whether the runtime call
   * that is under way has made a launch through the driver. */
  static __thread bool busy, launched;
  if (busy) return;
  busy = true;
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    if (call->callbackSite == CUPTI_API_EXIT && after_driver_call(call)) launched = true;
  } else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    if (call->callbackSite == CUPTI_API_ENTER) {
      launched = false;
    } else if (!launched) {
      after_runtime_call(call);
    }
  }
  busy = false;
}

/* Returns the CUPTI that the program has loaded, or else the one that KERNELGATE_CUPTI names. */
static void *open_cupti(void) {
  const char *ours = getenv("KERNELGATE_CUPTI");
  void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
  if (!cupti) cupti = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
  if (!cupti && ours) cupti = dlopen(ours, RTLD_NOW);
  return cupti;
}

static bool follow_calls(void *cupti) {
  int (*subscribe)(void **subscriber, void *callback, void *data) = dlsym(cupti, "cuptiSubscribe");
  int (*enable)(unsigned on, void *subscriber, int domain) = dlsym(cupti, "cuptiEnableDomain");
  void *subscriber;
  return subscribe && subscribe(&subscriber, on_call, NULL) == CUPTI_SUCCESS &&
         enable(true, subscriber, CUPTI_CB_DOMAIN_DRIVER_API) == CUPTI_SUCCESS &&
         enable(true, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API) == CUPTI_SUCCESS;
}

int InitializeInjection(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  void *cupti = open_cupti();
  cuFuncGetAttribute = dlsym(driver, "cuFuncGetAttribute");
  cuKernelGetFunction = dlsym(driver, "cuKernelGetFunction");
  cudaFuncGetName = dlsym(RTLD_DEFAULT, "cudaFuncGetName");
  if (!cupti || !follow_calls(cupti)) tell_untraced(GO_ON);
  return true;
}
