"""`--fast`: the same verdicts as a full build, and nothing of it in one."""

import pytest

from caches import never_compiled
from kernelgate.binary.elf import Elf
from kernelgate.builder.wrapper.fast import MARK
from workshop import edit

pytestmark = pytest.mark.compiles

SM90 = "--target=sm90"
# Every form of kernel, ops that are at fault, an opt-in at load, and a call that only an optimiser removes.
FORMS = """
#include "ops.h"
__device__ int variable = 3;
namespace { __global__ void hidden(float* x) { *x = variable; } }
static __global__ void local(float* x) { *x = 1; }
extern "C" __global__ void __launch_bounds__(128) plain(float* __restrict__ x) { *x = 1; }
template <int N> __global__ void general(float* x) { *x = N; }
template <> __global__ void general<7>(float* x) { *x = 0; }
template __global__ void general<9>(float*);
static int opted_in = cudaFuncSetAttribute(plain, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
void nowhere();
static inline bool never() { return false; }
void all(StableIValue* stack, uint64_t, uint64_t) {
  float* x = first_tensor(stack);
  hidden<<<1, 1>>>(x), local<<<1, 1>>>(x), plain<<<1, 1>>>(x);
  general<2><<<1, 1>>>(x), general<7><<<1, 1>>>(x);
  if (never()) nowhere();
}
static int registered[] = {def("size() -> ()"), impl("size", "CUDA", &all), impl("orphan", "CUDA", &all)};
"""
# This cache keeps an object by the name of its source alone, which is the worst that a cache can do.
OWN_CACHE = """#!/bin/sh
for word; do
  case "$last" in -o) out=$word;; esac
  case "$word" in *.cu) kept={folder}/$(basename "$word").o;; esac
  last=$word
done
if [ -e "$kept" ]; then exec cp "$kept" "$out"; fi
"$@" && cp "$out" "$kept"
"""
REDUCES = """#include "ops.h"
__global__ void largest(float* x) {
  asm("redux.sync.max.f32 %0, %0, -1;" : "+f"(x[threadIdx.x]));
}
void fill(StableIValue* stack, uint64_t, uint64_t) { largest<<<1, 32>>>(first_tensor(stack)); }
"""
LAUNCHES = "import torch, tiny; torch.ops.tiny.fill(torch.zeros(32, device='cuda'))"
MATRIX = """targets = ["sm100", "sm121"]
target.sm100.arch = "10.0a"
target.sm121.arch = "12.1a"
launch.command = "python launch.py"
"""


def with_forms(shop, text=FORMS):
    project = shop.project()
    (project / "csrc/forms.cu").write_text(text)
    edit(project / "setup.py", '"csrc/fill.cu"', '"csrc/fill.cu", "csrc/forms.cu"')
    edit(project / "setup.py", "nvcc = []", 'nvcc = ["-O3", "--threads", "2"]')
    return project


def note(run):
    found = run.findings("sm90", "build", "note")
    return next(f.message for f in found if f.code == "device-code-not-built")


def test_it_says_what_it_left_out_and_targets_share_their_objects(shop):
    project = shop.project()
    edit(project / "csrc/fill.cu", "= 1", f"= {never_compiled()}")
    edit(
        project / "csrc/fill.cu",
        '#include "ops.h"',
        '#include <thrust/complex.h>\n#include "ops.h"',
    )
    run = shop.kernelgate("run", project, "--fast", "--target=100,121")
    assert [run.row(check) for check in ("build", "symbols", "import", "ops")] == [["pass"] * 2] * 4
    for cell in run.report.cells:
        if cell.check in ("images", "launch", "accuracy"):
            assert (cell.status, cell.evidence, "--fast" in cell.summary) == ("skipped", None, True)
    assert "Device code was not built" in (run.out / "report.md").read_text()
    assert (run.report.origin.mode, [each.images for each in run.report.libraries]) == (
        "fast",
        [{}, {}],
    )
    assert not (run.out / "wheels").exists()
    summaries = [run.report.cell(target, "build").summary for target in run.report.targets]
    assert sum("2 files compiled, 2 of them" in summary for summary in summaries) <= 1
    assert sum(int(summary.split()[-6]) for summary in summaries) >= 2


