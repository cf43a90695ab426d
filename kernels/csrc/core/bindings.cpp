// Every schema of `_C`, and the CUDA impls that every build has. An op that some builds leave out
// registers its impl in its own .cu: naming it here would break the import of all the others.
#include "../module.h"
#include "ops.h"

namespace llm_kernels {

STABLE_TORCH_LIBRARY_FRAGMENT(llm_kernels, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
  m.def("silu_and_mul(Tensor x) -> Tensor");
  m.def("rotary_embedding(Tensor x, Tensor positions, Tensor cos_sin) -> Tensor");
  m.def("kv_cache_write(Tensor x, Tensor(a!) cache, Tensor slots, float scale) -> ()");
  m.def("kv_cache_read(Tensor cache, Tensor slots, float scale, ScalarType dtype) -> Tensor");
  m.def("low_latency_gemm(Tensor x, Tensor weight) -> Tensor");
  m.def("mla_decode(Tensor query, Tensor cache, Tensor lengths, float scale, int latent) -> Tensor");
  m.def("get_workspace_size(int batch, int heads, int capacity, int latent) -> int");
}

STABLE_TORCH_LIBRARY_IMPL(llm_kernels, CUDA, m) {
  m.impl("rms_norm", TORCH_BOX(&rms_norm));
  m.impl("silu_and_mul", TORCH_BOX(&silu_and_mul));
  m.impl("rotary_embedding", TORCH_BOX(&rotary_embedding));
  m.impl("kv_cache_write", TORCH_BOX(&kv_cache_write));
  m.impl("kv_cache_read", TORCH_BOX(&kv_cache_read));
}

}  // namespace llm_kernels

LLM_KERNELS_MODULE(_C)
