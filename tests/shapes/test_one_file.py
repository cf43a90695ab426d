"""`run` takes one program, script or test file, and `exec` takes several targets."""

import shlex
import sys

import pytest

import kernelgate
from workshop import KERNEL, ROOT

PROGRAM = """\
#include <cublas_v2.h>
#include <cuda.h>
#include <cstdlib>
#include "parts/size.h"
__global__ void fill(int* p) {
#if __CUDA_ARCH__ == 1210
  p[threadIdx.x + 1] = 1;
#else
  p[threadIdx.x] = 1;
  asm volatile("wgmma.fence.sync.aligned;");
#endif
}
int main(int, char** words) {
  int *p, version;
  cublasHandle_t handle;
  if (cuDriverGetVersion(&version) || cublasCreate(&handle)) return 9;
  cudaMalloc(&p, SIZE * sizeof(int));
  fill<<<1, atoi(words[1])>>>(p);
  cudaDeviceSynchronize();
}
"""
SCRIPT = """\
import os, torch, triton, triton.language as tl
os.chdir("/")
@triton.jit
def fill(y):
    tl.store(y + tl.arange(0, 128), 1.0)
def test_fill():
    size = 100 if torch.cuda.get_device_capability() == (12, 1) else 128
    fill[(1,)](torch.empty(size, device="cuda"))
def test_left_out():
    raise AssertionError
if __name__ == "__main__":
    test_fill()
"""


def rerun(shop, cell, env=None):
    return shop.kernelgate(*shlex.split(cell.command)[1:], env=env)


@pytest.mark.compiles
def test_a_program_is_compiled_and_run_for_each_target(shop):
    shop.write("my kernels/fill it.cu", PROGRAM)
    shop.write("my kernels/parts/size.h", "#define SIZE 32")
    run = shop.kernelgate("run", "my kernels/fill it.cu", "--", "32")
    assert run.report.checks == ("launch",)
    assert (run.code, run.row("launch")) == (1, ["pass", "fail", "fail"]), run.stdout
    assert run.report.cell("sm90", "launch").evidence == "emulated"
    refused = run.only("sm100", "launch", "compile-error")
    assert (refused.file, refused.line) == ("my kernels/fill it.cu", 10)
    assert "wgmma" in refused.message
    fault = run.only("sm121", "launch", "illegal-address")
    assert (fault.file, fault.line, fault.library) == ("my kernels/fill it.cu", 7, "fill it")
    assert fault.excerpts[0].text == "p[threadIdx.x + 1] = 1;"
    again = rerun(shop, run.report.cell("sm121", "launch"))
    assert again.only("sm121", "launch", "illegal-address") == fault


@pytest.mark.compiles
def test_a_file_that_gives_no_program_is_never_a_pass(shop):
    source = "#if __CUDA_ARCH__ == 1000\nint wrong = absent;\n#elif __CUDA_ARCH__ == 1210\n"
    file = shop.write("k.cu", f"{source}#include <absent/library.h>\n#endif\n{KERNEL}")
    report = kernelgate.run(file, out=shop.folder / "out")
    assert [cell.status for cell in report.cells] == ["error", "fail", "error"]
    idle, wrong, lacking = (cell.findings[0] for cell in report.cells)
    assert (idle.code, lacking.code) == ("nothing-launched", "missing-requirement")
    assert "no main()" in idle.message
    assert (wrong.code, wrong.line, wrong.excerpts[0].text) == (
        "compile-error",
        2,
        "int wrong = absent;",
    )
    known = shop.kernelgate("run", file, "--target=sm100", "--baseline=out")
    assert known.code == 3, known.stdout


@pytest.fixture(scope="module")
def env(module_shop):
    return {"TRITON_CACHE_DIR": module_shop.folder / "triton"}


@pytest.mark.compiles
def test_a_script_takes_the_targets_of_the_nearest_matrix_file(shop, env):
    shop.write("a b/kernelgate.toml", 'targets = ["sm90", "sm121"]')
    shop.write("a b/c/script.py", SCRIPT)
    run = shop.kernelgate("run", "./a b/c/script.py", env=env)
    assert (run.code, run.row("launch")) == (1, ["pass", "fail"]), run.stdout
    fault = run.only("sm121", "launch", "illegal-address")
    assert (fault.file, fault.line) == ("a b/c/script.py", 5)


