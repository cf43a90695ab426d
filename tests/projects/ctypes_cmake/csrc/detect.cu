#include <cstdio>

int main() {
  cudaDeviceProp gpu;
  if (cudaGetDeviceProperties(&gpu, 0)) return 1;
  printf("%d.%d", gpu.major, gpu.minor);
}
