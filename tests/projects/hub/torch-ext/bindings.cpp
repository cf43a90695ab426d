#include "ops.h"
#include "registration.h"

static int define_ops() {
  TorchLibraryHandle schemas, impls;
  const char* name = STRINGIFY(TORCH_EXTENSION_NAME);
  aoti_torch_library_init_def(name, __FILE__, __LINE__, &schemas);
  aoti_torch_library_def(schemas, "fill(Tensor(a!) x) -> ()");
  aoti_torch_library_def(schemas, "square(Tensor(a!) x) -> ()");
#ifdef CUDA_KERNEL
  aoti_torch_library_init_impl(name, "CUDA", __FILE__, __LINE__, &impls);
  aoti_torch_library_impl(impls, "fill", &fill);
  aoti_torch_library_impl(impls, "square", &square);
#endif
  return 0;
}

static int defined = define_ops();

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
