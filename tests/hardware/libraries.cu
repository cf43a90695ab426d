// Mapped memory, IPC, cuBLAS and NCCL, as engines call them and as they might go wrong. It prints
// each call and its answer, as in sm90/libraries.tsv. Each row has a new process.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <nccl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

__global__ void add(int* p, int amount) { *p += amount; }

const size_t PAGE = 2 << 20;
const int ANSWER = 1000000;
char *data, *pinned, *managed;
void* out;
cudaStream_t stream;
CUdeviceptr range;
CUmemGenericAllocationHandle block, other;
cublasHandle_t blas;
ncclComm_t comm;

// A value, told apart from an error code.
int value_at(const void* address) {
  int value = 0;
  return cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault) ?: ANSWER + value;
}

int added(void* address, int amount) {
  add<<<1, 1>>>((int*)address, amount);
  return cudaDeviceSynchronize();
}

// Mapped memory.

int create(CUmemGenericAllocationHandle* handle, size_t size = PAGE, int device = 0) {
  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                    {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  return cuMemCreate(handle, size, &properties, 0);
}

int grant(CUdeviceptr start, size_t size = PAGE) {
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuMemSetAccess(start, size, &access, 1);
}

int map(CUdeviceptr start, CUmemGenericAllocationHandle handle) {
  return cuMemMap(start, PAGE, 0, handle, 0) ?: grant(start);
}

int seven() { return map(range, block) ?: cuMemsetD32(range, 7, 1) ?: int(cuCtxSynchronize()); }

int through_a_descriptor() {
  int file;
  const auto type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  if (int code = cuMemExportToShareableHandle(&file, block, type, 0)) return code;
  return cuMemImportFromShareableHandle(&other, (void*)intptr_t(file), type) ?: close(file);
}

// IPC. The child is forked before either has used CUDA.

int in_another_process(size_t offset, bool reads_back) {
  int ends[2], answer;
  cudaIpcMemHandle_t handle;
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  if (!fork()) {
    recv(ends[1], &handle, sizeof handle, MSG_WAITALL);
    answer = cudaIpcOpenMemHandle(&out, handle, cudaIpcMemLazyEnablePeerAccess) ?: added(out, 5);
    if (!answer) answer = value_at(out);
    if (int code = answer < ANSWER ? 0 : cudaIpcCloseMemHandle(out)) answer = code;
    _exit(send(ends[1], &answer, sizeof answer, 0) < 0);
  }
  cudaMalloc(&data, PAGE);
  cudaMemset(data, 0, PAGE);
  added(data, 2);
  int code = cudaIpcGetMemHandle(&handle, data + offset);
  send(ends[0], &handle, sizeof handle, 0);
  recv(ends[0], &answer, sizeof answer, MSG_WAITALL);
  return code ?: reads_back ? value_at(data) : answer;
}

cudaIpcMemHandle_t memory_handle;
cudaIpcEventHandle_t event_handle;
cudaEvent_t event;

// cuBLAS. The numbers are small and whole, so that the order of a sum changes nothing.

template <class T> void* filled(int seed) {
  std::vector<T> host(1 << 13);
  for (size_t i = 0; i < host.size(); i++) host[i] = T(float(int((i * i + seed * i) % 7) - 3));
  cudaMalloc(&out, host.size() * sizeof(T));
  cudaMemcpy(out, host.data(), host.size() * sizeof(T), cudaMemcpyDefault);
  return out;
}

template <class T> std::vector<double> copy_of(const void* device) {
  std::vector<T> host(1 << 13);
  cudaMemcpy(host.data(), device, host.size() * sizeof(T), cudaMemcpyDefault);
  std::vector<double> wide;
  for (T each : host) wide.push_back(float(each));
  return wide;
}

// ANSWER, plus the number of elements that differ.
template <class T> int compared(const void* result, const std::vector<double>& wanted) {
  int answer = ANSWER;
  auto got = copy_of<T>(result);
  for (size_t i = 0; i < got.size(); i++) answer += got[i] != float(T(float(wanted[i])));
  return cudaDeviceSynchronize() ?: answer;
}

struct Matrix {
  std::vector<double> numbers;
  bool by_rows;
  int leading, stride;
  double& at(int batch, int row, int column) {
    return numbers[batch * stride + (by_rows ? row * leading + column : column * leading + row)];
  }
};

struct Product {
  Matrix a, b, c, d;
  int m, n, k, batches;
  double alpha, beta;
  std::vector<double> bias;
  std::vector<double>& result() {
    for (int at = 0; at < batches * m * n; at++) {
      int batch = at / (m * n), i = at % m, j = at / m % n;
      double sum = beta * c.at(batch, i, j) + (bias.empty() ? 0 : bias[i]);
      for (int l = 0; l < k; l++) sum += alpha * a.at(batch, i, l) * b.at(batch, l, j);
      d.at(batch, i, j) = sum;
    }
    return d.numbers;
  }
};

template <class T> constexpr cudaDataType TYPE = CUDA_R_32F;
template <> constexpr cudaDataType TYPE<double> = CUDA_R_64F;
template <> constexpr cudaDataType TYPE<half> = CUDA_R_16F;
template <> constexpr cudaDataType TYPE<nv_bfloat16> = CUDA_R_16BF;
template <> constexpr cudaDataType TYPE<int8_t> = CUDA_R_8I;
template <> constexpr cudaDataType TYPE<int> = CUDA_R_32I;
template <> constexpr cudaDataType TYPE<__nv_fp8_e4m3> = CUDA_R_8F_E4M3;
template <> constexpr cudaDataType TYPE<__nv_fp8_e5m2> = CUDA_R_8F_E5M2;
using bf16 = nv_bfloat16;
using e4m3 = __nv_fp8_e4m3;
using e5m2 = __nv_fp8_e5m2;
const auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;

template <class In, class Out, class Scale = float>
int gemm(cublasComputeType_t compute, cublasOperation_t a, cublasOperation_t b, int m, int n, int k,
         int leading = 40, int batches = 1) {
  Scale alpha = Scale(2.f), beta = Scale(-1.f);
  void *left = filled<In>(1), *right = filled<In>(2), *c = filled<Out>(3);
  Matrix before = {copy_of<Out>(c), false, 40, 1600};
  Product wanted = {{copy_of<In>(left), a == T, leading, 1600}, {copy_of<In>(right), b == T, leading},
                    before, before, m, n, k, batches, 2, -1};
  return cublasGemmStridedBatchedEx(blas, a, b, m, n, k, &alpha, left, TYPE<In>, leading, 1600,
                                    right, TYPE<In>, leading, 0, &beta, c, TYPE<Out>, 40, 1600,
                                    batches, compute, CUBLAS_GEMM_DEFAULT)
      ?: compared<Out>(c, wanted.result());
}

int hgemm(cublasHandle_t handle) {
  half alpha = 1.f, beta = 0.f, *c = (half*)filled<half>(3);
  half *a = (half*)filled<half>(1), *b = (half*)filled<half>(2);
  Matrix before = {copy_of<half>(c), false, 19};
  Product wanted = {{copy_of<half>(a), false, 19}, {copy_of<half>(b), false, 7}, before, before,
                    19, 33, 7, 1, 1, 0};
  return cublasHgemm(handle, N, N, 19, 33, 7, &alpha, a, 19, b, 7, &beta, c, 19)
      ?: compared<half>(c, wanted.result());
}

// Its factors are on the device, and a graph of it is replayed twice.
int replayed_sgemm() {
  float *a = (float*)filled<float>(1), *b = (float*)filled<float>(2), *c = (float*)filled<float>(3);
  Matrix left = {copy_of<float>(a), true, 7}, before = {copy_of<float>(c), false, 5};
  Product wanted = {left, {copy_of<float>(b), false, 7}, before, before, 5, 6, 7, 1,
                    left.numbers[0], left.numbers[2]};
  wanted.c.numbers = wanted.result();
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cublasSetStream(blas, stream);
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
  cudaDeviceSynchronize();
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  int code = cublasSgemm(blas, T, N, 5, 6, 7, a, a, 7, b, 7, a + 2, c, 5);
  if (!code) code = cudaStreamEndCapture(stream, &graph) ?: cudaGraphInstantiate(&instance, graph);
  for (int i = 0; i < 2 && !code; i++) code = cudaGraphLaunch(instance, stream);
  return code ?: cudaStreamSynchronize(stream) ?: compared<float>(c, wanted.result());
}

enum { PLAIN = 0, SCALED = 1, BIASED = 2, BY_ROWS = 4, BATCHED = 8 };

template <class A, class B, class Out>
int matmul(cublasOperation_t a_op, cublasOperation_t b_op, int how, int leading = 32, int k = 32) {
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t description;
  cublasLtMatrixLayout_t layouts[3];
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t found;
  void *a = filled<A>(1), *b = filled<B>(2), *c = filled<Out>(3), *d = filled<Out>(4);
  void *bias = filled<Out>(5), *scale = filled<float>(6);
  float alpha = 0.5, beta = 1;
  bool rows = how & BY_ROWS;
  Product wanted = {{copy_of<A>(a), rows != (a_op == T), leading, 2048},
                    {copy_of<B>(b), rows != (b_op == T), 32, 2048},
                    {copy_of<Out>(c), rows, 32, 2048}, {copy_of<Out>(d), rows, 32, 2048},
                    16, 32, 32, how & BATCHED ? 3 : 1,
                    how & SCALED ? alpha * copy_of<float>(scale)[0] : alpha, beta};
  if (how & BIASED) wanted.bias = copy_of<Out>(bias);
  cublasLtCreate(&handle);
  cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    cublasLtMatmulDescSetAttribute(description, name, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, a_op);
  set(CUBLASLT_MATMUL_DESC_TRANSB, b_op);
  if (how & SCALED) set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scale);
  if (how & BIASED) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  if (how & BIASED) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  cublasLtMatrixLayoutCreate(layouts, TYPE<A>, a_op ? 32 : 16, a_op ? 16 : 32, leading);
  cublasLtMatrixLayoutCreate(layouts + 1, TYPE<B>, k, 32, 32);
  cublasLtMatrixLayoutCreate(layouts + 2, TYPE<Out>, 16, 32, 32);
  for (auto layout : layouts) {
    auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value);
    };
    if (how & BY_ROWS) set(CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
    if (how & BATCHED) set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 3);
    if (how & BATCHED) set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t(2048));
  }
  cublasLtMatmulPreferenceCreate(&preference);
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &PAGE,
                                       sizeof PAGE);
  int count;
  return cublasLtMatmulAlgoGetHeuristic(handle, description, layouts[0], layouts[1], layouts[2],
                                        layouts[2], preference, 1, &found, &count)
      ?: cublasLtMatmul(handle, description, &alpha, a, layouts[0], b, layouts[1], &beta, c,
                        layouts[2], d, layouts[2], &found.algo, data, PAGE, nullptr)
      ?: compared<Out>(d, wanted.result());
}

