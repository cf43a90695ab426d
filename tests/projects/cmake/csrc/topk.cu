#include "ops.h"

__global__ void topk_kernel(float* x) { x[0] = x[1] + x[2]; }

void topk(at::Tensor& x) { topk_kernel<<<1, 1>>>(floats(x)); }
