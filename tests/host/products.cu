// cuBLAS's faults that no recording holds, since they end the process, and Blackwell's block scales.
// The first argument is the case. With a second one, the case has its fault.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstdio>
#include <string>
#include <vector>

__global__ void nothing() {}

template <class T>
T* on_device(const std::vector<T>& values) {
  T* made;
  cudaMalloc(&made, values.size() * sizeof(T));
  cudaMemcpy(made, values.data(), values.size() * sizeof(T), cudaMemcpyDefault);
  return made;
}

enum { M = 256, N = 16, K = 256 };
cublasHandle_t blas;
float one = 1, zero = 0, *d;

int matmul(cudaDataType type, void* operand, int mode, void* a_scales, void* b_scales) {
  cublasLtMatmulDesc_t how;
  cublasLtMatrixLayout_t a, b, out;
  cublasOperation_t transposed = CUBLAS_OP_T;
  cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F);
#define SET(name, x) cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_##name, &x, sizeof x)
  SET(TRANSA, transposed), SET(A_SCALE_MODE, mode), SET(B_SCALE_MODE, mode);
  SET(A_SCALE_POINTER, a_scales), SET(B_SCALE_POINTER, b_scales);
  cublasLtMatrixLayoutCreate(&a, type, K, M, K);
  cublasLtMatrixLayoutCreate(&b, type, K, N, K);
  cublasLtMatrixLayoutCreate(&out, CUDA_R_32F, M, N, M);
  return cublasLtMatmul((cublasLtHandle_t)blas, how, &one, operand, a, operand, b, &zero, d, out, d,
                        out, nullptr, nullptr, 0, 0);
}

// Every element is one, and so is every scale but that of row 200's sixth block, which is two.
// Prints the status, that row's result and the sum of the first column.
void with_block_scales(cudaDataType type, uint8_t ones, int mode, int block, uint8_t unit,
                       uint8_t two) {
  std::vector<uint8_t> scales(M * K / block, unit);
  uint8_t* b_scales = on_device(scales);
  // cuBLAS's manual: tiles of 128 rows by 4 blocks, and in a tile, row % 32 * 16 + row / 32 * 4.
  int row = 200 % 128, tile = K / block / 4 + 1;
  scales[tile * 512 + row % 32 * 16 + row / 32 * 4 + 1] = two;
  uint8_t* operand = on_device(std::vector<uint8_t>(M * K / (block == 16 ? 2 : 1), ones));
  int status = matmul(type, operand, mode, on_device(scales), b_scales);
  float column[M], sum = 0;
  cudaMemcpy(column, d, sizeof column, cudaMemcpyDefault);
  for (float each : column) sum += each;
  printf("%d %g %g\n", status, column[200], sum);
}

int main(int count, char** arguments) {
  std::string name = arguments[1];
  bool is_faulty = count > 2;
  nothing<<<1, 1>>>();
  cublasCreate(&blas);
  d = on_device(std::vector<float>(M * N));
  float* scale = on_device(std::vector<float>{1});
  char* zeros = on_device(std::vector<char>(M * K * 4));
  auto gemm = [&](float* alpha, float* beta, char* a) {
    cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, alpha, a, CUDA_R_16F, K, zeros, CUDA_R_16F,
                 K, beta, d, CUDA_R_32F, M, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  if (name == "mxfp8") with_block_scales(CUDA_R_8F_E4M3, 0x38, 2, 32, 127, 128);
  if (name == "nvfp4") with_block_scales(CUDA_R_4F_E2M1, 0x22, 1, 16, 0x38, 0x40);
  if (name == "scale") matmul(CUDA_R_8F_E4M3, zeros, 0, is_faulty ? &one : scale, scale);
  if (name == "row scales") matmul(CUDA_R_8F_E4M3, zeros, 3, is_faulty ? (void*)scale : zeros, zeros);
  if (name == "host mode") gemm(is_faulty ? scale : &one, &zero, zeros);
  if (name == "odd address") gemm(&one, &zero, zeros + (is_faulty ? 1 : 2));
  if (name == "device mode") {
    cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
    gemm(is_faulty ? &one : scale, (float*)zeros, zeros);
  }
  if (name == "array") {
    void** pointers = on_device(std::vector<void*>{zeros + (is_faulty ? 8 : 16), d});
    cublasGemmBatchedEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &one, pointers, CUDA_R_16F, K,
                        pointers, CUDA_R_16F, K, &zero, pointers + 1, CUDA_R_32F, M, 1,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }
  printf("%d\n", cudaDeviceSynchronize());
}
