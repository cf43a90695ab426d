/* Finds a kernel by its key. */
#include "kernels.h"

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
  static const KernelState untouched = {
      .dynamic_shared = NEVER_SET,
      .cluster = {NEVER_SET, NEVER_SET, NEVER_SET},
      .large_clusters = NEVER_SET,
  };
  LOCKED;
  Kernel kernel = {.next = module->kernels, .module = module, .name = name, .state = untouched};
  module->kernels = duplicate(&kernel, sizeof kernel);
  add_key(module->kernels, module->kernels);
  return module->kernels;
}

KernelState state_of(Kernel *kernel) {
  long module = id_of(kernel->module);
  LOCKED;
  if (!kernel->state.id)
    kernel->state.id = ask_find_kernel((FindKernel){.module = module, .name = kernel->name}).value;
  return kernel->state;
}
