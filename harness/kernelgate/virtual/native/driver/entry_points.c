/* The driver: looking up its functions by name. Looking one up is never a finding, though calling
 * it may be. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <string.h>

#include "calls.h"
#include "driver.h"
#include "nvidia.h"
#include "support.h"

/* This library exports the driver's functions with a prefix. `host/exports.py` says why. */
static void *own_function(const char *name, uint64_t flags) {
  static void *self;
  Dl_info own;
  if (!self && dladdr(&self, &own)) self = dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  const char *suffix = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? "_ptsz" : "";
  AUTO_FREE char *symbol = format_text("kernelgate_%s%s", name, suffix);
  void *function = dlsym(self, symbol);
  /* Clear the error, so that a failed lookup does not show in the program's next dlerror. */
  dlerror();
  return function;
}

/* Finds the newest version of the function that the caller's CUDA version has. */
static int look_up(const char *name, void **out, int version, uint64_t flags) {
  /* The table leaves out the functions of other headers, and those that are newer than itself. */
  const char *symbol = fnmatch("*_v[0-9]", name, 0) ? name : NULL;
  bool is_listed = false;
  for (const EntryPoint *each = ENTRY_POINTS; each->name; each++) {
    if (strcmp(each->name, name) != 0) continue;
    if (!is_listed || each->version <= version)
      symbol = each->version <= version ? each->symbol : NULL;
    is_listed = true;
  }
  *out = symbol ? own_function(symbol, flags) : NULL;
  if (*out) return CU_GET_PROC_ADDRESS_SUCCESS;
  return is_listed && !symbol ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                              : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
  if (flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) return CUDA_ERROR_INVALID_VALUE;
  int found = look_up(name, out, version, flags);
  if (status) *status = found;
  return CUDA_SUCCESS;
}

int cuGetProcAddress(const char *name, void **out, int version, uint64_t flags) {
  int code = cuGetProcAddress_v2(name, out, version, flags, NULL);
  return code || *out ? code : CUDA_ERROR_NOT_FOUND;
}