def test_ptxas_is_asked_about_the_file_of_a_kernel_that_is_launched(shop):
    project = shop.project()
    shop.write("project/csrc/fill.cu", REDUCES)
    shop.write("project/launch.py", LAUNCHES)
    shop.write("project/kernelgate.toml", MATRIX)
    run = shop.kernelgate("run", project, "--fast", "--check=launch")
    assert (run.code, run.row("launch")) == (1, ["pass", "fail"]), run.stdout
    message = run.only("sm121", "launch", "unsupported-instruction").message
    assert "'redux.f32' not supported on .target 'sm_121a'" in message
    assert "csrc/fill.cu:3" in message


@pytest.mark.slow
def test_every_form_of_kernel_and_faulty_op_by_both_ways(shop):
    project = with_forms(shop)
    full = shop.both_ways(project, SM90)
    assert {f.code for f in full.findings("sm90", "ops")} == {"op-unreachable", "op-without-schema"}
    assert "slower" not in note(shop.kernelgate("run", project, SM90, "--fast"))
    other = shop.kernelgate("run", project, SM90, "--fast", env={"KERNELGATE_FAST": "syntax"})
    assert "3 files took the slower way" in note(other)
    assert other.findings("sm90", "ops") == full.findings("sm90", "ops")


@pytest.mark.slow
def test_a_kernel_that_is_only_declared_is_undefined_both_ways(shop):
    text = "__global__ void dropped(float*);\nvoid call() { dropped<<<1, 1>>>(nullptr); }"
    project = with_forms(shop, text)
    edit(project / "setup.py", '"-O3"', '"-device-entity-has-hidden-visibility=false"')
    assert (
        shop.both_ways(project, SM90).only("sm90", "symbols", "undefined-symbol").subject
        == "dropped(float*)"
    )


@pytest.mark.slow
def test_a_header_that_only_device_code_includes_must_be_there(shop):
    project = with_forms(shop, '#if __CUDA_ARCH__ >= 900\n#include "wgmma.h"\n#endif')
    finding = shop.kernelgate("run", project, SM90, "--fast").only("sm90", "build", "compile-error")
    assert (finding.file, finding.line) == ("csrc/forms.cu", 2)


@pytest.mark.slow
def test_a_launcher_of_the_projects_is_never_given_a_fast_object(shop):
    project, kept = shop.project(), shop.new_folder("kept")
    launcher = shop.write("launcher", OWN_CACHE.replace("{folder}", str(kept)))
    launcher.chmod(0o755)
    own = f'os.environ["PYTORCH_NVCC"] = "{launcher} " + os.environ["CUDA_HOME"] + "/bin/nvcc"\n'
    edit(project / "setup.py", "archs =", own + "archs =")
    run = shop.kernelgate("run", project, SM90, "--fast")
    run.assert_clean()
    assert "2 files had to be compiled in full" in note(run)
    sections = [(bool(e.find(".nv_fatbin")), bool(e.find(MARK))) for e in map(Elf, kept.iterdir())]
    assert sections == [(True, False)] * 2


@pytest.mark.parametrize("way", ["", "syntax"])
@pytest.mark.slow
def test_a_fast_library_that_the_build_itself_kept_fails_the_full_build(shop, way):
    project, kept = shop.project(), shop.new_folder("kept")
    keep = f"""
import glob, shutil
if glob.glob("{kept}/*.so"):
    shutil.copy(*glob.glob("{kept}/*.so"), "tiny")
    setup(name="tiny", packages=["tiny"], package_data={{"": ["*.so"]}})
else:
  setup("""
    edit(project / "setup.py", "\nsetup(", keep)
    with (project / "setup.py").open("a") as file:
        file.write(f'  shutil.copy(*glob.glob("build/lib*/tiny/*.so"), "{kept}")')
    shop.kernelgate("run", project, SM90, "--fast", "--check=build", env={"KERNELGATE_FAST": way})
    full = shop.kernelgate("run", project, SM90, "--check=build")
    assert "--fast" in full.only("sm90", "build", "not-compiled").message
