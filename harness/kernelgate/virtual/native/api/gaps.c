/* Reports gaps, and stands in for the functions that exports.toml does not list as modelled. */
#include "callers.h"
#include "dry_runs.h"
#include "errors.h"
#include "hook.h"
#include "nvidia.h"
#include "real_runtime.h"
#include "support.h"

static void report(const char *name, GapKind kind) {
  static const char *const ctypes[] = {"libffi", NULL};
  const char *entry;
  AUTO_FREE char *library = calling_library(ctypes, &entry);
  SiteBuffer buffer;
  Site site = locate(HOOK_LOCATE, 0, &buffer);
  Unmodelled gap = {.name = name, .library = library, .entry = entry, .site = site, .kind = kind};
  tell_unmodelled(gap, WAIT);
}

void report_gap(const char *name) { report(name, GAP_API); }

void report_internal_error(const char *what) {
  Site site = {.test = running_test()};
  tell_internal_error((InternalError){.what = what, .site = site}, WAIT);
}

void report_unregistered(void) {
  report("a kernel or variable that was never registered", GAP_UNREGISTERED);
}

static int unmodelled(const char *name, int code) {
  if (is_dry_run()) return kernelgate_stop_dry_run(0);
  if (!is_inside_real_runtime()) report_gap(name);
  return code;
}

int unmodelled_in_runtime(const char *name) {
  return runtime_result(unmodelled(name, cudaErrorNotSupported));
}
int unmodelled_in_driver(const char *name) { return unmodelled(name, CUDA_ERROR_NOT_SUPPORTED); }
int unmodelled_in_nvml(const char *name) { return unmodelled(name, NVML_ERROR_NOT_SUPPORTED); }
int unmodelled_in_cublas(const char *name) { return unmodelled(name, CUBLAS_STATUS_NOT_SUPPORTED); }
int unmodelled_in_nccl(const char *name) { return unmodelled(name, ncclInvalidUsage); }

/* Implements the functions that exports.toml lists as `accepted`. Success is zero in all the
 * libraries. */
int accept_call(void) { return CUDA_SUCCESS; }

/* Implements the functions that exports.toml lists as `no_sensor`. */
int refuse_sensor(void) { return NVML_ERROR_NOT_SUPPORTED; }
