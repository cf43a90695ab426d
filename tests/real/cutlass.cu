// One of CUTLASS's GEMMs, as its builders choose it, beside a plain loop. TARGET and NUMBER say which.
// Each is a program of its own, since nvcc needs over 2 GB for each GEMM in a file.
#include <cstdio>
#include <cutlass/cutlass.h>
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/transform/device/transform_universal_adapter.hpp>
#include <cutlass/transform/kernel/sparse_gemm_compressor.hpp>
#include <cutlass/util/packed_stride.hpp>
#include <vector>

using namespace cute;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using bf16 = cutlass::bfloat16_t;
using e4m3 = cutlass::float_e4m3_t;
using e2m1 = cutlass::float_e2m1_t;
// No tile divides the first two.
const int M = 328, N = 264, K = 768;

int drawn(int at, int seed, int range) { return (at * 2654435761u + seed * 40503u >> 13) % range; }
// A sparse matrix keeps two of each four numbers, or two of four pairs of 4 bits, or one of two numbers of 32 bits.
bool is_kept(int at, int bits) {
  const int two_of_four[] = {3, 5, 6, 9, 10, 12};
  if (bits == 32) return drawn(at / 2, 5, 2) == at % 2;
  if (bits == 4) at /= 2;
  return two_of_four[drawn(at / 4, 5, 6)] >> at % 4 & 1;
}
// `sparse_bits` is the width of a number for a sparse matrix, and zero for a dense one.
float input(int row, int step, int seed, int sparse_bits = 0) {
  return sparse_bits && !is_kept(row * K + step, sparse_bits) ? 0 : drawn(row * K + step, seed, 7) - 3;
}
float power(int row, int block, int seed) { return ldexpf(1, drawn(row * K + block, seed + 2, 3) - 1); }

template <class T, class Value> T* on_device(int count, Value value) {
  std::vector<uint8_t> host(count * sizeof_bits_v<T> / 8);
  value(recast_ptr<T>(host.data()));
  void* made;
  cudaMalloc(&made, host.size());
  cudaMemcpy(made, host.data(), host.size(), cudaMemcpyHostToDevice);
  return (T*)made;
}

template <class T> T* matrix(int rows, int seed, bool is_transposed = false, int sparse_bits = 0) {
  return on_device<T>(rows * K, [=](auto items) {
    for (int at = 0; at < rows * K; at++)
      items[at] = T(is_transposed ? input(at % rows, at / rows, seed) : input(at / K, at % K, seed, sparse_bits));
  });
}

template <class T, class Layout> T* scales(Layout layout, int rows, int block, int seed) {
  return on_device<T>(size(filter_zeros(layout)), [=](auto items) {
    for (int at = 0; at < rows * K; at += block)
      items[layout(at / K, at % K, 0)] = T(power(at / K, at % K / block, seed));
  });
}

// `block` is zero with no scales.
template <class Gemm> void check(const char* name, typename Gemm::Arguments arguments, float* sums, int block, int sparse_bits = 0) {
  void* workspace;
  cudaMalloc(&workspace, Gemm::get_workspace_size(arguments) + 1);
  bool agrees = Gemm::can_implement(arguments) == cutlass::Status::kSuccess && Gemm()(arguments, workspace) == cutlass::Status::kSuccess;
  std::vector<float> found(M * N);
  agrees &= !cudaMemcpy(found.data(), sums, M * N * sizeof(float), cudaMemcpyDeviceToHost);
  for (int at = 0; at < M * N; at++) {
    float sum = 0;
    for (int step = 0; step < K; step++) {
      float scale = block ? power(at / N, step / block, 0) * power(at % N, step / block, 1) : 1;
      sum += input(at / N, step, 0, sparse_bits) * input(at % N, step, 1) * scale;
    }
    agrees &= sum == found[at];
  }
  printf("%s %s\n", agrees ? "PASSED" : "FAILED", name);
}

float* room_for_sums() {
  float* made;
  cudaMalloc(&made, M * N * sizeof(float));
  return made;
}

