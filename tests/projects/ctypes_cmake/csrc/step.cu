// This function is wrong on SM121 alone.
__device__ int step(int x) {
#if __CUDA_ARCH__ == 1210
  return x + 2;
#else
  return x + 1;
#endif
}
