"""A check that needs a storage's bitmap either works, or says that it could not."""

import pytest

pytestmark = pytest.mark.compiles

REGISTERED = r"""
#include <cstdlib>

__global__ void fill(int* row) { row[threadIdx.x] = threadIdx.x; }

// Two streams fill 32 numbers each, of host memory that starts 4 bytes into a page.
int main(int, char** words) {
  int *numbers = (int*)aligned_alloc(4096, 4096) + 1, overlap = atoi(words[1]);
  cudaHostRegister(numbers, 64 * sizeof(int), cudaHostRegisterMapped);
  for (int* row : {numbers, numbers + 32 - overlap}) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    fill<<<1, 32, 0, stream>>>(row);
  }
  return cudaDeviceSynchronize();
}
"""

SHORT_OF_MEMORY = r"""
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>

__global__ void add_up(int* out, const int* in) { atomicAdd(out, in[threadIdx.x]); }

// A bitmap of `large` takes 512 MiB. The argument says how many more MiB the process may map.
int main(int, char** words) {
  int *out, *large;
  cudaMalloc(&out, 128), cudaMemset(out, 0, 128), cudaMalloc(&large, 4ul << 30);
  add_up<<<1, 16>>>(out + 31, out);
  rlim_t pages = 0;
  if (fscanf(fopen("/proc/self/statm", "r"), "%lu", &pages) != 1) return 2;
  rlimit limit = {pages * 4096 + (atol(words[1]) << 20), RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
  cudaMemset(large, 0, 128);
  add_up<<<1, 32>>>(out, large);
  return cudaDeviceSynchronize();
}
"""


def test_streams_race_on_memory_of_any_alignment(shop):
    program = shop.program(REGISTERED, ["compute_90"])
    shop.execute("sm90", program, 0).assert_clean()
    finding = shop.execute("sm90", program, 1).only("sm90", "launch", "data-race")
    assert "writes offset 124 of" in finding.message


def test_a_check_that_has_no_memory_for_its_bitmap_could_not_check(shop):
    program = shop.program(SHORT_OF_MEMORY, ["compute_90"])
    shop.execute("sm90", program, 4096).assert_clean()
    run = shop.execute("sm90", program, 256)
    assert run.code == 3, run.stdout + run.stderr
    said = " ".join(each.message for each in run.report.cells[0].findings)
    assert "keep track of uninitialised bytes" in said
    assert "keep track of races between streams" in said