using Automatic = cutlass::gemm::collective::KernelScheduleAuto;
using AutomaticTile = cutlass::epilogue::collective::EpilogueTileAuto;
template <class Arch, class Class, class Tile, class Cluster, class Ending, class EpilogueTile = AutomaticTile>
using EpilogueOf = typename cutlass::epilogue::collective::CollectiveBuilder<
    Arch, Class, Tile, Cluster, EpilogueTile, float, float, void, Rows, 4, float, Rows, 4, Ending>::CollectiveOp;
template <class Epilogue> using StagesBeside = cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>;
template <class Loop, class Epilogue>
using GemmOf = cutlass::gemm::device::GemmUniversalAdapter<cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Loop, Epilogue>>;

// Gives the arguments B's stride, any scales and the sums, and checks the product.
template <class Gemm, class Element, int block> void finish(const char* name, typename Gemm::Arguments arguments, int sparse_bits) {
  using Loop = typename Gemm::CollectiveMainloop;
  auto& loop = arguments.mainloop;
  loop.dB = cutlass::make_cute_packed_stride(loop.dB, {N, K, 1});
  if constexpr (block != 0) {
    using Scale = typename Element::ScaleFactorType;
    loop.layout_SFA = Loop::Sm1xxBlkScaledConfig::tile_atom_to_shape_SFA(make_shape(M, N, K, 1));
    loop.layout_SFB = Loop::Sm1xxBlkScaledConfig::tile_atom_to_shape_SFB(make_shape(M, N, K, 1));
    loop.ptr_SFA = scales<Scale>(loop.layout_SFA, M, block, 0);
    loop.ptr_SFB = scales<Scale>(loop.layout_SFB, N, block, 1);
  }
  float* sums = room_for_sums();
  arguments.epilogue.ptr_D = sums;
  arguments.epilogue.dD = cutlass::make_cute_packed_stride(arguments.epilogue.dD, {M, N, 1});
  check<Gemm>(name, arguments, sums, block, sparse_bits);
}

template <class Arch, class Element, class Tile, class Cluster, class Schedule = Automatic, class Order = Columns,
          class Ending = cutlass::epilogue::collective::EpilogueScheduleAuto, int block = 0>
void built(const char* name) {
  using Class = conditional_t<block != 0, cutlass::arch::OpClassBlockScaledTensorOp, cutlass::arch::OpClassTensorOp>;
  using Epilogue = EpilogueOf<Arch, Class, Tile, Cluster, Ending>;
  constexpr int alignment = block ? 128 : 16 / sizeof(Element);
  using Loop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, Class, Element, Rows, alignment, Element, Order, alignment, float, Tile, Cluster, StagesBeside<Epilogue>, Schedule>::CollectiveOp;
  using Gemm = GemmOf<Loop, Epilogue>;
  using T = typename Loop::ElementA;
  typename Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm, {M, N, K, 1}};
  auto& loop = arguments.mainloop;
  loop.ptr_A = matrix<T>(M, 0), loop.ptr_B = matrix<T>(N, 1, is_same_v<Order, Rows>);
  loop.dA = cutlass::make_cute_packed_stride(loop.dA, {M, K, 1});
  finish<Gemm, Element, block>(name, arguments, 0);
}

// CUTLASS's own kernel makes the compressed A and its metadata.
template <class Arch, class Loop> void compress(typename Loop::Arguments& loop, int sparse_bits) {
  using namespace cutlass::transform;
  using T = typename Loop::ElementA;
  using Config = typename Loop::SparseConfig;
  using Problem = Shape<int, int, int, int>;
  using Compressor = device::TransformUniversalAdapter<kernel::StructuredSparseCompressor<Problem, T, Rows, Config, Arch>>;
  Problem problem{M, N, K, 1};
  auto stride = cutlass::make_cute_packed_stride(cutlass::gemm::TagToStrideA_t<Rows>{}, {M, K, 1});
  kernel::StructuredSparseCompressorUtility<Problem, T, Rows, Config> sizes(problem, stride);
  void *compressed, *metadata;
  cudaMalloc(&compressed, sizes.get_compressed_tensor_A_bytes());
  cudaMalloc(&metadata, sizes.get_tensor_E_bytes());
  typename Compressor::Arguments arguments{problem, {matrix<T>(M, 0, false, sparse_bits), stride, compressed, metadata}, {cutlass::KernelHardwareInfo{0, 4}}};
  Compressor()(arguments);
  loop.ptr_A = (decltype(loop.ptr_A))compressed, loop.layout_a = Config::fill_layoutA(problem);
  loop.ptr_E = (decltype(loop.ptr_E))metadata, loop.layout_e = Config::fill_layoutE(problem);
}

