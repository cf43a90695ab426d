/* The driver: memory pools and their attributes. */
#include "pools.h"

#include "driver.h"
#include "support.h"

int cuMemPoolCreate(MemoryPool **out, const cudaMemPoolProps *properties) {
  if (!out || !properties || !can_hold_pool(properties->location, properties->allocType) ||
      properties->handleTypes >= 2 * CU_MEM_HANDLE_TYPE_FABRIC)
    return CUDA_ERROR_INVALID_VALUE;
  *out = new_pool(*properties);
  return CUDA_SUCCESS;
}

int cuMemPoolDestroy(MemoryPool *pool) {
  if (!is_usable(pool) || pool->is_default) return CUDA_ERROR_INVALID_VALUE;
  pool->is_destroyed = true;
  return CUDA_SUCCESS;
}

int cuMemGetDefaultMemPool(MemoryPool **out, const CUmemLocation *location, int type) {
  if (!out || !location || !can_hold_pool(*location, type)) return CUDA_ERROR_INVALID_VALUE;
  *out = default_pool(*location, type);
  return CUDA_SUCCESS;
}

int cuMemGetMemPool(MemoryPool **out, const CUmemLocation *location, int type) {
  if (!out || !location || !can_hold_pool(*location, type)) return CUDA_ERROR_INVALID_VALUE;
  *out = current_pool(*location, type);
  return CUDA_SUCCESS;
}

int cuMemSetMemPool(const CUmemLocation *location, int type, MemoryPool *pool) {
  if (!location || !is_usable(pool) || !belongs_to(pool, *location, type))
    return CUDA_ERROR_INVALID_VALUE;
  make_current(pool);
  return CUDA_SUCCESS;
}

int cuDeviceGetDefaultMemPool(MemoryPool **out, int device) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemGetDefaultMemPool(out, &location, cudaMemAllocationTypePinned);
}

int cuDeviceGetMemPool(MemoryPool **out, int device) {
  CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemGetMemPool(out, &location, cudaMemAllocationTypePinned);
}

int cuDeviceSetMemPool(int device, MemoryPool *pool) {
  CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemSetMemPool(&location, cudaMemAllocationTypePinned, pool);
}

static bool is_attribute(int attribute) {
  return attribute >= cudaMemPoolReuseFollowEventDependencies &&
         attribute <= cudaMemPoolAttrUsedMemHigh;
}

/* The attributes before cudaMemPoolAttrReleaseThreshold are flags, and the rest are byte counts. */
static bool is_flag(int attribute) { return attribute < cudaMemPoolAttrReleaseThreshold; }

int cuMemPoolGetAttribute(const MemoryPool *pool, int attribute, void *out) {
  if (!is_usable(pool) || !is_attribute(attribute) || !out) return CUDA_ERROR_INVALID_VALUE;
  LOCKED;
  if (is_flag(attribute)) {
    *(int *)out = pool->attributes[attribute];
  } else {
    *(uint64_t *)out = pool->attributes[attribute];
  }
  return CUDA_SUCCESS;
}

int cuMemPoolSetAttribute(MemoryPool *pool, int attribute, const void *given) {
  if (!is_usable(pool) || !is_attribute(attribute) || !given) return CUDA_ERROR_INVALID_VALUE;
  LOCKED;
  uint64_t *figures = pool->attributes;
  uint64_t value = is_flag(attribute) ? *(const int *)given != 0 : *(const uint64_t *)given;
  /* Setting a high-water mark to zero resets it to the current figure. */
  if (attribute <= cudaMemPoolAttrReleaseThreshold) {
    figures[attribute] = value;
  } else if (attribute == cudaMemPoolAttrReservedMemHigh && !value) {
    figures[attribute] = figures[cudaMemPoolAttrReservedMemCurrent];
  } else if (attribute == cudaMemPoolAttrUsedMemHigh && !value) {
    figures[attribute] = figures[cudaMemPoolAttrUsedMemCurrent];
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

int cuMemPoolTrimTo(MemoryPool *pool, size_t kept) {
  if (!is_usable(pool)) return CUDA_ERROR_INVALID_VALUE;
  trim_pool(pool, kept);
  return CUDA_SUCCESS;
}

static int check_access(const MemoryPool *pool, CUmemAccessDesc access) {
  if (access.location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_NOT_SUPPORTED;
  if (!is_visible(access.location.id)) return CUDA_ERROR_INVALID_DEVICE;
  if (access.flags == cudaMemAccessFlagsProtReadWrite) return CUDA_SUCCESS;
  if (access.flags == cudaMemAccessFlagsProtRead) return CUDA_ERROR_NOT_SUPPORTED;
  if (access.flags != cudaMemAccessFlagsProtNone) return CUDA_ERROR_INVALID_VALUE;
  /* The pool's own device cannot lose its access. */
  bool is_own = belongs_to(pool, access.location, pool->properties.allocType);
  return is_own ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

int cuMemPoolSetAccess(MemoryPool *pool, const CUmemAccessDesc *each, size_t count) {
  int code = is_usable(pool) && (each || !count) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at < count && !code; at++) code = check_access(pool, each[at]);
  for (size_t at = 0; at < count && !code; at++)
    pool->access[each[at].location.id] = each[at].flags;
  return code;
}

int cuMemPoolGetAccess(int *out, const MemoryPool *pool, const CUmemLocation *location) {
  if (!out || !is_usable(pool) || !location ||
      !can_hold_pool(*location, cudaMemAllocationTypePinned))
    return CUDA_ERROR_INVALID_VALUE;
  if (location->type == CU_MEM_LOCATION_TYPE_DEVICE) {
    *out = pool->access[location->id];
  } else {
    bool is_own = belongs_to(pool, *location, pool->properties.allocType);
    *out = is_own ? cudaMemAccessFlagsProtReadWrite : cudaMemAccessFlagsProtNone;
  }
  return CUDA_SUCCESS;
}

/* All the memory that graphs have reserved counts as used, until it is trimmed. */
int cuDeviceGetGraphMemAttribute(int device, unsigned attribute, uint64_t *out) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (attribute > CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) return CUDA_ERROR_INVALID_VALUE;
  bool is_current = attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT ||
                    attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
  int figure = is_current ? cudaMemPoolAttrReservedMemCurrent : cudaMemPoolAttrReservedMemHigh;
  return cuMemPoolGetAttribute(graph_pool(device), figure, out);
}

int cuDeviceSetGraphMemAttribute(int device, int attribute, const uint64_t *value) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (attribute != CU_GRAPH_MEM_ATTR_USED_MEM_HIGH &&
      attribute != CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
    return CUDA_ERROR_INVALID_VALUE;
  return cuMemPoolSetAttribute(graph_pool(device), cudaMemPoolAttrReservedMemHigh, value);
}

int cuDeviceGraphMemTrim(int device) {
  return is_visible(device) ? cuMemPoolTrimTo(graph_pool(device), 0) : CUDA_ERROR_INVALID_DEVICE;
}
