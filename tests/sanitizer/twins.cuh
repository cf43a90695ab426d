// The start of a file of kernels, which are marked as in faults.cu. `program 0|1 [NAME]` runs
// each in a process of its own, healthy or not. A name with "cluster" gets a cluster of two blocks.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// `in` has 8 KiB of zeros, and nothing has written `out`.
#define KERNEL(name) extern "C" __global__ void name(int* out, const int* in, int bad)
#define T threadIdx.x
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
// nvcc blames a macro's instruction on the line that uses it.
#define AT(variable) "r"((unsigned)__cvta_generic_to_shared(variable))
#define OVER_THERE(variable) "r"(in_the_other_block(variable))

__device__ unsigned in_the_other_block(void* variable) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : AT(variable), "r"(blockIdx.x ^ 1));
  return address;
}

void run(void (*kernel)(int*, const int*, int), const char* name, char** words) {
  if (words[2] && strcmp(words[2], name)) return;
  if (!words[2] && fork()) return (void)wait(nullptr);
  int *out, *in;
  cudaMalloc(&out, 8192), cudaMalloc(&in, 8192), cudaMemset(in, 0, 8192);
  unsigned blocks = strstr(name, "cluster") ? 2 : 1;
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {blocks, 1, 1};
  cudaLaunchConfig_t config = {blocks, 128, 0, 0, &cluster, blocks - 1};
  cudaLaunchKernelEx(&config, kernel, out, in, atoi(words[1]));
  printf("%s\t%s\n", name, cudaGetErrorName(cudaDeviceSynchronize()));
  exit(0);
}
