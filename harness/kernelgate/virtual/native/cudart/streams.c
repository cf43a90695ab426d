/* The runtime: the stream and event calls that differ from the driver's. */
#include "driver.h"
#include "nvidia.h"

int rtStreamCreate(void **out) { return cuStreamCreate(out, cudaStreamDefault); }
int rtEventCreate(Event **out) { return cuEventCreate(out, cudaEventDefault); }
