/* The driver: looking up its functions by name. Looking one up is never a finding, though calling
 * it may be. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "driver.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "support.h"

/* This library exports the driver's functions with a prefix. `host/exports.py` says why. */
static void *own_function(const char *name, const char *version, uint64_t flags) {
  static void *self;
  Dl_info own;
  if (!self && dladdr(&self, &own)) self = dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  const char *suffix = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? "_ptsz" : "";
  AUTO_FREE char *symbol = format_text("kernelgate_%s%s%s", name, version, suffix);
  void *function = dlsym(self, symbol);
  /* Clear the error, so that a failed lookup does not show in the program's next dlerror. */
  dlerror();
  return function;
}

/* Returns whether the function's `_v2` came with CUDA 12.3, and takes the data of edges. */
static bool gained_edge_data(const char *name) {
  static const char *const NAMES[] = {
      "cuGraphAddDependencies",
      "cuGraphAddNode",
      "cuGraphGetEdges",
      "cuGraphNodeGetDependencies",
      "cuGraphNodeGetDependentNodes",
      "cuGraphRemoveDependencies",
      "cuStreamUpdateCaptureDependencies",
  };
  for (size_t at = 0; at < sizeof NAMES / sizeof *NAMES; at++) {
    if (strcmp(name, NAMES[at]) == 0) return true;
  }
  return false;
}

/* Returns the suffix of the newest version of the function that the caller's CUDA version has. */
static const char *newest_suffix(const char *name, int version) {
  if (strcmp(name, "cuStreamGetCaptureInfo") == 0 && version >= CUDA_12_3) return "_v3";
  if (strcmp(name, "cuCtxGetDevice") == 0 && version < CUDA_13_0) return "";
  if (strcmp(name, "cuCtxCreate") == 0) return version < CUDA_13_0 ? "_v2" : "_v4";
  if (strcmp(name, "cuGetProcAddress") == 0 && version < CUDA_12_0) return "";
  if (gained_edge_data(name) && version < CUDA_12_3) return "";
  bool changed_in_12 = strstr(name, "KernelNode") || strcmp(name, "cuGraphExecUpdate") == 0;
  return changed_in_12 && version < CUDA_12_0 ? "" : "_v2";
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
  *out = own_function(name, newest_suffix(name, version), flags);
  if (!*out) *out = own_function(name, "", flags);
  if (!status) return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
  *status = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

int cuGetProcAddress(const char *name, void **out, int version, uint64_t flags) {
  return cuGetProcAddress_v2(name, out, version, flags, NULL);
}
