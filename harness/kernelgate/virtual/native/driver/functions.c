/* The driver: a kernel's name and attributes. A CUkernel is its CUfunction. */
#include <stdlib.h>

#include "calls.h"
#include "device.h"
#include "driver.h"
#include "kernels.h"

enum {
  FIRST_SETTABLE = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
  LAST_ATTRIBUTE = CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
};

int cuKernelGetFunction(Kernel **out, const void *key) {
  *out = kernel_of(key);
  return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

int cuFuncGetName(const char **out, const void *key) {
  Kernel *kernel = kernel_of(key);
  if (!kernel) return CUDA_ERROR_INVALID_HANDLE;
  *out = kernel->name;
  return CUDA_SUCCESS;
}

int cuFuncGetAttribute(int *out, unsigned attribute, const void *key) {
  if (attribute > LAST_ATTRIBUTE) return CUDA_ERROR_INVALID_VALUE;
  FunctionAttributes all;
  int code = query_attributes(key, &all);
  if (code) return code;
  const int values[] = {
      [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = all.max_threads_per_block,
      [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = all.shared_size_bytes,
      [CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES] = all.const_size_bytes,
      [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = all.local_size_bytes,
      [CU_FUNC_ATTRIBUTE_NUM_REGS] = all.num_regs,
      [CU_FUNC_ATTRIBUTE_PTX_VERSION] = all.ptx_version,
      [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = all.binary_version,
      [CU_FUNC_ATTRIBUTE_CACHE_MODE_CA] = all.cache_mode_ca,
      [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = all.max_dynamic_shared_size_bytes,
      [CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = all.preferred_shared_memory_carveout,
      [CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET] = all.cluster_size_must_be_set,
      [CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH] = all.required_cluster_width,
      [CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT] = all.required_cluster_height,
      [CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH] = all.required_cluster_depth,
      [CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = all.non_portable_cluster_size_allowed,
      [CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE] =
          all.cluster_scheduling_policy_preference,
  };
  *out = values[attribute];
  return CUDA_SUCCESS;
}

int cuFuncSetAttribute(const void *key, int attribute, int value) {
  bool is_policy = attribute == CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;
  if (attribute < FIRST_SETTABLE || attribute > LAST_ATTRIBUTE) return CUDA_ERROR_INVALID_VALUE;
  ensure_runtime_context();
  if (attribute == CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET ||
      (is_policy && (unsigned)value > cudaClusterSchedulingPolicyLoadBalancing))
    return CUDA_ERROR_INVALID_VALUE;
  /* Libraries opt in to shared memory as they load, and a --fast build has no kernel to check the
   * request against. */
  const char *fast = getenv("KERNELGATE_NO_DEVICE_CODE");
  return fast && *fast ? CUDA_SUCCESS : set_attribute(key, attribute, value);
}

int cuKernelGetAttribute(int *out, unsigned attribute, const void *key, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  ON_DEVICE(device);
  return cuFuncGetAttribute(out, attribute, key);
}

int cuKernelSetAttribute(int attribute, int value, const void *key, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  ON_DEVICE(device);
  return cuFuncSetAttribute(key, attribute, value);
}