@pytest.mark.compiles
@pytest.mark.parametrize("subject", ["tests/fill_test.py", "."])
def test_tests_run_with_arguments_and_allowances(shop, env, subject):
    """Triton's cache has this kernel's text from another file, which the finding must not name."""
    allow = '[[allow]]\ncode = "illegal-address"\nsubject = "fill"\nreason = "known"'
    shop.write("kernelgate.toml", allow)
    shop.write("tests/fill_test.py", SCRIPT)
    run = shop.kernelgate("run", subject, "--target=sm121", "--", "-k", "test_fill", env=env)
    run.assert_clean()
    cell = run.report.cell("sm121", "launch")
    assert [test.name for test in cell.tests] == ["tests/fill_test.py::test_fill"]
    assert [each.file for each in cell.findings if each.known][:1] == ["tests/fill_test.py"]


@pytest.mark.compiles
def test_exec_gives_each_target_a_column(shop):
    source = """
        __global__ void fill(int* p) {
        #if __CUDA_ARCH__ == 1200
          p++;
        #endif
          *p = 1;
        }
        int main() { int* p; cudaMalloc(&p, 4); fill<<<1, 1>>>(p); cudaDeviceSynchronize(); }
    """
    program = shop.program(source, ("sm_90", "sm_100", "sm_120"), "-lineinfo")
    run = shop.kernelgate("exec", "--target=sm90,sm121", "--target=sm100", "--", program)
    assert run.report.targets == ("sm90", "sm121", "sm100")
    assert (run.code, run.row("launch")) == (1, ["pass", "fail", "pass"]), run.stderr
    assert tuple(each["target"] for each in run.launches) == run.report.targets
    again = rerun(shop, run.report.cell("sm121", "launch"))
    assert (again.code, again.report.targets) == (1, ("sm121",))
    assert "target" not in again.launches[0]
    report = kernelgate.execute([program], target=["sm90", "sm100"], out=None)
    assert (report.exit_code, report.targets) == (0, ("sm90", "sm100"))


@pytest.mark.compiles
def test_exec_quotes_a_file_that_was_compiled_by_a_relative_path(shop):
    main = "int main() { int* p; cudaMalloc(&p, 4); kernel<<<1, 1>>>(p + 1); }"
    shop.write("a b/k.cu", KERNEL + main)
    build = "nvcc -arch=sm_90 -cudart=shared -Xlinker=-rpath=$CUDA_HOME/lib k.cu"
    run = shop.execute("sm90", "sh", "-c", f"cd 'a b' && {build} && ./a.out")
    fault = run.only("sm90", "launch", "illegal-address")
    assert (fault.file, fault.excerpts[0].text) == ("a b/k.cu", KERNEL.strip())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.cu"], ["absent.cu does not exist"]),
        (["k.cu", "--fast", "--check=launch,ops"], ["Leave out --fast and --check=ops."]),
        (["k.cu", "--glibc=2.28"], ["Leave out --glibc"]),
        (["k.cu", "--baseline=k.cu"], ["k.cu"]),
        (["project/setup.py"], ["Name its folder"]),
        (["project", "--", "-k", "x"], ["No command takes the arguments -k x"]),
        (["tested.toml", "--fast", "--", "-x"], ["Add --check launch"]),
    ],
)
def test_what_makes_no_sense_is_refused(shop, arguments, words):
    shop.project()
    shop.write("k.cu", KERNEL)
    shop.write("tested.toml", 'project = "project"\n[launch]\ncommand = "pytest"')
    shop.kernelgate("run", *arguments).assert_refused(2, *words)


@pytest.mark.compiles
def test_nox_passes_arguments_on(shop):
    shop.write("noxfile.py", "import kernelgate.nox\nkernelgate.nox.register()")
    shop.write("kernelgate.toml", 'targets = ["sm90"]\n[launch]\ncommand = "touch"')
    nox = [sys.executable, "-m", "nox"]
    shop.plain(
        "--no-venv",
        "-s",
        "sm90",
        "--",
        "--no-emulate",
        "--",
        "a b",
        program=nox,
        env={"PYTHONPATH": ROOT / "harness"},
    )
    assert (shop.folder / "a b").exists()
