"""Two streams race only where their bytes meet."""

import pytest

pytestmark = pytest.mark.compiles

SOURCE = r"""
#include <stdlib.h>

// One line each, since all that fault at one line make one finding.
#define COPIES(T) __global__ void copies(T* out, const T* in) { out[threadIdx.x] = in[threadIdx.x]; }
COPIES(char)
COPIES(short)
COPIES(int)
COPIES(long)
COPIES(int4)

// While the kernel reads the first half of `in`, a copy changes its last byte or the one after it.
template <class T> void run(int bad) {
  T *out, *in;
  cudaStream_t first, second;
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaMalloc(&out, 128 * sizeof(T)), cudaMalloc(&in, 256 * sizeof(T));
  cudaMemset(in, 0, 256 * sizeof(T));
  cudaDeviceSynchronize();
  copies<<<1, 128, 0, first>>>(out, in);
  cudaMemcpyAsync((char*)(in + 128) - bad, "x", 1, cudaMemcpyHostToDevice, second);
  cudaDeviceSynchronize();
}

int main(int, char** words) {
  int bad = atoi(words[1]);
  run<char>(bad), run<short>(bad), run<int>(bad), run<long>(bad), run<int4>(bad);
}
"""


def test_a_copy_races_with_the_last_byte_that_a_kernel_reads_and_not_with_the_next(shop):
    program = shop.program(SOURCE, ["compute_90"], "-lineinfo")
    healthy, faulty = (shop.execute("sm90", program, bad).report.cells[0] for bad in (0, 1))
    assert (healthy.findings, healthy.evidence) == ((), "emulated")
    assert [each.code for each in faulty.findings] == ["data-race"] * SOURCE.count("\nCOPIES")
