#include "ops.h"

__global__ void router_gemm_kernel(float* x) { x[0] = x[1] + x[2]; }

void router_gemm(at::Tensor& x) { router_gemm_kernel<<<1, 1>>>(floats(x)); }
