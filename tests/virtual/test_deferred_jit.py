"""A JIT build compiles device code only for the files that are used, and no real GPU gets it."""

import os
import shutil
import subprocess
import sys

import pytest

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import read_containers
from kernelgate.checks.sessions.toolkit import with_toolkit

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("deferred_jit")]

SOURCES = {
    "fill.cu": """
__device__ int step = 1;
__global__ void fill(int* p) { p[threadIdx.x] = step; }
extern "C" int fill_from(int threads) {
  int *p, three = 3, last;
  cudaMalloc(&p, 128), cudaMemcpyToSymbol(step, &three, 4);
  fill<<<1, threads>>>(p);
  cudaMemcpy(&last, p + 31, 4, cudaMemcpyDeviceToHost);
  return last;
}
""",
    # Only a cubin tells that this kernel's registers are too many for 1,024 threads.
    "wide.cu": """
__global__ void wide(volatile float* p) {
  float held[100];
  for (int at = 0; at < 100; at++) held[at] = p[at];
  for (int at = 0; at < 100; at++) p[at] = held[99 - at];
}
extern "C" int wide_from(int threads) {
  float* p;
  cudaMalloc(&p, 400), cudaMemset(p, 0, 400);
  wide<<<1, threads>>>(p);
  return cudaGetLastError();
}
""",
    "hopper.cu": """
__global__ void hopper() { asm volatile("wgmma.fence.sync.aligned;"); }
extern "C" int hopper_from(int threads) { return hopper<<<1, threads>>>(), cudaGetLastError(); }
""",
}
PROGRAM = """
import ctypes, os, shutil, sys
from torch.utils.cpp_extension import load
os.makedirs("built", exist_ok=True)
flags = ["-arch=sm_121"]
path = load("ops", sys.argv[1].split(), extra_cuda_cflags=flags, build_directory="built", is_python_module=False)
shutil.copy(path, "elsewhere.so")
for name, threads in zip(sys.argv[2::2], sys.argv[3::2]):
    print(getattr(ctypes.CDLL(path), name + "_from")(int(threads)))
"""
ALL = " ".join(SOURCES)


@pytest.fixture(scope="module")
def jit(module_shop):
    for name, source in SOURCES.items():
        module_shop.write(name, source)
    program = sys.executable, module_shop.write("jit.py", PROGRAM)
    return lambda *words, **env: module_shop.execute("sm121", *program, *words, env=env)


def codes(run):
    return {each.code: each.message for each in run.report.cells[0].findings}


def test_a_used_file_is_judged_as_after_a_full_build_and_the_others_are_named(jit):
    healthy = jit(ALL, "fill", 32, "wide", 32)
    assert (healthy.code, healthy.stdout.split()[-2:]) == (0, ["3", "0"]), healthy.stderr
    assert "the device code in hopper.cu, since" in codes(healthy)["jit-deferred"]

    found = codes(jit(ALL, "wide", 1024, "hopper", 128, "fill", 33))
    assert found.keys() == {"launch-limit", "unsupported-instruction", "illegal-address"}
    assert "registers" in found["launch-limit"]
    assert "fill.cu:3" in found["illegal-address"]


def test_a_full_build_fails_on_a_file_that_is_not_used(jit):
    run = jit(ALL, "fill", 32, KERNELGATE_JIT="full")
    assert (run.code, "wgmma" in run.stdout + run.stderr) == (1, True)


def test_a_library_of_one_file_is_built_in_full(jit, module_shop):
    assert codes(jit("fill.cu", "fill", 32)) == {}
    assert b"sm_121" in (module_shop.folder / "built" / "ops.so").read_bytes()


def test_a_run_without_kernelgate_gets_all_the_device_code(jit, module_shop):
    folder = module_shop.folder
    shutil.rmtree(folder / "built", ignore_errors=True)
    assert "fill.cu, wide.cu" in codes(jit("fill.cu wide.cu"))["jit-deferred"]
    assert not (folder / "built" / "ops.so").exists()

    def plainly(*words):
        env = with_toolkit(os.environ) | {"KERNELGATE_WRAPPER": ""}
        return subprocess.run([sys.executable, *words], cwd=folder, env=env, capture_output=True)

    loaded = plainly("-c", "import ctypes, torch; ctypes.CDLL('./elsewhere.so')")
    assert (loaded.returncode, b"no device code" in loaded.stdout) == (1, True)
    # The toolkit and so the command lines are the same, and a kill would have left the library.
    (folder / "elsewhere.so").rename(folder / "built" / "ops.so")
    assert plainly("jit.py", "fill.cu wide.cu").returncode == 0
    library = Elf(folder / "built" / "ops.so")
    fatbins = [each.contents(library) for each in read_containers(library)]
    assert [b"kernelgate" in each for each in fatbins] == [False, False]


def test_an_edit_is_compiled_and_an_unchanged_file_is_not(jit, module_shop):
    jit("fill.cu wide.cu", "fill", 32)
    before = (module_shop.folder / "built" / "wide.cuda.o").read_bytes()
    module_shop.write("fill.cu", SOURCES["fill.cu"].replace("= step;", "= step + 4;"))
    try:
        assert jit("fill.cu wide.cu", "fill", 32).stdout.split()[-1] == "7"
    finally:
        module_shop.write("fill.cu", SOURCES["fill.cu"])
    # nvcc puts the names of its temporary files in each object that it makes.
    assert (module_shop.folder / "built" / "wide.cuda.o").read_bytes() == before
