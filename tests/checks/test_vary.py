"""`vary` finds overflows, oversized grids and ignored strides, and leaves their twins alone."""

import re
import shutil
import sys

import pytest

from workshop import PROJECTS, ROOT, Workshop, pytest_outcomes

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("vary")]
VARIED = PROJECTS / "varied"
SCRIPT = """import sys, torch, triton, triton.language as tl
BLOCK = 32

@triton.jit(do_not_specialize=["count"])
def double_kernel(x, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at, at < count), at < count)

def double(x):
    assert x.is_contiguous()
    double_kernel[(triton.cdiv(len(x), BLOCK),)](x, len(x), BLOCK, num_warps=1)

with open(sys.argv[1], "a") as log:
    print("ran", file=log)
double(torch.ones(50, device="cuda"))
"""
CLEARS = """
template <class Index> __global__ void clear(float* x, Index width) { x[(Index)blockIdx.x * width] = 0; }
extern "C" void narrow(float* x, long rows, long width) { clear<int><<<rows, 1>>>(x, width); }
extern "C" void wide(float* x, long rows, long width) { clear<long><<<rows, 1>>>(x, width); }
"""
THROUGH_CTYPES = """import ctypes, os, torch
library = ctypes.CDLL(os.environ["LIBRARY"])

def narrow(x):
    assert x.is_contiguous() and 0 < len(x) < 2**31 and 0 < x.shape[1] < 2**31
    library.narrow(*map(ctypes.c_long, (x.data_ptr(), *x.shape)))

def wide(x):
    assert x.is_contiguous() and 0 < len(x) < 2**31 and x.shape[1]
    library.wide(*map(ctypes.c_long, (x.data_ptr(), *x.shape)))

for function in (narrow, wide):
    function(torch.ones(6, 24, device="cuda"))
"""
WRAPPER = """
def wrapper(x):
    copy = x.contiguous()
    torch.ops.tiny.healthy_behind_a_wrapper(copy)
    return copy

def of_any_width(x):
    torch.ops.tiny.any_width_behind_a_wrapper(x.clone(memory_format=torch.contiguous_format))

def of_checked_width(x):
    assert x.shape[1] >= 24
    torch.ops.tiny.healthy_width_behind_a_wrapper(x.clone(memory_format=torch.contiguous_format))
"""


def by_caller(run, *severities):
    """Returns the findings by the op or function that each one's message starts with."""
    found = run.findings("sm90", "launch", *severities)
    opening = r"(?:With other \w+, )?(?:tiny\W+)?(?:row_ops\.)?(\w+)"
    names = [re.match(opening, each.message)[1] for each in found]
    assert len(set(names)) == len(names), run.stdout
    return dict(zip(names, found, strict=True))


@pytest.fixture(scope="module")
def triton_shop(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("vary"))
    for name in ("row_ops.py", "calls.py"):
        shutil.copy(VARIED / name, shop.folder)
    return shop


@pytest.fixture(scope="module")
def triton_run(triton_shop):
    return triton_shop.kernelgate("run", "calls.py", "--vary", "--target=sm90")


def test_each_faulty_triton_function_gets_its_warning_and_no_healthy_one_any(triton_run):
    found = by_caller(triton_run)
    assert {name: each.code for name, each in found.items()} == {
        "signed_overflow": "illegal-address",
        "unsigned_overflow": "illegal-address",
        "OverflowingLayer": "illegal-address",
        "overflowing_gather": "illegal-address",
        "no_mask": "illegal-address",
        "rows_in_y": "launch-limit",
        "ignores_step": "layout-dependent",
        "ignores_step_beside_a_wrapper": "layout-dependent",
        "ignores_strides_in_place": "layout-dependent",
        "IgnoresGradientStrides": "layout-dependent",
    }, triton_run.stdout
    assert (triton_run.code, {each.severity for each in found.values()}) == (0, {"warning"})


def test_a_finding_says_what_was_varied_and_what_came_of_it(triton_run):
    found = by_caller(triton_run)
    assert "overflows 32 bits, and lands before its start" in found["signed_overflow"].message
    assert "overflows 32 bits, and lands elsewhere inside it" in found["unsigned_overflow"].message
    assert "start + at" in found["OverflowingLayer"].excerpts[0].text
    assert (
        "(OverflowingLayer(weight=float32[200], …), float32[" in found["OverflowingLayer"].message
    )
    assert "no_mask(float32[1])" in found["no_mask"].message
    rows = int(re.search(r"float32\[(\d+), 24\]", found["rows_in_y"].message)[1])
    assert 65535 < rows < 65600
    assert "tensor 1 (float32[6, 24]) transposed in memory" in found["ignores_step"].message
    assert "the gradient of tensor 1 is not the same" in found["IgnoresGradientStrides"].message


def test_what_cannot_be_called_again_is_named(triton_run):
    notes = {name: each.message for name, each in by_caller(triton_run, "note").items()}
    assert set(notes) == {"takes_a_stream", "unmasked_kernel"}, triton_run.stdout
    assert "an object that cannot be written out" in notes["takes_a_stream"]
    assert "no function that takes tensors leads to its launch" in notes["unmasked_kernel"]


