#pragma once

namespace at {
class Tensor;
}

void topk(at::Tensor& x);
void router_gemm(at::Tensor& x);
float* floats(at::Tensor& x);
