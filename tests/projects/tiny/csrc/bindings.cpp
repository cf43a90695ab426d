#include "ops.h"

static int registered[] = {
    def("fill(Tensor(a!) x) -> ()"),
    def("gemm(Tensor(a!) x) -> ()"),
    impl("fill", "CUDA", &fill),
};
