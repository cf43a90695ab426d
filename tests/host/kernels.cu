// The kernels of the runtime's and the driver's cases. Each one ignores a null pointer.
extern "C" {
__device__ int variable[4];

__global__ void put(int* out, size_t value) {
  if (out) *out = value;
}

__global__ void dies(int*, size_t) { __trap(); }

__global__ void mallocs(int* out, size_t size) {
  void* block = malloc(size);
  *out = block != nullptr;
  free(block);
}

__global__ void barriers(int*, size_t) { asm volatile("bar.sync 11, 32;"); }

__global__ void locals(int* out, size_t count) {
  volatile int kept[300];
  for (int at = 0; at < 300; at++) kept[at] = at;
  if (out) *out = kept[count % 300];
}

__global__ void shares(int* out, size_t at) {
  __shared__ volatile int tile[5000];
  tile[threadIdx.x] = at;
  if (out) *out = tile[threadIdx.x];
}

__global__ void __launch_bounds__(256) registers(int* out, size_t) {
  if (!out) return;
  volatile int* memory = out;
  int kept[90];
#pragma unroll
  for (int at = 0; at < 90; at++) kept[at] = memory[at];
#pragma unroll
  for (int at = 0; at < 90; at++) memory[at] = kept[89 - at];
}

__global__ void __cluster_dims__(2, 1, 1) pairs(int*, size_t) {}
}
