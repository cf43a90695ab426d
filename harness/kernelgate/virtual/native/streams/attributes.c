/* The values that an attribute of a launch or of a stream may have. */
#include "device.h"
#include "streams.h"

static bool is_valid_window(cudaAccessPolicyWindow window) {
  size_t most = device_attribute(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE);
  return window.num_bytes <= most && window.hitRatio >= 0 && window.hitRatio <= 1 &&
         window.missProp != cudaAccessPropertyPersisting;
}

bool is_valid_attribute(int id, const cudaLaunchAttributeValue *value) {
  switch (id) {
    case cudaLaunchAttributeAccessPolicyWindow:
      return is_valid_window(value->accessPolicyWindow);
    case cudaLaunchAttributeSynchronizationPolicy:
      return value->syncPolicy >= cudaSyncPolicyAuto &&
             value->syncPolicy <= cudaSyncPolicyBlockingSync;
    case cudaLaunchAttributeClusterSchedulingPolicyPreference:
      return value->clusterSchedulingPolicyPreference <= cudaClusterSchedulingPolicyLoadBalancing;
    case cudaLaunchAttributeMemSyncDomain:
      return value->memSyncDomain <= cudaLaunchMemSyncDomainRemote;
    case cudaLaunchAttributePreferredSharedMemoryCarveout:
      return value->sharedMemCarveout <= cudaSharedmemCarveoutMaxShared ||
             value->sharedMemCarveout == -1u;
    default:
      return true;
  }
}

bool is_for_streams(int id) {
  return id == cudaLaunchAttributeAccessPolicyWindow ||
         id == cudaLaunchAttributeSynchronizationPolicy ||
         (id >= cudaLaunchAttributePriority && id <= cudaLaunchAttributeMemSyncDomain) ||
         id == cudaLaunchAttributeNvlinkUtilCentricScheduling;
}

const cudaLaunchAttribute *invalid_attribute(const cudaLaunchConfig_t *config) {
  for (unsigned at = 0; at < config->numAttrs; at++) {
    const cudaLaunchAttribute *each = &config->attrs[at];
    if (each->id == cudaLaunchAttributeSynchronizationPolicy ||
        !is_valid_attribute(each->id, &each->val))
      return each;
  }
  return NULL;
}
