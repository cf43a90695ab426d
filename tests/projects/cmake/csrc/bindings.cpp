#include <torch/library.h>

#include "ops.h"

float* floats(at::Tensor& x) { return x.data_ptr<float>(); }

TORCH_LIBRARY(engine, m) {
  m.def("topk(Tensor! x) -> ()");
  m.impl("topk", c10::DispatchKey::CUDA, &topk);
  m.def("router_gemm(Tensor! x) -> ()");
  m.impl("router_gemm", c10::DispatchKey::CUDA, &router_gemm);
}
