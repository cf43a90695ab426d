// CUB's device algorithms beside the standard library's. It prints a line for each comparison.
#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>
#include <random>
#include <vector>

template <class T>
struct Both : std::vector<T> {
  T* device;
  Both(std::vector<T> values) : std::vector<T>(values) {
    cudaMalloc(&device, values.size() * sizeof(T));
    cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyDefault);
  }
  ~Both() { cudaFree(device); }
  bool starts_with(std::vector<T> wanted) {
    cudaError_t error = cudaMemcpy(this->data(), device, this->size() * sizeof(T), cudaMemcpyDefault);
    return !error && std::equal(wanted.begin(), wanted.end(), this->begin());
  }
};

#define CHECK(function, agrees, ...)                                                    \
  {                                                                                     \
    size_t bytes;                                                                       \
    void* scratch = nullptr;                                                            \
    cub::function(scratch, bytes, __VA_ARGS__);                                         \
    cudaMalloc(&scratch, bytes);                                                        \
    bool passed = !cub::function(scratch, bytes, __VA_ARGS__) && (agrees);              \
    printf("%s %s %s %d\n", passed ? "PASSED" : "FAILED", #function, name, count);      \
    cudaFree(scratch);                                                                  \
  }

struct Less {
  template <class T>
  __device__ bool operator()(T a, T b) const { return a < b; }
};

// The values are small integers, so that a sum of floats is the same in any order.
template <class T>
void compare(const char* name, int count) {
  std::mt19937 random(count);
  std::vector<T> values(count), wanted(count);
  std::vector<int> order(count);
  for (T& each : values) each = T(int(random() % 201) - 100);
  std::iota(order.begin(), order.end(), 0);
  Both<T> in(values), out(values);
  Both<int> ranks(order), sorted_ranks(order);

  std::inclusive_scan(values.begin(), values.end(), wanted.begin());
  CHECK(DeviceScan::InclusiveSum, out.starts_with(wanted), in.device, out.device, count)
  T sum = wanted.back(), top = *std::max_element(values.begin(), values.end());
  std::exclusive_scan(values.begin(), values.end(), wanted.begin(), T(0));
  CHECK(DeviceScan::ExclusiveSum, out.starts_with(wanted), in.device, out.device, count)
  CHECK(DeviceReduce::Sum, out.starts_with({sum}), in.device, out.device, count)
  CHECK(DeviceReduce::Max, out.starts_with({top}), in.device, out.device, count)

  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return values[a] < values[b]; });
  std::sort(values.begin(), values.end());
  CHECK(DeviceRadixSort::SortPairs, out.starts_with(values) && sorted_ranks.starts_with(order), in.device,
        out.device, ranks.device, sorted_ranks.device, count)
  CHECK(DeviceMergeSort::SortKeys, in.starts_with(values), in.device, count, Less())
}

// An argument limits the number of items.
int main(int argc, char** argv) {
  for (int count : {1, 33, 1000, 70001, 2000003}) {
    if (argc > 1 && count > atoi(argv[1])) break;
    compare<int>("int", count);
    compare<float>("float", count);
    compare<unsigned long>("u64", count);
    compare<short>("short", count);
  }
}
