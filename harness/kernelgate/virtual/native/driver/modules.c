/* The driver: loading device code, and finding its kernels and variables. A CUlibrary is a
 * module. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "callers.h"
#include "errors.h"
#include "kernels.h"
#include "streams.h"
#include "support.h"

int cuModuleLoadData(Module **out, const void *image) {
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

/* Returns the file's contents, or NULL unless the file holds a whole image. */
static char *read_image(FILE *file) {
  fseek(file, 0, SEEK_END);
  size_t size = ftell(file);
  rewind(file);
  /* The zeros after the contents terminate PTX text, and complete a header that is cut short. */
  char *image = calloc(1, size + sizeof(Elf64_Ehdr));
  if (image && fread(image, 1, size, file) == size && size_of_image(image) <= size) return image;
  free(image);
  return NULL;
}

int cuModuleLoad(Module **out, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  AUTO_FREE char *image = read_image(file);
  fclose(file);
  return image ? cuModuleLoadData(out, image) : CUDA_ERROR_INVALID_IMAGE;
}

int cuModuleUnload(Module *module) {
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
  return CUDA_SUCCESS;
}

int cuModuleGetFunction(Kernel **out, Module *module, const char *name) {
  if (ask_find_kernel((FindKernel){.module = module->id, .name = name}).error)
    return CUDA_ERROR_NOT_FOUND;
  LOCKED;
  Kernel *kernel = module->kernels;
  while (kernel && strcmp(kernel->name, name) != 0) kernel = kernel->next;
  *out = kernel ? kernel : add_kernel(module, duplicate_text(name));
  return CUDA_SUCCESS;
}

int cuModuleGetGlobal_v2(void **out, size_t *size, Module *module, const char *name) {
  int code = ask_get_variable((GetVariable){.module = module->id, .name = name}).error;
  if (code == CUDA_ERROR_NOT_SUPPORTED)
    return unmodelled_in_driver("cuModuleGetGlobal, in a module whose PTX it lacks");
  if (code) return code;
  Variable *variable = variable_named(module, name);
  char *address = address_of(variable);
  variable->is_output = true;
  if (out) *out = address;
  if (size) *size = variable->size;
  return CUDA_SUCCESS;
}
