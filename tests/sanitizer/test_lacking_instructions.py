"""PTX that no ptxas has seen is given to one, and a launch is refused where ptxas refuses."""

import sys

import pytest

from workshop import ROOT, toolkit

pytestmark = pytest.mark.compiles
KERNEL = """.version {version}
.target sm_{arch}
.address_size 64
.entry kernel(.param .u64 p) {{
  .reg .b64 a; .reg .b32 r; .reg .f32 f; .reg .b8 b; ld.param.u64 a, [p]; mov.b32 r, 0; mov.b32 f, 0;
  {instruction};
  st.global.u8 [a], 1; ret;
}}"""
LAUNCH = "from isa.driver import *; launch(open('k.ptx').read(), 1, 32, to_device(np.zeros(1)))"
FP8_PRODUCT = "mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e4m3.e4m3.f32 {f, f, f, f}, {r, r, r, r}, {r, r}, {f, f, f, f}"
REDUCTION = "redux.sync.max.f32 f, f, -1"
# The kernel that is launched is healthy. The instruction is in a function that another one calls.
NEIGHBOUR = r"""
__device__ __noinline__ float largest(float x) {
  asm("redux.sync.max.f32 %0, %0, -1;" : "+f"(x));
  return x;
}
__global__ void never_launched(float* x) { *x = largest(*x); }
extern "C" __global__ void kernel(float* x) { if (!threadIdx.x) *x = 1; }
"""


def launch_ptx(shop, target, ptx, *options, **env):
    shop.write("k.ptx", ptx)
    return shop.kernelgate(
        *("exec", f"--target={target}", *options, "--", sys.executable, "-c", LAUNCH),
        env={"PYTHONPATH": f"{ROOT / 'harness'}:{ROOT / 'tests'}", **env},
    )


def launch(shop, arch, instruction, *options, version="8.8", **env):
    ptx = KERNEL.format(version=version, arch=arch, instruction=instruction)
    return launch_ptx(shop, arch.rstrip("af"), ptx, *options, **env)


def refusal(run):
    assert run.code == 1, run.stdout + run.stderr
    return run.only(run.report.targets[0], "launch", "unsupported-instruction").message


def could_not_check(run):
    found = run.report.cells[0].findings
    assert run.code == 3, run.stdout + run.stderr
    assert not {"unmodelled-api", "internal-error"} & {each.code for each in found}
    (message,) = (each.message for each in found if each.code == "could-not-check")
    return message


@pytest.mark.parametrize(
    ("instruction", "has", "lacks", "words"),
    [
        (REDUCTION, "100a", "121a", "'redux.f32' not supported on .target 'sm_121a'"),
        ("cvt.rn.satfinite.e2m1x2.f32 b, f, f", "121a", "121", "e2m1x2"),
        ("cvt.rs.bf16x2.f32 r, f, f, r", "100a", "100f", ".rs"),
        (FP8_PRODUCT, "100a", "90a", "kind::f8f6f4"),
        ("wgmma.fence.sync.aligned", "90a", "90", "'wgmma.fence'"),
    ],
)
def test_an_instruction_is_refused_only_where_the_target_lacks_it(
    shop, instruction, has, lacks, words
):
    launch(shop, has, instruction).assert_clean()
    message = refusal(launch(shop, lacks, instruction))
    assert words in message
    assert "line 6 of the PTX" in message


def test_ptxas_is_asked_where_the_kernel_would_not_be_run(shop):
    launch(shop, "100a", REDUCTION, "--no-emulate").assert_clean()
    assert "redux.f32" in refusal(launch(shop, "121a", REDUCTION, "--no-emulate"))
    lacking = f"tex.1d.v4.s32.s32 {{r, r, r, r}}, [a, {{r}}]; .reg .v2 .b32 pair; {REDUCTION}"
    assert "redux.f32" in refusal(launch(shop, "121a", lacking))


def test_one_instruction_costs_a_file_all_its_kernels_and_is_named_by_its_line(shop):
    ptx = shop.ptx(NEIGHBOUR, "compute_100a", "-lineinfo").decode()
    launch_ptx(shop, 100, ptx).assert_clean()
    message = refusal(launch_ptx(shop, 121, ptx.replace("sm_100a", "sm_121a")))
    assert message.startswith("A kernel is in a file that ptxas refuses for sm_121a.")
    assert "in largest(float), at " in message
    assert "code.cu:3." in message


def stand_in(shop, script):
    """The real ptxas, behind a script that runs first unless only the version is asked for."""
    text = f'#!/bin/sh\n[ "$1" = --version ] || {script}\nexec "{toolkit()}/bin/ptxas" "$@"'
    file = shop.write("ptxas", text)
    file.chmod(0o755)
    return file


def test_ptxas_is_asked_once_about_the_same_text(shop):
    ptxas, calls = stand_in(shop, f'echo >> "{shop.folder}/calls"'), shop.write("calls", "")
    for instruction in ("mov.b32 r, 1", "mov.b32 r, 1", "mov.b32 r, 2"):
        launch(shop, "90", instruction, "--no-emulate", KERNELGATE_PTXAS=ptxas).assert_clean()
    assert calls.read_text() == "\n" * 2


def test_a_ptxas_that_is_absent_or_killed_could_not_check(shop):
    absent = launch(shop, "90", "mov.b32 r, 1", KERNELGATE_PTXAS=shop.folder / "nothing")
    assert "pip has it in nvidia-cuda-nvcc" in could_not_check(absent)
    ptxas = stand_in(shop, f'! [ -e "{shop.folder}/short" ] || kill -9 $$')
    short = shop.write("short", "")
    killed = launch(shop, "90", "mov.b32 r, 1", KERNELGATE_PTXAS=ptxas)
    assert "killed by signal 9" in could_not_check(killed)
    short.unlink()
    launch(shop, "90", "mov.b32 r, 1", KERNELGATE_PTXAS=ptxas).assert_clean()


def test_a_ptxas_that_lacks_the_gpu_could_not_check(shop):
    message = could_not_check(launch(shop, "70", "exit", KERNELGATE_PTXAS=toolkit() / "bin/ptxas"))
    assert "'compute_70' is not defined" in message
    assert "KERNELGATE_PTXAS" in message


def test_a_version_that_no_driver_and_no_ptxas_knows_is_not_loaded_and_is_no_fault(shop):
    run = launch(shop, "90", "exit", version="9.9", KERNELGATE_PTXAS=toolkit() / "bin/ptxas")
    (message,) = (each.message for each in run.report.cells[0].findings if each.severity != "note")
    assert run.code == 3
    assert "Unsupported .version 9.9" in message
    assert "KERNELGATE_PTXAS" in message


def test_where_the_first_ptxas_lacks_the_gpu_tritons_is_asked(shop):
    launch(shop, "70", "mov.b32 r, 1", version="8.0").assert_clean()
    assert "redux" in refusal(launch(shop, "70", REDUCTION))
