__global__ void compiled_by_a_jit(int* p) { *p = 1; }