// NCCL, with the one rank that one GPU allows.

ncclUniqueId id;
int number;
void *from, *to;

int ranks(int size = 1, int rank = 0) {
  from = filled<float>(1), to = filled<float>(2);
  return ncclGetUniqueId(&id) ?: ncclCommInitRank(&comm, size, id, rank);
}

int received(int code, int count = 100) {
  auto wanted = copy_of<float>(filled<float>(2)), sent = copy_of<float>(from);
  std::copy_n(sent.begin(), count, wanted.begin());
  return code ?: compared<float>(to, wanted);
}

int use() {
  cudaMalloc(&data, PAGE);
  cudaMallocHost(&pinned, 4096);
  cudaMallocManaged(&managed, 4096);
  cudaStreamCreate(&stream);
  return cuMemAddressReserve(&range, 2 * PAGE, 0, 0, 0) ?: create(&block);
}

int with_blas() { return use() ?: cublasCreate(&blas); }

struct Row {
  const char* name;
  int (*before)(), (*call)();
};

#define ROW(before, ...) {#__VA_ARGS__, [] { return int(before); }, [] { return int(__VA_ARGS__); }}
#define CALL(...) ROW(use(), __VA_ARGS__)
#define BLAS(...) ROW(with_blas(), __VA_ARGS__)
#define NCCL(...) ROW(ranks(), __VA_ARGS__)
const std::vector<Row> ROWS = {
    CALL(range % PAGE),
    CALL(cuMemAddressReserve(&range, 4096, 0, 0, 0)),
    CALL(cuMemAddressReserve(&range, PAGE, 3, 0, 0)),
    CALL(cuMemAddressFree(range, 2 * PAGE)),
    CALL(cuMemAddressFree(range, PAGE)),
    CALL(map(range, block) ?: cuMemAddressFree(range, 2 * PAGE)),
    CALL(create(&other, 4096)),
    CALL(create(&other, PAGE, 5)),
    CALL(cuMemMap(range + 4096, PAGE, 0, block, 0)),
    CALL(cuMemMap(range, 2 * PAGE, 0, block, 0)),
    CALL(cuMemMap(CUdeviceptr(data), PAGE, 0, block, 0)),
    CALL(map(range, block) ?: map(range, block)),
    CALL(grant(range)),
    CALL(map(range, block) ?: grant(range, 2 * PAGE)),
    CALL(cuMemUnmap(range, PAGE)),
    CALL(map(range, block) ?: cuMemUnmap(range, 4096)),
    CALL(map(range, block) ?: cudaFree((void*)range)),
    CALL(value_at((void*)range)),
    CALL(added((void*)range, 1)),
    CALL(cuMemMap(range, PAGE, 0, block, 0) ?: added((void*)range, 1)),
    CALL(seven() ?: added((void*)range, 1) ?: value_at((void*)range)),
    CALL(seven() ?: added((void*)(range + PAGE), 1)),
    CALL(seven() ?: cuMemRelease(block) ?: value_at((void*)range)),
    CALL(seven() ?: cuMemUnmap(range, PAGE) ?: added((void*)range, 1)),
    CALL(seven() ?: cuMemUnmap(range, PAGE) ?: map(range + PAGE, block) ?: value_at((void*)(range + PAGE))),
    CALL(seven() ?: map(range + PAGE, block) ?: added((void*)range, 1) ?: value_at((void*)(range + PAGE))),
    CALL(seven() ?: through_a_descriptor() ?: map(range + PAGE, other) ?: value_at((void*)(range + PAGE))),
    CALL(seven() ?: create(&other) ?: map(range + PAGE, other) ?: cuMemsetD8(range, 1, 2 * PAGE)),

    ROW(0, in_another_process(0, false)),
    ROW(0, in_another_process(0, true)),
    ROW(0, in_another_process(512, true)),
    CALL(cudaIpcGetMemHandle(&memory_handle, pinned)),
    CALL(cudaIpcGetMemHandle(&memory_handle, managed)),
    CALL(cudaIpcGetMemHandle(&memory_handle, &number)),
    CALL(seven() ?: cudaIpcGetMemHandle(&memory_handle, (void*)range)),
    CALL(cudaIpcGetMemHandle(&memory_handle, data) ?: cudaIpcOpenMemHandle(&out, memory_handle, 1)),
    CALL(cudaIpcOpenMemHandle(&out, memory_handle, 1)),
    CALL(cudaIpcCloseMemHandle(data)),
    CALL(cudaEventCreate(&event) ?: cudaIpcGetEventHandle(&event_handle, event)),
    CALL(cudaEventCreateWithFlags(&event, 6) ?: cudaIpcGetEventHandle(&event_handle, event)),
    CALL(cudaDeviceCanAccessPeer(&number, 0, 0) ?: ANSWER + number),
    CALL(cudaDeviceCanAccessPeer(&number, 0, 1)),
    CALL(cudaDeviceEnablePeerAccess(0, 0)),
    CALL(cudaDeviceEnablePeerAccess(1, 0)),

    BLAS(hgemm(blas)),
    BLAS(hgemm(nullptr)),
    BLAS(replayed_sgemm()),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, N, N, 17, 35, 9)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F_FAST_TF32, T, N, 17, 35, 9)),
    BLAS(gemm<half, float>(CUBLAS_COMPUTE_32F, N, T, 17, 35, 9, 40, 3)),
    BLAS(gemm<half, half, half>(CUBLAS_COMPUTE_16F, T, T, 17, 35, 9)),
    BLAS(gemm<bf16, bf16>(CUBLAS_COMPUTE_32F, T, N, 17, 35, 39)),
    BLAS(gemm<double, double, double>(CUBLAS_COMPUTE_64F, N, N, 17, 35, 9)),
    BLAS(gemm<int8_t, int, int>(CUBLAS_COMPUTE_32I, T, N, 16, 32, 8)),
    BLAS(gemm<int8_t, int, int>(CUBLAS_COMPUTE_32I, T, N, 16, 32, 8, 39)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, N, N, 0, 35, 9)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, N, N, 17, 35, 0)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, N, N, -1, 35, 9)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, N, N, 17, 35, 9, 16)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, N, T, 17, 35, 9, 34)),
    BLAS(gemm<float, float>(CUBLAS_COMPUTE_32F, cublasOperation_t(7), N, 17, 35, 9)),
    BLAS(gemm<float, half>(CUBLAS_COMPUTE_32F, N, N, 17, 35, 9)),
    BLAS(gemm<half, bf16>(CUBLAS_COMPUTE_32F, N, N, 17, 35, 9)),
    BLAS(gemm<bf16, bf16, half>(CUBLAS_COMPUTE_16F, N, N, 17, 35, 9)),
    BLAS(matmul<half, half, half>(N, N, PLAIN)),
    BLAS(matmul<bf16, bf16, bf16>(T, N, BIASED)),
    BLAS(matmul<bf16, bf16, float>(N, T, BATCHED)),
    BLAS(matmul<float, float, float>(T, N, BY_ROWS)),
    BLAS(matmul<half, half, half>(T, N, PLAIN, 24)),
    BLAS(matmul<half, half, half>(T, N, PLAIN, 32, 16)),
    BLAS(matmul<half, bf16, half>(T, N, PLAIN)),
    BLAS(matmul<e4m3, e4m3, bf16>(T, N, SCALED)),
    BLAS(matmul<e4m3, e5m2, half>(T, N, SCALED | BIASED)),
    BLAS(matmul<e4m3, e4m3, float>(T, N, BATCHED)),
    BLAS(matmul<e5m2, e5m2, bf16>(T, N, PLAIN)),
    BLAS(matmul<e4m3, e4m3, bf16>(N, N, PLAIN)),
    BLAS(matmul<e4m3, e4m3, bf16>(T, T, PLAIN)),
    BLAS(matmul<e4m3, e4m3, bf16>(T, N, PLAIN, 40)),

    ROW(0, ranks(1, 1)),
    ROW(0, ranks(0, 0)),
    NCCL(ncclCommCount(comm, &number) ?: ANSWER + number),
    NCCL(ncclCommUserRank(comm, &number) ?: ANSWER + number),
    NCCL(ncclCommCount(nullptr, &number)),
    NCCL(ncclGroupEnd()),
    NCCL(received(ncclAllReduce(from, to, 100, ncclFloat, ncclAvg, comm, 0))),
    NCCL(received(ncclAllGather(from, to, 100, ncclFloat, comm, 0))),
    NCCL(received(ncclReduceScatter(from, to, 100, ncclFloat, ncclMax, comm, 0))),
    NCCL(received(ncclBroadcast(from, to, 400, ncclInt8, 0, comm, 0))),
    NCCL(received(ncclAllReduce(from, to, 0, ncclFloat, ncclSum, comm, 0), 0)),
    NCCL(received(ncclGroupStart() ?: ncclRecv(to, 9, ncclFloat, 0, comm, 0) ?: ncclSend(from, 9, ncclFloat, 0, comm, 0) ?: ncclGroupEnd(), 9)),
    NCCL(ncclBroadcast(from, to, 100, ncclFloat, 1, comm, 0)),
    NCCL(ncclSend(from, 100, ncclFloat, 1, comm, 0)),
    NCCL(ncclAllReduce(from, to, 100, ncclDataType_t(99), ncclSum, comm, 0)),
    NCCL(ncclAllReduce(from, to, 100, ncclFloat, ncclRedOp_t(99), comm, 0)),
    NCCL(ncclCommSplit(comm, 3, 0, &comm, nullptr) ?: ncclCommCount(comm, &number) ?: ANSWER + number),
    NCCL(ncclCommSplit(comm, NCCL_SPLIT_NOCOLOR, 0, &comm, nullptr) ?: ANSWER + !comm),
    NCCL(ncclCommDestroy(comm)),
};

int main() {
  printf("call\tanswer\n");
  for (auto& row : ROWS) {
    fflush(stdout);
    if (fork()) {
      int status;
      wait(&status);
      if (status) printf("%s\tcrashed\n", row.name);
      continue;
    }
    alarm(60);
    printf("%s\t%d\n", row.name, row.before() ? -1 : row.call());
    fflush(stdout);
    _exit(0);
  }
}
