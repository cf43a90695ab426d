/* The driver: TMA tensor maps, with the real driver's limits on them. */
#include <string.h>

#include "device.h"
#include "emulator.h"
#include "nvidia.h"
#include "support.h"

/* These values match the driver's tensor map enums, which count from zero in this order. */
enum { FIRST_FLOAT = 6, FOUR_BITS = 13, FOUR_BITS_PADDED, SIX_BITS_PADDED, TYPES };
enum { NOT_INTERLEAVED, INTERLEAVED_BY_16, INTERLEAVED_BY_32, INTERLEAVES };
enum { SWIZZLE_32 = 1, SWIZZLE_128 = 3, SWIZZLES = 7, PROMOTIONS = 4, FILLS = 2 };
enum { UNIT = 16, LARGEST_BOX = 256, LARGEST_STEP = 8, MAP_ALIGNMENT = 64 };

static const uint8_t BITS[TYPES] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8};

static bool is_known(const TensorMap *map, uint64_t rank, uint64_t promotion) {
  int major = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  bool is_new = map->type >= FOUR_BITS || map->swizzle > SWIZZLE_128;
  return map->type < TYPES && map->interleave < INTERLEAVES && map->swizzle < SWIZZLES &&
         promotion < PROMOTIONS && map->fills_nans < FILLS && rank >= (map->interleave ? 3 : 1) &&
         rank <= TENSOR_RANKS && (major > 9 || !is_new);
}

static bool fits(const TensorMap *map) {
  bool is_padded = map->type >= FOUR_BITS_PADDED;
  uint64_t alignment = map->interleave == INTERLEAVED_BY_32 || is_padded ? 2 * UNIT : UNIT,
           all = map->address;
  uint64_t width = map->box[0] * BITS[map->type], bits = width;
  for (int axis = 0; axis <= map->last_axis; axis++) {
    if (map->box[axis] - 1 >= LARGEST_BOX || map->steps[axis] - 1 >= LARGEST_STEP) return false;
    if (axis && map->strides[axis - 1] >> 40) return false;
    if (axis) all |= map->strides[axis - 1], bits *= map->box[axis] / map->steps[axis];
  }
  uint64_t span = map->swizzle > SWIZZLE_128 ? 128 : UNIT << map->swizzle;
  if (all % alignment || (map->fills_nans && (map->type < FIRST_FLOAT || map->type >= FOUR_BITS)))
    return false;
  if (is_padded && (map->box[0] != 128 || map->sizes[0] % 128)) return false;
  if (map->type == FOUR_BITS && map->sizes[0] % 2) return false;
  if (bits / 8 >
      (uint64_t)device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR))
    return false;
  if (width % (8 * UNIT)) return false;
  return map->interleave || !map->swizzle || width / 8 <= span;
}

static uint8_t small(unsigned number) { return number > UINT8_MAX ? UINT8_MAX : number; }

static int check_arguments(const CUtensorMap *out, const void *sizes) {
  if (!device_attribute(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED))
    return CUDA_ERROR_NOT_SUPPORTED;
  return out && sizes && (uintptr_t)out % MAP_ALIGNMENT == 0 ? CUDA_SUCCESS
                                                             : CUDA_ERROR_INVALID_VALUE;
}

int cuTensorMapEncodeTiled(CUtensorMap *out, unsigned type, unsigned rank, void *address,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, unsigned interleave, unsigned swizzle,
                           unsigned promotion, unsigned fill) {
  TensorMap map = {(uintptr_t)address, .last_axis = rank - 1, small(type),
                   small(interleave),  small(swizzle),        small(fill)};
  int code = check_arguments(out, sizes);
  if (code) return code;
  if (!is_known(&map, rank, promotion) || !box || !steps || (rank > 1 && !strides))
    return CUDA_ERROR_INVALID_VALUE;
  for (unsigned axis = 0; axis < rank; axis++) {
    if (sizes[axis] - 1 > UINT32_MAX) return CUDA_ERROR_INVALID_VALUE;
    /* A size of 2^32 is clamped to 32 bits, since no coordinate can reach its last element. */
    map.sizes[axis] = sizes[axis] > UINT32_MAX ? UINT32_MAX : sizes[axis];
    map.box[axis] = box[axis];
    map.steps[axis] = steps[axis];
    if (axis) map.strides[axis - 1] = strides[axis - 1];
  }
  if (!fits(&map)) return CUDA_ERROR_INVALID_VALUE;
  memcpy(out, &map, sizeof map);
  return CUDA_SUCCESS;
}

/* The map is only marked as im2col. The emulator does not run a kernel that uses such a map. */
int cuTensorMapEncodeIm2col(CUtensorMap *out, UNUSED unsigned type, unsigned rank, void *address,
                            const uint64_t *sizes) {
  int code = check_arguments(out, sizes);
  if (code || rank < 3 || rank > TENSOR_RANKS || (uintptr_t)address % UNIT)
    return code ? code : CUDA_ERROR_INVALID_VALUE;
  memcpy(out, &(TensorMap){(uintptr_t)address, .is_im2col = true}, sizeof(TensorMap));
  return CUDA_SUCCESS;
}

int cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
  int code = check_arguments(map, address);
  if (code || (uintptr_t)address % UNIT) return code ? code : CUDA_ERROR_INVALID_VALUE;
  memcpy(map, &address, sizeof address);
  return CUDA_SUCCESS;
}
