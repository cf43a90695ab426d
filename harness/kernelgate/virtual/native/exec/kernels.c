/* Finds a kernel by its key, and keeps its state on each device. */
#include "kernels.h"

#include <stdlib.h>

#include "code_places.h"
#include "device.h"
#include "streams.h"
#include "support.h"

typedef struct Entry {
  struct Entry *next;
  const void *key;
  Kernel *kernel;
} Entry;

enum { BUCKET_BITS = 14, HASH_BITS = 64, NEVER_SET = -1 };
static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15u;

static Entry **bucket_of(const void *key) {
  static Entry *buckets[1 << BUCKET_BITS];
  return &buckets[((uintptr_t)key * GOLDEN_RATIO) >> (HASH_BITS - BUCKET_BITS)];
}

void add_key(const void *key, Kernel *kernel) {
  LOCKED;
  Entry **bucket = bucket_of(key);
  Entry entry = {.next = *bucket, .key = key, .kernel = kernel};
  *bucket = duplicate(&entry, sizeof entry);
  kernel->runtime_key = key;
}

/* Where several files instantiate one template, the first to register the key wins. */
Kernel *kernel_of(const void *key) {
  LOCKED;
  Kernel *oldest = NULL;
  for (Entry *entry = *bucket_of(key); entry; entry = entry->next) {
    if (entry->key == key && !entry->kernel->module->unloaded) oldest = entry->kernel;
  }
  return oldest;
}

Kernel *add_kernel(Module *module, const char *name) {
  LOCKED;
  Kernel kernel = {.next = module->kernels, .module = module, .name = name};
  module->kernels = duplicate(&kernel, sizeof kernel);
  add_key(module->kernels, module->kernels);
  return module->kernels;
}

int device_for(const Kernel *kernel) {
  return kernel->module->is_bound ? kernel->module->device : current_device();
}

KernelState state_of(Kernel *kernel) {
  long module = id_of(kernel->module);
  LOCKED;
  if (!kernel->states) {
    KernelState untouched = {
        .id = ask_find_kernel((FindKernel){.module = module, .name = kernel->name}).value,
        .dynamic_shared = NEVER_SET,
        .cluster = {NEVER_SET, NEVER_SET, NEVER_SET},
        .large_clusters = NEVER_SET,
        .carveout = NEVER_SET,
    };
    kernel->states = allocated(malloc(MAX_DEVICES * sizeof untouched));
    for (int device = 0; device < MAX_DEVICES; device++) kernel->states[device] = untouched;
  }
  return kernel->states[device_for(kernel)];
}

/* The driver launches a library's kernel on the stream's device, whichever is current. */
int check_launch_device(const Kernel *kernel, void *stream, int runtime) {
  bool is_bound = kernel->module->is_bound;
  if (device_for(kernel) == device_of_stream(stream) || (!is_bound && runtime == THROUGH_DRIVER))
    return CUDA_SUCCESS;
  Misused message = {
      .kind = is_bound ? MISUSE_FOREIGN_MODULE : MISUSE_FOREIGN_STREAM,
      .error = CUDA_ERROR_INVALID_HANDLE,
      .own.device = device_for(kernel),
      .other.device = device_of_stream(stream),
  };
  return report_misuse_here(message, kernel->name);
}
