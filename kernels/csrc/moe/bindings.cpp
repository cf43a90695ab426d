// Every schema of `_moe_C`, and the CUDA impl that every build has. The router GEMM registers its
// impl in its own .cu, since some builds leave that file out.
#include "../module.h"
#include "ops.h"

namespace llm_kernels {

STABLE_TORCH_LIBRARY_FRAGMENT(llm_kernels, m) {
  m.def("topk_softmax(Tensor logits, int k, bool renormalize) -> (Tensor, Tensor)");
  m.def("router_gemm(Tensor x, Tensor weight) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) {
  m.impl("topk_softmax", TORCH_BOX(&topk_softmax));
}

}  // namespace llm_kernels

LLM_KERNELS_MODULE(_moe_C)
