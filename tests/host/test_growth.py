"""What a program has destroyed costs nothing later, and is not confused with what follows it."""

import pytest

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("growth")]
STREAMS = """
#include <sys/resource.h>
#include <cstdio>
#include <cstdlib>
__global__ void add(int* x) { *x += 1; }
int main(int count, char** arguments) {
  int* x; cudaMalloc(&x, 4); cudaMemset(x, 0, 4); cudaDeviceSynchronize();
  for (int left = atoi(arguments[1]); left--;) {
    cudaStream_t stream; cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    add<<<1, 1, 0, stream>>>(x);
    if (count == 2) cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
  rusage used; getrusage(RUSAGE_SELF, &used); printf("%ld", used.ru_maxrss);
}"""


@pytest.fixture(scope="module")
def program(module_shop):
    return module_shop.program(STREAMS, ["compute_90"])


def test_destroyed_streams_keep_little_memory(shop, program):
    few, many = (shop.execute("sm90", program, count) for count in (10, 10_000))
    many.assert_clean()
    assert int(many.stdout) - int(few.stdout) < 10_000  # In KiB, and so 1 KiB for each stream.


def test_a_stream_races_with_one_that_was_destroyed_with_no_wait(shop, program):
    shop.execute("sm90", program, 2, "with no wait").only("sm90", "launch", "data-race")
