"""A project whose kernels are compiled at run time gets the whole matrix."""

import sys

import pytest

from workshop import KERNEL, toolkit, wheel_of

pytestmark = pytest.mark.compiles

SOURCE = "src/rowops/__init__.py"
DROPS = """
import os
from setuptools import setup

def extensions():
    from torch.utils.cpp_extension import CUDAExtension
    return [CUDAExtension("rowops._C", ["src/rowops/jit.cu"])]

setup(ext_modules=extensions() if os.getenv("ROWOPS_WITH_CUDA") else [])
"""
JIT_SOURCE = """\
__global__ void fill(int* p) {
#if __CUDA_ARCH__ == 1210
  p++;
#endif
  *p = 1;
}
extern "C" void run() { int* p; cudaMalloc(&p, 4); fill<<<1, 1>>>(p); cudaDeviceSynchronize(); }
"""
JIT = """
import ctypes, os, subprocess, tempfile, threading
arch, home = os.environ["KERNELGATE_TARGET"].replace("sm", "sm_"), os.environ["CUDA_HOME"]
flags = ["-shared", "-Xcompiler=-fPIC", "-cudart=shared", f"-Xlinker=-rpath={home}/lib"]

def run():
    with tempfile.TemporaryDirectory() as folder:
        source, library = os.path.join(os.path.dirname(__file__), "k.cu"), f"{folder}/k.so"
        subprocess.run(["nvcc", f"-arch={arch}", *flags, source, "-o", library], check=True)
        thread = threading.Thread(target=ctypes.CDLL(library).run)
        thread.start()
        thread.join()
"""


@pytest.fixture(scope="module")
def project(module_shop):
    module_shop.project("run_time")
    module_shop.write("project/examples/demo.cu", KERNEL)
    return module_shop.folder / "project"


@pytest.fixture(scope="module")
def env(module_shop):
    """The machine has no CUDA toolkit."""
    return {"KERNELGATE_NVCC": "/nowhere/nvcc", "TRITON_CACHE_DIR": module_shop.folder / "triton"}


@pytest.fixture(scope="module")
def whole(module_shop, project, env):
    return module_shop.kernelgate("run", project, env=env)


def test_a_kernel_that_is_wrong_on_one_target_fails_there_alone(whole):
    assert (whole.code, whole.row("launch")) == (1, ["pass", "fail"]), whole.stdout
    assert whole.row("build") == whole.row("import") == ["pass", "pass"]
    assert whole.row("symbols") == whole.row("ops") == whole.row("images") == ["skipped"] * 2
    assert whole.report.cell("sm90", "launch").evidence == "emulated"
    assert whole.report.cell("sm90", "launch").test_counts.passed == 3


def test_findings_and_coverage_name_the_sources(whole):
    finding = whole.only("sm121", "launch", "illegal-address")
    assert (finding.file, finding.line) == (SOURCE, 12)
    assert finding.excerpts[0].text.startswith("tl.store(")
    assert "site-packages" not in finding.message
    assert [each.file for each in whole.report.cell("sm90", "launch").coverage.files] == [SOURCE]


def test_one_build_serves_all_targets(whole):
    assert wheel_of(whole, "sm90").read_bytes() == wheel_of(whole, "sm121").read_bytes()
    assert len(list(whole.out.glob("logs/*-build.log"))) == 1


def test_a_wheel_with_a_baseline_and_with_some_of_the_tests(module_shop, project, env, whole):
    options = ["--wheel", wheel_of(whole, "sm121"), "--target=sm121", "--baseline", whole.out]
    run = module_shop.kernelgate("run", project, *options, "--", "-k", "short or wheel", env=env)
    assert (run.code, run.row("build"), run.row("launch")) == (0, ["skipped"], ["pass"]), run.stdout
    (known,) = (each for each in run.findings("sm121", "launch", "note") if each.known)
    assert (known.code, known.file) == ("illegal-address", SOURCE)
    (change,) = (each for each in run.report.comparison.changes if each.what == "judged tests")
    assert (change.lost, change.detail) == ((), "1 not compared, as the arguments left them out")
    assert run.report.cell("sm121", "launch").command.endswith("launch -- -k 'short or wheel'")


