#include "ops.h"

__global__ void square_kernel(float* x) { *x *= *x; }

void square(StableIValue* stack, uint64_t, uint64_t) {
  square_kernel<<<1, 1>>>(first_tensor(stack));
}
