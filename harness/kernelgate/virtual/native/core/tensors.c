/* The storages that torch cuts from its allocations. Its allocator reports each to the profiler,
 * in a call from one library to another, which a preloaded library can come between. */
#include <dlfcn.h>

#include "allocations.h"
#include "regions.h"
#include "support.h"
#include "values.h"

/* c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, c10::Device) */
#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

typedef struct {
  int8_t type, index;
} TorchDevice;
typedef void Report(void *start, int64_t change, size_t allocated, size_t reserved, TorchDevice);

enum { TORCH_CUDA = 1 };

static Regions storages;

Report report_storage __asm__(REPORT);

void report_storage(void *start, int64_t change, size_t allocated, size_t reserved,
                    TorchDevice device) {
  static Report *torchs;
  void *library = torchs ? NULL : dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library) torchs = (Report *)dlsym(library, REPORT);
  if (torchs) torchs(start, change, allocated, reserved, device);
  if (device.type != TORCH_CUDA) return;
  LOCKED;
  Region region = region_at(start, change < 0 ? -change : change);
  (change < 0 ? cut_out : add_region)(&storages, region);
  forget_values(region);
}

Region storage_at(uint64_t address) {
  LOCKED;
  Allocation allocation = allocation_at((const void *)address);
  uint64_t start = (uintptr_t)allocation.start, end = start + allocation.size;
  if (!allocation.size) return (Region){0};
  size_t at = first_after(&storages, address);
  if (at < storages.count) {
    Region next = storages.each[at];
    if (next.start <= address) return next;
    if (next.start < end) end = next.start;
  }
  uint64_t before = at ? storages.each[at - 1].start + storages.each[at - 1].size : 0;
  if (before > start) start = before;
  return (Region){start, end - start};
}
