#include "ops.h"

__global__ void fill_kernel(float* x) { *x = VALUE; }

void fill(StableIValue* stack, uint64_t, uint64_t) { fill_kernel<<<1, 1>>>(first_tensor(stack)); }
