"""A tensor's bounds are exact under each of torch's allocators, or else the run is not checked."""

import sys

import pytest

from preloads import OTHER_PROFILER, READ_ONLY_VTABLES

pytestmark = pytest.mark.compiles

KERNEL = r"""
__global__ void fill(float* x) { x[threadIdx.x] = 1; }
extern "C" void launch(float* x, int threads) { fill<<<1, threads>>>(x); }

// A pluggable allocator that cuts tensors from one pool, and gives the last one back.
char *pool, *next;
extern "C" void* take(size_t size) {
  if (!pool) cudaMalloc(&pool, 1 << 20), next = pool;
  return (next += 512) - 512;
}
extern "C" void give(char* start) { if (start + 512 == next) next = start; }
"""
SCRIPT = """
import ctypes, sys, torch

library, threads, *options = sys.argv[1:]
if "pluggable" in options:
    allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "take", "give")
    torch.cuda.memory.change_current_allocator(allocator)
torch.empty(8, device="cuda")
x, neighbour = torch.empty(24, device="cuda"), torch.empty(24, device="cuda")
ctypes.CDLL(library).launch(ctypes.c_void_p(x.data_ptr()), int(threads))
assert x.sum().item() == 24
"""


def fill(shop, threads, *options, before=(), env=None):
    library = shop.nvcc(KERNEL, ["compute_90"], "-lineinfo")
    command = sys.executable, shop.write("script.py", SCRIPT), library, threads, *options
    return shop.execute("sm90", *before, *command, env=env)


@pytest.mark.parametrize(
    ("options", "env"),
    [
        (["pluggable"], {}),
        ([], {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
        pytest.param(
            [], {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, marks=pytest.mark.slow
        ),
        pytest.param([], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, marks=pytest.mark.slow),
    ],
    ids=["pluggable", "cudaMallocAsync", "expandable segments", "no caching"],
)
def test_one_element_too_many_is_found(shop, options, env):
    fill(shop, 24, *options, env=env).assert_clean()
    finding = fill(shop, 25, *options, env=env).only("sm90", "launch", "illegal-address")
    assert "4 bytes past its end" in finding.message


@pytest.mark.parametrize(
    ("source", "cause"),
    [(OTHER_PROFILER, "does not report its blocks"), (READ_ONLY_VTABLES, "mprotect")],
    ids=["no report", "no mprotect"],
)
def test_an_overrun_is_no_pass_when_the_hook_fails(shop, source, cause):
    preloading = "sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', shop.cxx(source)
    run = fill(shop, 25, before=preloading)
    (finding,) = run.findings("sm90", "launch")
    assert run.code == 3
    assert "hook torch's allocator" in finding.message
    assert cause in finding.message


def test_a_process_with_no_such_allocator_to_hook_is_no_pass(shop):
    script = """
        import ctypes, sys

        process, x = ctypes.CDLL(None), ctypes.c_void_p()
        process.kernelgate_hook_allocator()
        process.cudaMalloc(ctypes.byref(x), 128)
        ctypes.CDLL(sys.argv[1]).launch(x, 32)
    """
    run = shop.python("sm90", script, shop.nvcc(KERNEL, ["compute_90"], "-lineinfo"))
    (finding,) = run.findings("sm90", "launch")
    assert (run.code, "does not export it" in finding.message) == (3, True)
