/* Asks NVIDIA's real runtime for its version and its error strings. */
#define _GNU_SOURCE
#include "real_runtime.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "support.h"

static __thread bool inside;

bool is_inside_real_runtime(void) { return inside; }

static int match_runtime(struct dl_phdr_info *info, UNUSED size_t size, void *path) {
  if (!strstr(info->dlpi_name, "/libcudart")) return false;
  *(const char **)path = info->dlpi_name;
  return true;
}

static void *real_function(const char *name) {
  const char *path = NULL;
  dl_iterate_phdr(match_runtime, &path);
  void *library = path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
  return library ? dlsym(library, name) : NULL;
}

int runtime_version(void) {
  static int known;
  int (*get)(int *) = known ? NULL : real_function("cudaRuntimeGetVersion");
  if (get) {
    inside = true;
    get(&known);
    inside = false;
  }
  return known ? known : CUDA_13_0;
}

static const char *error_text(const char *function, int code) {
  const char *(*get)(int) = real_function(function);
  if (!get) return "refused by kernelgate's virtual GPU";
  inside = true;
  const char *text = get(code);
  inside = false;
  return text;
}

const char *runtime_error_name(int code) { return error_text("cudaGetErrorName", code); }
const char *runtime_error_string(int code) { return error_text("cudaGetErrorString", code); }
