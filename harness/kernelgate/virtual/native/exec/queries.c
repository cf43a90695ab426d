/* The queries and attribute settings that host code makes on a kernel before a launch. */
#include "errors.h"
#include "hook.h"
#include "kernels.h"

int report_if_refused(Decision decision) {
  if (decision.error && decision.decision_id) {
    SiteBuffer buffer;
    tell_launch_event(
        (LaunchEvent){.decision_id = decision.decision_id, .site = locate(HOOK_LOCATE, 0, &buffer)},
        WAIT);
  }
  return decision.error;
}

static int unregistered(void) {
  report_unregistered();
  return CUDA_ERROR_INVALID_HANDLE;
}

int query_attributes(const void *key, FunctionAttributes *out) {
  Kernel *kernel = kernel_of(key);
  *out = (FunctionAttributes){0};
  if (!kernel) return unregistered();
  AttributesReply reply = ask_get_attributes((GetAttributes){.kernel = state_of(kernel)});
  *out = reply.attributes;
  return report_if_refused(reply.decision);
}

static void keep_attribute(KernelState *state, int attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) state->dynamic_shared = value;
  if (attribute == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) state->cluster.x = value;
  if (attribute == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT) state->cluster.y = value;
  if (attribute == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH) state->cluster.z = value;
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
    state->large_clusters = value;
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) state->carveout = value;
  if (attribute == CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
    state->cluster_policy = value;
}

int set_attribute(const void *key, int attribute, int value) {
  Kernel *kernel = kernel_of(key);
  if (!kernel) return unregistered();
  SetAttribute question = {.kernel = state_of(kernel), .attribute = attribute, .value = value};
  int code = report_if_refused(ask_set_attribute(question));
  if (!code) keep_attribute(&kernel->states[device_for(kernel)], attribute, value);
  return code;
}

int cuFuncSetCacheConfig(const void *key, unsigned config) {
  Kernel *kernel = kernel_of(key);
  if (config > CU_FUNC_CACHE_PREFER_EQUAL) return CUDA_ERROR_INVALID_VALUE;
  /* The call changes no result of a kernel, so one that --fast has left out is no gap. */
  if (!kernel) return CUDA_SUCCESS;
  state_of(kernel);
  kernel->states[device_for(kernel)].cache_config = config;
  return CUDA_SUCCESS;
}

int query_occupancy(const void *key, int threads, size_t dynamic_shared, OccupancyReply *out) {
  Kernel *kernel = kernel_of(key);
  *out = (OccupancyReply){0};
  if (!kernel) return unregistered();
  if (threads <= 0) return CUDA_ERROR_INVALID_VALUE;
  Occupancy question = {
      .kernel = state_of(kernel), .threads = threads, .dynamic_shared = dynamic_shared};
  *out = ask_occupancy(question);
  return report_if_refused(out->decision);
}

static ClustersReply query_clusters(const void *key, const cudaLaunchConfig_t *config) {
  Shape shape = shape_of(config, THROUGH_DRIVER);
  Kernel *kernel = kernel_of(key);
  if (!kernel) return (ClustersReply){.decision = {.error = unregistered()}};
  return ask_clusters((Clusters){.kernel = state_of(kernel), .shape = shape});
}

int query_active_clusters(const void *key, const cudaLaunchConfig_t *config, int *out) {
  ClustersReply reply = query_clusters(key, config);
  *out = reply.active;
  return report_if_refused(reply.decision) ?: reply.shape_error;
}

int query_largest_cluster(const void *key, const cudaLaunchConfig_t *config, int *out) {
  ClustersReply reply = query_clusters(key, config);
  *out = reply.largest;
  return report_if_refused(reply.decision) ?: reply.shape_error;
}
