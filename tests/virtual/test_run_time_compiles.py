"""Kernels that NVRTC compiles, and that nvJitLink or the driver links, run from their PTX."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("run-time-compiles")]
SCRIPT = Path(__file__).with_name("run_time_compiles.py")
CALLEE = "\n__device__ void put(int* p, int at, int value) { p[at] = value; }\n"
WAYS = ("cubin", "lto", "lto_and_ptx", "cubin_and_ptx", "an_object", "an_archive", "a_fatbin")
IN_CPP = r"""
#include <cstdio>
#include <cuda.h>
#include <dlfcn.h>
#include <nvJitLink.h>
#include <nvrtc.h>
static char code[1 << 20];
static void run() {
  CUmodule module; CUfunction kernel; int *out; void *arguments[] = {&out};
  cudaMallocManaged(&out, 4);
  cuModuleLoadData(&module, code);
  cuModuleGetFunction(&kernel, module, "k");
  cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0);
  cudaDeviceSynchronize();
  printf("%d ", *out);
}
static nvrtcProgram compile(const char *value, const char *mode) {
  nvrtcProgram program; const char *options[] = {"-arch=sm_90", value, mode};
  nvrtcCreateProgram(&program, "extern \"C\" __global__ void k(int *p) { *p = V; }", "k.cu", 0, 0, 0);
  nvrtcCompileProgram(program, 3, options);
  return program;
}
int main() {
  nvrtcGetCUBIN(compile("-DV=1", "-w"), code);
  run();
  void *library = dlopen("libnvrtc.so", RTLD_NOW);
  ((decltype(&nvrtcGetCUBIN))dlsym(library, "nvrtcGetCUBIN"))(compile("-DV=2", "-w"), code);
  run();
  nvJitLinkHandle link; size_t size; const char *options[] = {"-arch=sm_90", "-lto"};
  nvrtcProgram program = compile("-DV=3", "-dlto");
  nvrtcGetLTOIRSize(program, &size);
  nvrtcGetLTOIR(program, code);
  nvJitLinkCreate(&link, 2, options);
  nvJitLinkAddData(link, NVJITLINK_INPUT_LTOIR, code, size, "k");
  nvJitLinkComplete(link);
  nvJitLinkGetLinkedCubin(link, code);
  run();
  // RTLD_NEXT still means the libraries after the caller, of which the preloaded one is the first.
  printf("%d\n", dlsym(RTLD_NEXT, "cudaMalloc") == dlsym(RTLD_DEFAULT, "cudaMalloc"));
}
"""


@pytest.fixture(scope="module")
def files(module_shop):
    folder, images = module_shop.new_folder("files"), ["sm_90", "compute_90"]
    for name, mode in (("callee.o", "-c"), ("callee.fatbin", "-fatbin")):
        flags = mode, "-rdc=true", "-lineinfo"
        shutil.copy(module_shop.nvcc({"callee.cu": CALLEE}, images, *flags, name=name), folder)
    subprocess.run(["ar", "rcs", "callee.a", "callee.o"], cwd=folder, check=True)
    bare = module_shop.nvcc(CALLEE, ["sm_90"], "-cubin", "-rdc=true", name="bare.cubin")
    shutil.copy(bare, folder)
    table = "__device__ int table[5] = {1};"
    shutil.copy(module_shop.nvcc(table, ["sm_90"], "-cubin", name="variable.cubin"), folder)
    return folder


def run_ways(shop, files, index, *ways):
    run = shop.execute("sm90", sys.executable, SCRIPT, files, index, *ways)
    return run, dict(line.split(" ", 1) for line in run.stdout.splitlines())


def test_each_way_to_compile_and_link_runs_and_a_stored_cubin_runs_again(shop, files):
    others = "undefined", "bad_ptx", "variables", "variable_without_ptx"
    run, said = run_ways(shop, files, 3, *WAYS, *others)
    run.assert_clean()
    assert [said[way] for way in WAYS] == ["21", "22", "23", "24", "25", "26", "27"]
    assert said["undefined"].startswith("CUDA_ERROR_NOT_FOUND")
    assert "Undefined reference to '_Z3putPiii'" in said["undefined"]
    assert said["bad_ptx"].startswith("CUDA_ERROR_INVALID_PTX")
    assert "retire" in said["bad_ptx"]
    assert said["variables"] == "[8, 6, ['one', 'two'], (8, 8), 1, 500, 500]"
    assert said["variable_without_ptx"] == "20"
    later, said = run_ways(shop, files, 3, "stored")
    later.assert_clean()
    assert said == {"stored": "21"}
    assert [each.file for each in later.report.cells[0].coverage.files] == ["callee.cu"]


@pytest.mark.parametrize("way", ["cubin", "lto", "an_archive"])
def test_a_fault_in_such_a_kernel_has_its_source_line(shop, files, way):
    run, _ = run_ways(shop, files, 4, way)
    found = run.only("sm90", "launch", "illegal-address")
    assert (Path(found.file).name, found.line) == ("callee.cu", 2)


def test_a_file_with_no_ptx_stops_only_the_kernels_that_may_reach_it(shop, files):
    run, said = run_ways(shop, files, 0, "partly_bare", "overridden")
    assert (run.code, said) == (3, {"partly_bare": "(9, 0)", "overridden": "0"})
    assert [each.get("why") for each in run.launches] == [
        None,
        "it uses put(int*, int, int), from a file of which there is no PTX",
        "there is no PTX of its sm_90 image",
    ]


def test_a_program_may_link_the_libraries_or_open_them(shop):
    program = shop.program(IN_CPP, ["sm_90"], "-lnvrtc", "-lnvJitLink", "-ldl")
    run = shop.execute("sm90", program)
    run.assert_clean()
    assert run.stdout == "1 2 3 1\n"


def test_torch_compiles_a_kernel_and_a_handle_of_cublas_is_real_and_modelled(shop):
    script = """
        import ctypes, torch
        from cuda.pathfinder import load_nvidia_dynamic_lib
        source = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }"
        x = torch.ones(2, device="cuda")
        torch.cuda._compile_kernel(source, "twice")(block=(2, 1, 1), args=[x])
        path = load_nvidia_dynamic_lib("cublas").abs_path
        status = ctypes.CDLL(path).cublasCreate_v2(ctypes.byref(ctypes.c_void_p()))
        print(x.tolist(), "libcublas.so" in path, status)
    """
    run = shop.python("sm90", script)
    run.assert_clean()
    assert run.stdout == "[2.0, 2.0] True 0\n"
