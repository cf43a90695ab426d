extern __device__ int step(int x);

__global__ void advance(int* x) { *x = step(*x); }

extern "C" int successor(int x) {
  int* on_device;
  cudaMalloc(&on_device, sizeof x);
  cudaMemcpy(on_device, &x, sizeof x, cudaMemcpyHostToDevice);
  advance<<<1, 1>>>(on_device);
  cudaMemcpy(&x, on_device, sizeof x, cudaMemcpyDeviceToHost);
  cudaFree(on_device);
  return x;
}
