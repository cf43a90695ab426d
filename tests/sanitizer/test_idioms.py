"""No false alarm, under any schedule."""

import re
from pathlib import Path

import pytest

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("idioms")]
SOURCE = Path(__file__).with_name("idioms.cu").read_text()
NAMES = re.findall(r'^  (?:RUN\(|done\(")(\w+)', SOURCE, re.M)


@pytest.mark.parametrize("seed", ["", "0", "1", "6"])
def test_each_idiom_is_clean(shop, seed):
    program = shop.program(SOURCE, ["compute_90"], "-lineinfo", "-std=c++17")
    run = shop.execute("sm90", program, env={"KERNELGATE_SEED": seed})
    assert [each.message for each in run.report.cells[0].findings] == []
    assert (run.stdout.split(), run.report.cells[0].evidence) == (NAMES, "emulated")


def test_a_graph_outlives_the_tensors_of_its_capture_and_keeps_their_bounds(shop):
    run = shop.python(
        "sm90",
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def double(out, x, count):
            at = tl.arange(0, 128)
            tl.store(out + at, 2 * tl.load(x + at, at < 100), at < tl.load(count))

        def twice():
            made = [torch.empty(100, device="cuda") for _ in "12"]
            double[(1,)](made[0], x, count), double[(1,)](made[1], made[0], count)
            return made[1].sum()

        x, count = torch.ones(100, device="cuda"), torch.tensor(100, device="cuda")
        twice()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            total = twice()
        graph.replay()
        print(total.item())
        count += int(__import__("sys").argv[1])
        graph.replay()
        double[(1,)](x[:50].clone(), x, count - 50)
        """,
        1,
    )
    assert run.stdout == "400.0\n", run.stderr
    (finding,) = run.findings("sm90", "launch")
    assert (finding.code, Path(finding.file).name, finding.line) == (
        "illegal-address",
        "script.py",
        6,
    )
    assert (
        "writes 4 bytes at offset 400 of what parameter 1 points into: 4 bytes" in finding.message
    )
