"""A warp loads several pieces in a block that is 16 or 8 threads wide, or one scalar in all lanes."""

import pytest

pytestmark = pytest.mark.compiles

SOURCE = r"""
#include <stdlib.h>
#include <string.h>

// A plain copy is no use of a value, so the kernels also branch on its last byte.
__device__ int sevens;
// One line each, since all that fault at one line make one finding.
#define GATHERS(T, W) __global__ void gathers_##W(T* out, const T* in, int stride) { T v = in[threadIdx.y * stride + threadIdx.x * (W < 32)]; out[threadIdx.y * W + threadIdx.x] = v; if (((char*)&v)[sizeof v - 1] == 7) atomicAdd(&sevens, 1); }
GATHERS(char, 32)
GATHERS(char, 16)
GATHERS(char, 8)
GATHERS(short, 32)
GATHERS(short, 16)
GATHERS(short, 8)
GATHERS(int, 32)
GATHERS(int, 16)
GATHERS(int, 8)
GATHERS(int4, 32)
GATHERS(int4, 16)
GATHERS(int4, 8)

const char* fault;
char given[1 << 16], got[1 << 16];

// Each fault is in the last byte that the last warp reads. Its twin is in the byte after that.
template <class T> void run(void (*kernel)(T*, const T*, int), int width, int bad) {
  const int height = 256 / width, stride = 40, piece = (width < 32 ? width : 1) * sizeof(T);
  const int end = (height - 1) * stride * sizeof(T) + piece;
  char *out, *in;
  cudaStream_t first, second;
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaMalloc(&out, 256 * sizeof(T));
  cudaMalloc(&in, strcmp(fault, "short") ? end + 64 : end - bad);
  cudaMemcpy(in, given, strcmp(fault, "raced") ? end - bad : end, cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  kernel<<<1, dim3(width, height), 0, first>>>((T*)out, (T*)in, stride);
  if (!strcmp(fault, "raced")) cudaMemcpyAsync(in + end - bad, "x", 1, cudaMemcpyDefault, second);
  if (cudaDeviceSynchronize()) return;
  cudaMemcpy(got, out, 256 * sizeof(T), cudaMemcpyDeviceToHost);
  for (int row = 0; !bad && row < height; row++)
    if (memcmp(got + row * width * sizeof(T), given + row * stride * sizeof(T), piece)) exit(1);
}

template <class T> void run_all(int bad) { run<T>(gathers_32, 32, bad), run<T>(gathers_16, 16, bad), run<T>(gathers_8, 8, bad); }

int main(int, char** words) {
  int bad = atoi(words[2]);
  fault = words[1];
  for (char& each : given) each = rand();
  run_all<char>(bad), run_all<short>(bad), run_all<int>(bad), run_all<int4>(bad);
}
"""
KERNELS = SOURCE.count("\nGATHERS")


@pytest.mark.parametrize(
    ("fault", "codes"),
    [
        ("raced", ["data-race"] * KERNELS),
        ("unwritten", ["uninitialised-read"] * KERNELS),
        # As on a GPU, nothing runs after the first illegal address.
        ("short", ["illegal-address"]),
    ],
)
def test_a_fault_in_the_last_piece_is_found(shop, fault, codes):
    program = shop.program(SOURCE, ["compute_90"], "-lineinfo")
    healthy, faulty = (shop.execute("sm90", program, fault, bad).report.cells[0] for bad in (0, 1))
    assert (healthy.status, healthy.findings, healthy.evidence) == ("pass", (), "emulated")
    assert [each.code for each in faulty.findings] == codes