def test_fast_and_release_run_no_kernel_and_pass_none(module_shop, project, env):
    for mode, imported in (("--fast", "pass"), ("--release", "skipped")):
        run = module_shop.kernelgate("run", project, mode, "--target=sm121", env=env)
        run.assert_clean()
        passed = [cell.check for cell in run.report.cells if cell.status == "pass"]
        assert (passed[0], run.row("import"), passed[2:]) == ("build", [imported], [])


def test_a_build_that_drops_its_extension_fails_though_its_wheel_is_pure(shop, whole):
    project = shop.project("run_time")
    shop.write("project/setup.py", DROPS)
    for options in ([], ["--wheel", wheel_of(whole, "sm90")]):
        run = shop.kernelgate("run", project, "--target=sm90", "--check=build", *options)
        assert "setup.py asks for CUDA" in run.only("sm90", "build", "no-device-code").message


def test_a_jit_compiles_the_sources_that_the_wheel_ships(shop):
    files = {"tiny/__init__.py": JIT, "tiny/k.cu": JIT_SOURCE}
    for name, text in files.items():
        shop.write(f"python/{name}", text)
    shop.write("pyproject.toml", '[project]\nname = "tiny"')
    matrix = """[launch]\ncommand = ["python", "-c", "import tiny; tiny.run()"]"""
    run = shop.check_wheel(files, "launch", "--target=sm121", matrix=matrix)
    assert run.row("launch") == ["pass", "fail"], run.stdout
    fault = run.only("sm121", "launch", "illegal-address")
    assert (fault.file, fault.line) == ("python/tiny/k.cu", 5)


def test_a_kernel_that_the_tests_bring_counts_beside_an_extension(shop):
    library = shop.nvcc(JIT_SOURCE, ("sm_90",), "-lineinfo", f"-Xlinker=-rpath={toolkit()}/lib")
    shop.write("own.py", f"import ctypes\nctypes.CDLL({str(library)!r}).run()")
    matrix = '[launch]\ncommand = "python own.py"'
    run = shop.check_wheel({"tiny/_C.so": shop.cxx("int f;")}, "launch", matrix=matrix)
    run.assert_clean()
    assert run.report.cell("sm90", "launch").summary.startswith("1 launch, emulated")


def test_a_package_that_launches_nothing_is_no_pass(shop):
    run = shop.check_wheel({}, "launch", matrix='[launch]\ncommand = "python -c pass"')
    assert run.code == 3
    assert run.only("sm90", "launch", "nothing-launched", "warning").unchecked


FAILING_JITS = {
    "test_quiet.py": """
import subprocess
def test_it():
    done = subprocess.run(["nvcc", "--ptx", "csrc/k.cu"], capture_output=True, text=True)
    raise RuntimeError(f"Error building extension 'k': [1/2] nvcc\\n{done.stderr}")
""",
    "test_verbose_at_import.py": """
import subprocess
try:
    subprocess.run(["nvcc", "--ptx", "csrc/k.cu"], check=True)
except subprocess.CalledProcessError as error:
    raise RuntimeError("Error building extension 'k'") from error
""",
}


@pytest.mark.parametrize("name", FAILING_JITS)
def test_a_jits_failure_is_told_by_the_compilers_error(shop, name):
    shop.write("csrc/k.cu", "\n__global__ void k() { unknown(); }")
    run = shop.execute("sm90", sys.executable, "-m", "pytest", shop.write(name, FAILING_JITS[name]))
    message = run.only("sm90", "launch", "command-failed").message
    assert "RuntimeError: Error building extension 'k'" in message
    assert 'k.cu(2): error: identifier "unknown" is undefined' in message
