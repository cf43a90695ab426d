#include "ops.h"

__global__ void gemm_kernel(float* x) { x[0] = x[1] * x[2]; }

void gemm(StableIValue* stack, uint64_t, uint64_t) { gemm_kernel<<<1, 1>>>(first_tensor(stack)); }

static int registered = impl("gemm", "CUDA", &gemm);
