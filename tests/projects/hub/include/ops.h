// Boxed ops on torch's C interface, which compiles in a fraction of a second.
#pragma once
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

void fill(StableIValue* stack, uint64_t inputs, uint64_t outputs);
void square(StableIValue* stack, uint64_t inputs, uint64_t outputs);

inline float* first_tensor(StableIValue* stack) {
  void* data = nullptr;
  aoti_torch_get_data_ptr(reinterpret_cast<AtenTensorHandle>(stack[0]), &data);
  return static_cast<float*>(data);
}
