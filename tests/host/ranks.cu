// NCCL's rules from its header, with a thread for each rank. The arguments are the case and the
// number of ranks. With a third argument, the case has its fault.
#include <cuda_fp16.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

__global__ void fill(half* values, float value) { values[threadIdx.x] = value; }

std::string name;
int size;
bool is_faulty;

void run(int rank, ncclComm_t ranks) {
  half *in, *out, result;
  cudaSetDevice(rank);
  cudaMalloc(&in, 64);
  cudaMalloc(&out, 64);
  fill<<<1, 32>>>(in, name == "average" ? 40000 : rank);
  auto send = [&] { ncclSend(in, 32, ncclHalf, (rank + 1) % size, ranks, 0); };
  auto receive = [&] { ncclRecv(out, 32, ncclHalf, (rank + size - 1) % size, ranks, 0); };
  if (name == "average") ncclAllReduce(in, out, 32, ncclHalf, ncclAvg, ranks, 0);
  if (name == "reduction")
    ncclAllReduce(in, out, 32, ncclHalf, is_faulty && rank ? ncclSum : ncclMax, ranks, 0);
  for (int round = 0; round < 3 && name == "ring"; round++) {
    if (rank == round % size && !is_faulty) {
      receive(), send();
    } else {
      send(), receive();
    }
  }
  for (int round = 0; round < 3 && name == "group"; round++) {
    if (!is_faulty || !round) ncclGroupStart();
    send(), receive();
    if (!is_faulty || !round) ncclGroupEnd();
  }
  cudaMemcpy(&result, out, sizeof result, cudaMemcpyDefault);
  if (!rank) printf("%g\n", float(result));
  ncclCommDestroy(ranks);
}

int main(int count, char** arguments) {
  name = arguments[1];
  size = atoi(arguments[2]);
  is_faulty = count > 3;
  std::vector<ncclComm_t> ranks(size);
  ncclCommInitAll(ranks.data(), size, nullptr);
  std::vector<std::thread> threads;
  for (int rank = 0; rank < size; rank++) threads.emplace_back(run, rank, ranks[rank]);
  for (auto& each : threads) each.join();
}
