/* The driver: loading device code, and finding its kernels and variables. A CUlibrary is a
 * module. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "callers.h"
#include "calls.h"
#include "device.h"
#include "errors.h"
#include "kernels.h"
#include "streams.h"
#include "support.h"

int cuLibraryLoadData(Module **out, const void *image) {
  static const char *const nothing[] = {NULL};
  AUTO_FREE char *library = calling_library(nothing, NULL);
  Module *module = new_module(image);
  int code = report_if_refused(send_module(module, library));
  if (code) {
    free(module);
  } else {
    *out = module;
  }
  return code;
}

int cuLibraryLoadFromFile(Module **out, const char *path) {
  if (access(path, R_OK)) return CUDA_ERROR_FILE_NOT_FOUND;
  size_t size;
  AUTO_FREE char *image = read_file(path, &size);
  if (!image || size_of_image(image) > size) return CUDA_ERROR_INVALID_IMAGE;
  return cuLibraryLoadData(out, image);
}

/* A library serves every device, and a module only the current one. */
static int bind_to_device(Module **loaded, int code) {
  if (code) return code;
  (*loaded)->is_bound = true;
  (*loaded)->device = current_device();
  return CUDA_SUCCESS;
}

int cuModuleLoadData(Module **out, const void *image) {
  return bind_to_device(out, cuLibraryLoadData(out, image));
}

int cuModuleLoad(Module **out, const char *path) {
  return bind_to_device(out, cuLibraryLoadFromFile(out, path));
}

int cuModuleUnload(Module *module) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  if (module->is_bound && current_fault()) return current_fault();
  host_waits_for_all();
  module->unloaded = true;
  return CUDA_SUCCESS;
}

int cuModuleGetLoadingMode(int *out) {
  *out = CU_MODULE_LAZY_LOADING;
  return CUDA_SUCCESS;
}

int cuLibraryGetModule(Module **out, Module *library) {
  *out = library;
  return library ? check_context() : CUDA_ERROR_INVALID_HANDLE;
}

int cuFuncGetModule(Module **out, const void *key) {
  Kernel *kernel = kernel_of(key);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  *out = kernel->module;
  return CUDA_SUCCESS;
}

int cuModuleGetFunction(Kernel **out, Module *module, const char *name) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  if (ask_find_kernel((FindKernel){.module = id_of(module), .name = name}).error)
    return CUDA_ERROR_NOT_FOUND;
  LOCKED;
  Kernel *kernel = module->kernels;
  while (kernel && strcmp(kernel->name, name) != 0) kernel = kernel->next;
  *out = kernel ? kernel : add_kernel(module, duplicate_text(name));
  return CUDA_SUCCESS;
}

/* Returns how many kernels the module has, and puts the first `room` of them in `out`. */
static unsigned list_kernels(Kernel **out, unsigned room, Module *module) {
  Text reply = ask_list_kernels((ListKernels){.module = id_of(module)});
  AUTO_FREE char *names = duplicate_text(reply.value);
  char *rest = names;
  unsigned count = 0;
  for (char *name; (name = strsep(&rest, " ")) && *name; count++) {
    if (count < room) cuModuleGetFunction(&out[count], module, name);
  }
  return count;
}

int cuModuleGetFunctionCount(unsigned *out, Module *module) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = list_kernels(NULL, 0, module);
  return CUDA_SUCCESS;
}

int cuModuleEnumerateFunctions(Kernel **out, unsigned room, Module *module) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  if (room && !out) return CUDA_ERROR_INVALID_VALUE;
  list_kernels(out, room, module);
  return CUDA_SUCCESS;
}

int cuFuncGetParamInfo(const void *key, size_t index, size_t *offset, size_t *size) {
  Kernel *kernel = kernel_of(key);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  ParameterReply reply =
      ask_get_parameter((GetParameter){.kernel_id = state_of(kernel).id, .number = index});
  if (reply.error == CUDA_ERROR_NOT_SUPPORTED)
    return unmodelled_in_driver("cuFuncGetParamInfo, for a kernel whose PTX it lacks");
  if (!reply.error && offset) *offset = reply.offset;
  if (!reply.error && size) *size = reply.size;
  return reply.error;
}

static int get_variable(void **out, size_t *size, Module *module, const char *name,
                        bool must_be_managed) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  int code = module->is_bound ? current_fault() : require_context();
  if (code) return code;
  if (!name || (!out && !size)) return CUDA_ERROR_INVALID_VALUE;
  VariableReply reply = ask_get_variable((GetVariable){.module = id_of(module), .name = name});
  if (reply.error == CUDA_ERROR_NOT_SUPPORTED && !reply.size)
    return unmodelled_in_driver("cuModuleGetGlobal, in a module that it cannot read");
  if (reply.error == CUDA_ERROR_NOT_FOUND || (must_be_managed && !reply.is_managed))
    return CUDA_ERROR_NOT_FOUND;
  Variable *variable = variable_named(module, name);
  char *address = address_of(variable);
  variable->is_output = true;
  if (out) *out = address;
  if (size) *size = variable->size;
  return CUDA_SUCCESS;
}

int cuModuleGetGlobal_v2(void **out, size_t *size, Module *module, const char *name) {
  return get_variable(out, size, module, name, false);
}

int cuLibraryGetManaged(void **out, size_t *size, Module *library, const char *name) {
  return get_variable(out, size, library, name, true);
}
