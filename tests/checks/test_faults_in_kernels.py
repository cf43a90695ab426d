"""`run` finds a fault that no test's values show, and with `vary` one that no test's sizes do."""

import pytest

from workshop import edit

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("faults in kernels")]
HEAD = """#include "ops.h"
static int64_t size_of(StableIValue* stack, int dimension) {
  int64_t size;
  aoti_torch_get_size(reinterpret_cast<AtenTensorHandle>(stack[0]), dimension, &size);
  return size;
}
"""
ONE_PAST = """__global__ void fill_kernel(float* x, int count) {
  if (threadIdx.x < count + (__CUDA_ARCH_LIST__ == 1000) * EXTRA)
    x[threadIdx.x] = threadIdx.x;
}
void fill(StableIValue* stack, uint64_t, uint64_t) {
  fill_kernel<<<1, 32>>>(first_tensor(stack), size_of(stack, 1));
}
"""
# This kernel is right for rows of a multiple of four floats, which start at a multiple of 16 bytes.
BY_FOURS = """__global__ void fill_kernel(float* x, int width) {
  for (int at = 4 * threadIdx.x; at < width; at += 128)
    *(float4*)(x + blockIdx.x * width + at) = {1, 1, 1, 1};
}
void fill(StableIValue* stack, uint64_t, uint64_t) {
  GUARD;
  if (size_of(stack, 0)) fill_kernel<<<size_of(stack, 0), 32>>>(first_tensor(stack), size_of(stack, 1));
}
"""
REFUSES = 'if (size_of(stack, 1) % 4 || (size_t)first_tensor(stack) % 16) throw std::runtime_error("by fours")'
TEST = """import torch, tiny
def test_fill():
    x = torch.zeros(ROWS, 24, device="cuda")
    torch.ops.tiny.fill(x)
    assert x[0, 1] == 1
"""
LINE = HEAD.count("\n") + 3


def project(shop, source, rows, matrix):
    made = shop.project()
    shop.write("project/csrc/fill.cu", HEAD + source)
    shop.write("project/test_it.py", TEST.replace("ROWS", str(rows)))
    shop.write("project/kernelgate.toml", f'[launch]\ncommand = "pytest -q test_it.py"\n{matrix}')
    return made


def test_one_element_past_a_tensor_on_sm100_fails_there_alone_at_its_line(shop):
    """The project has no -lineinfo, and every value that its test compares is right."""
    folder = project(shop, ONE_PAST.replace("EXTRA", "1"), 1, "")
    run = shop.kernelgate("run", folder, "--check=launch", "--target=sm90,sm100,sm121", "--github")
    assert run.row("launch") == ["pass", "fail", "pass"], run.stdout
    finding = run.only("sm100", "launch", "illegal-address")
    assert finding.message == (
        f"In fill_kernel(float*, int), at csrc/fill.cu:{LINE}, thread (24, 0, 0) of block (0, 0, 0) "
        "writes 4 bytes at offset 96 of `x` (float32[1, 24]): 4 bytes past its end. "
        "Launched in tiny::fill, at test_it.py:4."
    )
    assert f"csrc/fill.cu,line={LINE},title=" in run.stdout
    assert "x[threadIdx.x] = threadIdx.x;</pre>" in (run.out / "report.html").read_text()

    again = "run", folder, "--check=launch", "--target=sm100"
    assert shop.kernelgate(*again, "--baseline", run.out).row("launch") == ["pass"]
    allowed = '[[allow]]\ncode = "illegal-address"\nsubject = "fill_kernel"\nreason = "padded"\n'
    edit(folder / "kernelgate.toml", "[launch]", f"{allowed}[launch]")
    assert shop.kernelgate(*again).row("launch") == ["pass"]


def varied(shop, guard):
    source = f"#include <stdexcept>\n{BY_FOURS.replace('GUARD', guard)}"
    folder = project(shop, source, 5, "vary = true")
    return shop.kernelgate("run", folder, "--check=launch", "--target=sm90")


def test_vary_shrinks_each_fault_and_writes_a_test_that_shows_it(shop):
    run = varied(shop, "")
    found = {each.code: each for each in run.findings("sm90", "launch")}
    assert (run.code, {each.severity for each in found.values()}) == (0, {"warning"}), run.stdout
    assert {code: each.message.partition(": In")[0] for code, each in found.items()} == {
        "illegal-address": "With other sizes, tiny::fill(float32[1, 1])",
        "misaligned-address": "With other sizes, tiny::fill(float32[2, 1])",
    }
    assert "varied calls of 1 op" in run.report.cell("sm90", "launch").summary
    case = run.out / found["illegal-address"].reproducer
    matrix = f'project = "project"\n[launch]\ncommand = "pytest -q {case}"'
    shown = shop.kernelgate("run", shop.write("m.toml", matrix), "--check=launch", "--target=sm90")
    assert shown.only("sm90", "launch", "illegal-address").line == LINE + 1


def test_an_op_that_refuses_the_other_sizes_is_fine(shop):
    run = varied(shop, REFUSES)
    run.assert_clean()
    assert {each.code for each in run.findings("sm90", "launch", "note")} == {"not-reached"}


def test_a_crash_in_host_code_is_a_warning(shop):
    run = varied(shop, f"volatile int per_row = 64 / size_of(stack, 0); {REFUSES}")
    finding = run.only("sm90", "launch", "host-crash", "warning")
    assert "tiny::fill(float32[0, 24])" in finding.message
