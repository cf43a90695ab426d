/* The driver: tensor maps. No kernel that reads one is run, so it holds its address alone. */
#include <string.h>

#include "device.h"
#include "nvidia.h"
#include "support.h"

enum { HIGHEST_RANK = 5, ADDRESS_ALIGNMENT = 16 };

int cuTensorMapEncodeTiled(CUtensorMap *map, UNUSED int type, unsigned rank, void *address) {
  if (!device_attribute(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED))
    return CUDA_ERROR_NOT_SUPPORTED;
  if (rank < 1 || rank > HIGHEST_RANK) return CUDA_ERROR_INVALID_VALUE;
  if ((uintptr_t)address % ADDRESS_ALIGNMENT) return CUDA_ERROR_INVALID_VALUE;
  memcpy(memset(map, 0, sizeof *map), &address, sizeof address);
  return CUDA_SUCCESS;
}