template <class Arch, class Element, class Tile, class Cluster, class Schedule, class Ending, int block = 0, class EpilogueTile = AutomaticTile>
void sparse(const char* name) {
  using Class = conditional_t<block != 0, cutlass::arch::OpClassBlockScaledSparseTensorOp, cutlass::arch::OpClassSparseTensorOp>;
  using Epilogue = EpilogueOf<Arch, Class, Tile, Cluster, Ending, EpilogueTile>;
  constexpr int alignment = block ? 128 : 16 / sizeof(Element);
  using Loop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, Class, Element, Rows, 2 * alignment, Element, Columns, alignment, float, Tile, Cluster, StagesBeside<Epilogue>, Schedule>::CollectiveOp;
  using Gemm = GemmOf<Loop, Epilogue>;
  using T = typename Loop::ElementA;
  typename Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm, {M, N, K, 1}};
  compress<Arch, Loop>(arguments.mainloop, sizeof_bits_v<T>);
  arguments.mainloop.ptr_B = matrix<T>(N, 1);
  finish<Gemm, Element, block>(name, arguments, sizeof_bits_v<T>);
}

// SM120's builders have no bf16, and its users take SM80's kernels.
template <class T> void with_mma_sync(const char* name) {
  using cutlass::gemm::GemmShape;
  using Gemm = cutlass::gemm::device::GemmUniversal<T, Rows, T, Columns, float, Rows, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, GemmShape<128, 128, 32>, GemmShape<64, 64, 32>, GemmShape<16, 8, 16>>;
  float* sums = room_for_sums();
  check<Gemm>(name, {cutlass::gemm::GemmUniversalMode::kGemm, {M, N, K}, 1, {1, 0}, matrix<T>(M, 0), matrix<T>(N, 1), sums, sums, 0, 0, 0, 0, K, K, N, N}, sums, 0);
}

// SM120's builder passes an unsigned size as an Int<>. GCC and nvcc then name the kernel differently, and no launch finds it.
template <class Pair> struct WithSignedSize : Pair {};
template <class Tag, class Pair>
struct cutlass::gemm::collective::detail::blockscaled::blockscaled_type<Tag, WithSignedSize<Pair>> : blockscaled_type<Tag, Pair> {
  static constexpr int SfVectorSize = blockscaled_type<Tag, Pair>::SfVectorSize;
};

template <int... sizes> using Of = Shape<Int<sizes>...>;
using Usual = cutlass::epilogue::collective::EpilogueScheduleAuto;
using Cooperative = cutlass::epilogue::SparseTmaWarpSpecializedCooperativeSm120;
using namespace cutlass::arch;
using namespace cutlass::gemm;

