/* The runtime: streams, events and graphs, where it differs from the driver. */
#include "device.h"
#include "driver.h"
#include "nvidia.h"

int rtStreamCreate(void **out) { return cuStreamCreate(out, cudaStreamDefault); }
int rtEventCreate(Event **out) { return cuEventCreate(out, cudaEventDefault); }

/* What a graph is to keep alive is never released. */
int rtUserObjectCreate(void **out) {
  *out = handle_of(current_device());
  return cudaSuccess;
}
