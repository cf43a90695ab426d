/* The runtime: the stream, event and graph calls that differ from the driver's. */
#include "device.h"
#include "driver.h"
#include "nvidia.h"

int rtStreamCreate(void **out) { return cuStreamCreate(out, cudaStreamDefault); }
int rtEventCreate(Event **out) { return cuEventCreate(out, cudaEventDefault); }

/* The object that a graph is asked to keep alive is never released. */
int rtUserObjectCreate(void **out) {
  *out = handle_of(current_device());
  return cudaSuccess;
}
