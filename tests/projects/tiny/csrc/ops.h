// Boxed ops on torch's C interface, which compiles in a fraction of a second.
#pragma once
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

void fill(StableIValue* stack, uint64_t inputs, uint64_t outputs);
void gemm(StableIValue* stack, uint64_t inputs, uint64_t outputs);

inline float* first_tensor(StableIValue* stack) {
  void* data = nullptr;
  aoti_torch_get_data_ptr(reinterpret_cast<AtenTensorHandle>(stack[0]), &data);
  return static_cast<float*>(data);
}

inline int def(const char* schema) {
  TorchLibraryHandle library;
  aoti_torch_library_init_fragment("tiny", __FILE__, __LINE__, &library);
  return aoti_torch_library_def(library, schema);
}

inline int impl(const char* name, const char* key, decltype(fill) function) {
  TorchLibraryHandle library;
  aoti_torch_library_init_impl("tiny", key, __FILE__, __LINE__, &library);
  return aoti_torch_library_impl(library, name, function);
}
