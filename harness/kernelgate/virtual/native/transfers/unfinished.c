#include "unfinished.h"

#include "allocations.h"
#include "device.h"
#include "history.h"
#include "protection.h"
#include "streams.h"
#include "support.h"
#include "values.h"

static bool is_devices(int type) {
  return type == cudaMemoryTypeDevice || type == cudaMemoryTypeManaged;
}

/* A copy within the host's memory is over when its call returns, so it is not watched. */
void watch_copy(void *to, const void *from, size_t size, const char *name) {
  int target = allocation_at(to).type, source = allocation_at(from).type;
  if (target == cudaMemoryTypeHost && is_devices(source))
    watch_pinned_range(region_at(to, size), true, name);
  if (source == cudaMemoryTypeHost && is_devices(target))
    watch_pinned_range(region_at(from, size), false, name);
}

void kernelgate_watch_copy(void *to, const void *from, size_t size, void *stream, int device) {
  ON_DEVICE(device);
  WORKING_ON(stream);
  watch_copy(to, from, size, "aten::copy_");
  /* CUDA waits for a copy to pageable memory. */
  if (!allocation_at(to).size) kernelgate_wait_for(stream);
}

void kernelgate_last_operation(void *stream, int device, Timestamp *out) {
  ON_DEVICE(device);
  LOCKED;
  *out = latest_on(stream_of(stream));
}

/* Nothing can see what a copy has read if its destination is freed before anyone has waited for it.
 * So its source may be overwritten. */
void kernelgate_discard_copy(const void *from, size_t size, const Timestamp *when) {
  LOCKED;
  if (!host_has_seen(when->slot, when->time)) forget_operation(region_at(from, size), *when);
}
