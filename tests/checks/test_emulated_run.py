"""`run` emulates each target's own device code, from the PTX that its build has kept."""

import subprocess
import zipfile

import pytest

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import read_containers
from kernelgate.builder.wrapper import ptx
from kernelgate.builder.wrapper.command import Command
from kernelgate.builder.wrapper.intermediates import Kept
from workshop import edit, toolkit, wheel_of

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("emulated run")]
FILL = """#include "ops.h"
__global__ void fill_kernel(float* x) {
#if __CUDA_ARCH__ >= 1200
  x[threadIdx.x] = threadIdx.x * WRONG;
#else
  x[threadIdx.x] = threadIdx.x;
#endif
}
void fill(StableIValue* stack, uint64_t, uint64_t) { fill_kernel<<<1, 8>>>(first_tensor(stack)); }
"""
TEST = """import torch, tiny
def test_fill():
    x = torch.zeros(8, device="cuda")
    torch.ops.tiny.fill(x)
    assert x.tolist() == list(range(8))
"""
MATRIX = 'targets = ["sm90", "sm121"]\n[launch]\ncommand = "pytest -q test_it.py"\n'
# nvcc's front end takes it, and it fails as soon as PTX is made of it.
NO_PTX = '__global__ void broken(int* p) { asm("%1" ::"r"(*p)); }\n'


def project(shop, factor):
    made = shop.project()
    edit(made / "setup.py", "nvcc = []", 'nvcc = ["--generate-line-info"]')
    shop.write("project/csrc/fill.cu", FILL.replace("WRONG", factor))
    shop.write("project/test_it.py", TEST)
    shop.write("project/kernelgate.toml", MATRIX)
    return made


def launch_cells(run):
    return [(c.status, c.evidence) for c in run.report.cells if c.check == "launch"]


def lines(run, target, file="csrc/fill.cu"):
    return next(f for f in run.report.cell(target, "launch").coverage.files if f.file == file)


@pytest.mark.parametrize("mode", [[], ["--fast"]], ids=["full", "fast"])
def test_a_fault_under_one_arch_fails_that_target_alone(shop, mode):
    folder = project(shop, "1.01f")
    run = shop.kernelgate("run", folder, "--check=launch", *mode)
    assert launch_cells(run) == [("pass", "emulated"), ("fail", "emulated")], run.stdout
    assert "test_fill" in run.only("sm121", "launch", "command-failed").message
    assert [{4, 6} & set(lines(run, each).ran) for each in ("sm90", "sm121")] == [{6}, {4}]
    assert "SF:csrc/fill.cu\n" in (run.out / "coverage/sm121.lcov").read_text()
    for name in ("report.md", "report.html"):
        assert "Coverage of device code" in (run.out / name).read_text()

    edit(folder / "csrc/fill.cu", "1.01f", "1.0f")
    healthy = shop.kernelgate("run", folder, "--check=launch", "--target=sm121", *mode)
    assert launch_cells(healthy) == [("pass", "emulated")], healthy.stdout


@pytest.mark.slow
def test_the_wheel_gains_no_ptx_and_a_cached_object_keeps_its_own(shop):
    folder = project(shop, "1")
    edit(folder / "setup.py", '"--generate-line-info"', "")
    first, again = (
        shop.kernelgate("run", folder, "--check=launch", "--target=sm90", "--no-reuse")
        for _ in "12"
    )
    assert launch_cells(first) == launch_cells(again) == [("pass", "emulated")]
    assert "3 of them from the cache" in again.report.cell("sm90", "build").summary
    assert [each.images for each in again.report.libraries] == [{"sm_90": 2}]
    wheel = wheel_of(again, "sm90")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "ptx" in name]
    alone = shop.kernelgate("run", folder, "--check=launch", "--target=sm90", "--wheel", wheel)
    assert launch_cells(alone) == [("error", "virtual")]
    assert alone.only("sm90", "launch", "not-emulated", "warning").subject == "fill_kernel"


@pytest.mark.slow
def test_fast_makes_ptx_only_of_the_files_whose_kernels_are_launched(shop):
    folder = project(shop, "1")
    edit(folder / "csrc/gemm.cu", '#include "ops.h"\n', f'#include "ops.h"\n{NO_PTX}')
    arguments = "run", folder, "--check=launch", "--target=sm90"
    assert shop.kernelgate(*arguments).row("build") == ["fail"]
    assert launch_cells(shop.kernelgate(*arguments, "--fast")) == [("pass", "emulated")]
    edit(folder / "test_it.py", "    assert", "    torch.ops.tiny.gemm(x)\n    assert")
    run = shop.kernelgate(*arguments, "--fast")
    assert run.code
    assert "its device code does not compile" in run.findings("sm90", "launch")[0].message


def test_fast_tells_two_compiles_of_one_file_apart(shop):
    """Neither fatbin has any code, and nvcc names both after the file."""
    source = shop.write("k.cu", "__global__ void k(int* p) { *p = VALUE; }")
    kept = Kept(shop.folder / "kept")
    for value in ("1111", "2222"):
        flags = [f"-DVALUE={value}", "-c", str(source), "-o", str(shop.folder / f"{value}.o")]
        command = ptx.deferring(Command.parse(str(toolkit() / "bin" / "nvcc"), flags))
        assert kept.run(command, lambda step: not subprocess.run(step.words).returncode)
    for value in ("1111", "2222"):
        made = Elf(shop.folder / f"{value}.o")
        (fatbin,) = read_containers(made)
        assert value.encode() in ptx.read(kept.archives[fatbin.fingerprint(made)])[0]


@pytest.mark.slow
def test_no_emulate_leaves_the_fault_unjudged(shop):
    run = shop.kernelgate(
        "run", project(shop, "1.01f"), "--check=launch", "--target=sm121", "--no-emulate"
    )
    assert launch_cells(run) == [("pass", "virtual")]
    assert "--no-emulate" in run.report.cell("sm121", "launch").command


@pytest.mark.slow
def test_a_kernel_outside_the_launchable_files_is_never_taken_for_one_that_ran(shop):
    folder = project(shop, "1")
    matrix = folder / "kernelgate.toml"
    matrix.write_text(f'{matrix.read_text()}\n[build]\nlaunchable = ["csrc/fi*.cu"]\n')
    arguments = "run", folder, "--check=launch", "--target=sm90", "--fast"
    assert launch_cells(shop.kernelgate(*arguments)) == [("pass", "emulated")]
    edit(folder / "test_it.py", "    assert", "    torch.ops.tiny.gemm(x)\n    assert")
    run = shop.kernelgate(*arguments)
    assert "build.launchable" in run.only("sm90", "launch", "unmodelled-api", "warning").hint
