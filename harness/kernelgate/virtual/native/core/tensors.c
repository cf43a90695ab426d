/* The storages that torch cuts from its allocations.
 *
 * Its allocator reports each block to the profiler, in a call from one library to another, which a
 * preloaded library can come between. The size that was asked for is in no such call, so that is
 * taken from the allocator's own virtual function. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "allocations.h"
#include "blocks.h"
#include "storages.h"
#include "support.h"
#include "values.h"

/* c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, c10::Device) */
#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
/* c10::cuda::CUDACachingAllocator::allocator */
#define ALLOCATOR "_ZN3c104cuda20CUDACachingAllocator9allocatorE"

typedef struct {
  int8_t type, index;
} TorchDevice;
typedef void Report(void *start, int64_t change, size_t allocated, size_t reserved, TorchDevice);

/* A c10::DataPtr. */
typedef struct {
  void *start, *rest[3];
} DataPointer;
typedef DataPointer Allocate(void *allocator, size_t size);

/* In c10::Allocator, `allocate` follows the two destructors. */
enum { TORCH_CUDA = 1, ALLOCATE_SLOT = 2 };

static Allocate *torchs_allocate;
static __thread void *last_block;

static DataPointer allocate_exactly(void *allocator, size_t size) {
  last_block = NULL;
  DataPointer made = torchs_allocate(allocator, size);
  LOCKED;
  Held *held = made.start == last_block ? storage_holding((uintptr_t)made.start) : NULL;
  if (held && size <= held->block.size) held->exact.size = size;
  return made;
}

void kernelgate_watch_allocator(void) {
  void *library = torchs_allocate ? NULL : dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  Allocate ***const *allocator = library ? dlsym(library, ALLOCATOR) : NULL;
  if (!allocator || !*allocator) return;
  Allocate **slot = **allocator + ALLOCATE_SLOT;
  if (mprotect((void *)((uintptr_t)slot & -page_size()), page_size(), PROT_READ | PROT_WRITE))
    return;
  torchs_allocate = *slot;
  *slot = allocate_exactly;
}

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
  if (change < 0) {
    remove_storages(region);
  } else {
    /* A replay writes unseen to what its capture allocated, as another process does to a block. */
    const Mapping *mapping = mapping_in(region);
    bool is_private = make_pool(start) && !(mapping && mapping->block->header->is_shared);
    add_storage(region, kernelgate_captures || !is_private);
    last_block = start;
  }
  forget_values(region);
}