def test_the_reproducers_fail_by_themselves(triton_shop, triton_run):
    found = by_caller(triton_run)
    names = "unsigned_overflow", "OverflowingLayer", "IgnoresGradientStrides"
    files = [triton_run.out / found[name].reproducer for name in names]
    shown = triton_shop.execute("sm90", sys.executable, "-m", "pytest", "-v", *files)
    assert list(pytest_outcomes(shown.stdout).values()) == ["FAILED"] * 3, shown.stdout
    assert shown.stderr.count("error illegal-address") == 2
    assert "Tensor-likes are not close" in shown.stdout


@pytest.mark.slow
def test_the_pytest_option_varies_and_an_earlier_runs_reproducers_are_no_tests(shop):
    definitions = SCRIPT.partition("with open")[0]
    shop.write("test_it.py", f"{definitions}def test_it():\n    double(torch.ones(50).cuda())\n")
    shop.write("reports/reproducers/test_sm100_old.py", "def test_old():\n    assert False\n")
    options = "--kernelgate-target=sm90", "--kernelgate-vary"
    program = [sys.executable, "-m", "pytest", "-p", "kernelgate.pytest_plugin"]
    run = shop.plain(*options, program=program, env={"PYTHONPATH": ROOT / "harness"})
    assert (run.code, "1 passed" in run.stdout) == (0, True), run.stdout + run.stderr
    assert "illegal-address: With other sizes, test_it.double(float32[2" in run.stdout


def test_exec_varies_a_scripts_function_and_does_not_run_the_script_again(shop):
    script, log = shop.write("my-script.py", SCRIPT), shop.folder / "log"
    run = shop.kernelgate("exec", "--target=sm90", "--vary", "--", sys.executable, script, log)
    finding = run.only("sm90", "launch", "illegal-address", "warning")
    assert finding.message.startswith("With other sizes, my_script.double(float32[2")
    assert log.read_text() == "ran\n"


def test_a_function_that_hides_its_own_module_is_varied(shop):
    shop.write("ops/double.py", SCRIPT.partition("with open")[0])
    shop.write("ops/__init__.py", "from .double import double\n")
    script = shop.write("calls.py", "import ops, torch\nops.double(torch.ones(50).cuda())\n")
    run = shop.kernelgate("exec", "--target=sm90", "--vary", "--", sys.executable, script)
    finding = run.only("sm90", "launch", "illegal-address", "warning")
    assert finding.message.startswith("With other sizes, ops.double.double(float32[2")
    assert "sys.modules['ops.double'].double(" in (run.out / finding.reproducer).read_text()


def test_a_function_that_launches_through_ctypes_is_varied(shop):
    command = sys.executable, shop.write("rows.py", THROUGH_CTYPES)
    env = {"LIBRARY": shop.nvcc(CLEARS, ["compute_90"])}
    run = shop.kernelgate("exec", "--target=sm90", "--vary", "--", *command, env=env)
    finding = run.only("sm90", "launch", "illegal-address", "warning")
    assert finding.message.startswith("With other sizes, rows.narrow(float32[")
    assert "of 2 functions" in run.report.cells[0].summary


def test_each_faulty_op_of_a_wheel_gets_its_warning_and_no_healthy_one_any(shop):
    folder, source = shop.project(), (VARIED / "huge.cu").read_text()
    shop.write("project/csrc/fill.cu", source)
    ops = re.findall(r"^OP\((\w+),", source, re.M)
    shop.write("project/tiny/row_ops.py", (VARIED / "row_ops.py").read_text() + WRAPPER)
    names = [f"torch.ops.tiny.{op}" for op in ops if not op.endswith("behind_a_wrapper")]
    names += ["row_ops.wrapper", "row_ops.signed_overflow"]
    names += ["row_ops.of_any_width", "row_ops.of_checked_width"]
    calls = (f"{name}(torch.zeros(6, 24, device='cuda'))\n" for name in names)
    shop.write("project/calls.py", "".join(["import torch\nfrom tiny import row_ops\n", *calls]))
    shop.write("project/kernelgate.toml", '[launch]\ncommand = "python calls.py"\n')
    run = shop.kernelgate("run", folder, "--check=launch", "--target=sm90", "--vary")
    found = by_caller(run)
    assert {name: each.code for name, each in found.items()} == {
        **{op: "illegal-address" for op in ops if op.endswith("32_bits")},
        "rows_in_y": "launch-limit",
        "any_width_behind_a_wrapper": "illegal-address",
        "ignores_strides": "layout-dependent",
        "signed_overflow": "illegal-address",
    }, run.stdout
    assert all("overflows 32" in found[op].message for op in ops if op.endswith("32_bits"))
    assert "lands elsewhere inside it" in found["bytes_in_32_bits"].message
    notes = [f for f in run.findings("sm90", "launch", "note") if f.code == "not-varied"]
    assert [each.subject for each in notes] == ["tiny::healthy_chain"]


@pytest.mark.parametrize(
    ("subject", "words"), [("kernel.cu", "a .cu file makes none"), ("project", "there is none")]
)
def test_vary_with_no_python_command_is_refused(shop, subject, words):
    shop.project()
    shop.write("kernel.cu", "int main() {}")
    shop.kernelgate("run", subject, "--vary").assert_refused(2, words)