int main() {
#if TARGET == 90 && NUMBER == 0
  built<Sm90, bf16, Of<128, 128, 64>, Of<2, 1, 1>, KernelTmaWarpSpecializedCooperative, Rows, cutlass::epilogue::TmaWarpSpecializedCooperative>("bf16, multicast");
#elif TARGET == 90 && NUMBER == 1
  built<Sm90, e4m3, Of<64, 128, 128>, Of<1, 2, 1>, KernelTmaWarpSpecializedPingpongFP8FastAccum, Columns, cutlass::epilogue::TmaWarpSpecialized>("fp8, ping-pong");
#elif TARGET == 90 && NUMBER == 2
  sparse<Sm90, bf16, Of<128, 128, 128>, Of<1, 1, 1>, KernelTmaWarpSpecializedCooperative, cutlass::epilogue::TmaWarpSpecializedCooperative>("sparse bf16");
#elif TARGET == 100 && NUMBER == 0
  built<Sm100, bf16, Of<256, 128, 64>, Of<2, 2, 1>, Automatic, Rows>("bf16, in pairs");
#elif TARGET == 100 && NUMBER == 1
  built<Sm100, bf16, Of<128, 128, 64>, Of<2, 1, 1>, KernelTmaWarpSpecialized2SmSm100>("bf16, in pairs of 64 rows");
#elif TARGET == 100 && NUMBER == 2
  built<Sm100, e4m3, Of<64, 128, 128>, Of<1, 1, 1>>("fp8");
#elif TARGET == 100 && NUMBER == 3
  built<Sm100, cutlass::nv_float4_t<e2m1>, Of<256, 256, 256>, Of<2, 1, 1>, Automatic, Columns, Usual, 16>("nvfp4, in pairs");
#elif TARGET == 100 && NUMBER == 4
  built<Sm100, cutlass::mx_float8_t<e4m3>, Of<128, 128, 128>, Of<1, 1, 1>, Automatic, Columns, Usual, 32>("mxfp8");
#elif TARGET == 100 && NUMBER == 5
  sparse<Sm100, bf16, Of<256, 128, 64>, Of<2, 1, 1>, KernelSparseTmaWarpSpecialized2SmSm100, cutlass::epilogue::TmaWarpSpecialized2Sm>("sparse bf16, in pairs");
#elif TARGET == 100 && NUMBER == 6
  sparse<Sm100, float, Of<128, 128, 32>, Of<1, 1, 1>, KernelSparseTmaWarpSpecialized1SmSm100, cutlass::epilogue::TmaWarpSpecialized1Sm>("sparse tf32");
#elif TARGET == 100 && NUMBER == 7
  sparse<Sm100, cutlass::mx_float8_t<e4m3>, Of<128, 128, 256>, Of<1, 1, 1>, KernelSparseTmaWarpSpecialized1SmMxf8f6f4Sm100, cutlass::epilogue::TmaWarpSpecialized1SmMxf8f6f4, 64>("sparse mxfp8");
#elif TARGET == 100 && NUMBER == 8
  sparse<Sm100, cutlass::nv_float4_t<e2m1>, Of<256, 128, 256>, Of<2, 1, 1>, KernelSparseTmaWarpSpecialized2SmNvf4Sm100, cutlass::epilogue::TmaWarpSpecialized2SmNvf4, 32>("sparse nvfp4, in pairs");
#elif TARGET == 121 && NUMBER == 0
  with_mma_sync<bf16>("bf16");
#elif TARGET == 121 && NUMBER == 1
  built<Sm120, e4m3, Of<128, 64, 128>, Of<1, 1, 1>>("fp8");
#elif TARGET == 121 && NUMBER == 2
  built<Sm120, WithSignedSize<cutlass::nv_float4_t<e2m1>>, Of<128, 128, 128>, Of<1, 1, 1>, Automatic, Columns, Usual, 16>("nvfp4");
#elif TARGET == 121 && NUMBER == 3
  built<Sm120, WithSignedSize<cutlass::mx_float6_t<cutlass::float_e3m2_t>>, Of<128, 128, 128>, Of<1, 1, 1>, Automatic, Columns, Usual, 32>("mxfp6");
#elif TARGET == 121 && NUMBER == 4
  // For floats, the builder's own epilogue tile has 16 columns, and this schedule's warps span 32.
  sparse<Sm120, WithSignedSize<cutlass::mx_float8_t<e4m3>>, Of<128, 128, 256>, Of<1, 1, 1>, KernelSparseTmaWarpSpecializedMxf8f6f4Acc2x4Sm120, Cooperative, 64, Of<32, 32>>("sparse mxfp8");
#elif TARGET == 121 && NUMBER == 5
  sparse<Sm120, WithSignedSize<cutlass::nv_float4_t<e2m1>>, Of<128, 128, 256>, Of<1, 1, 1>, KernelSparseTmaWarpSpecializedNvf4Sm120, Cooperative, 32>("sparse nvfp4");
#endif
}
