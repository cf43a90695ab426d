"""Under pytest, torch and Triton: a test is judged wherever its values came from kernels that ran."""

import re
import sys
from pathlib import Path

import pytest

from workshop import PROJECTS

pytestmark = pytest.mark.compiles
SUITE = Path(__file__).with_name("by_tensor.py")
PYTEST = (
    sys.executable,
    "-m",
    "pytest",
    "-p",
    "no:cacheprovider",
    "--noconftest",
    "-v",
    "--tb=short",
)
OUTCOMES = {"PASSED": "passed", "FAILED": "failed", "NOT JUDGED": "unjudged"}
COMPILED = """
    import torch, triton, triton.language as tl
    from cases import Case, TRITON

    for name in TRITON:
        case = Case(name, 3, 256)
        case.triton()()
        case.check()

    @triton.jit
    def turned(out, x):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        tl.store(out + at, tl.trans(tl.load(x + at)))

    x, out = torch.randn(2, 64, 64, device="cuda").half()
    assert "ldmatrix" in turned[(1,)](out, x).asm["ptx"]
    assert out.equal(x.t())

    def layer(x, y):
        return torch.softmax(torch.sin(x) * y, -1).cumsum(-1), (x > 0).sum()

    x, y = torch.randn(2, 5, 70)
    got = torch.compile(layer)(x.cuda(), y.cuda())
    torch.testing.assert_close([each.cpu() for each in got], layer(x, y))
"""
MIXES = """
    import sys, torch
    from kernelgate_guest.pytorch.devices import DeviceRule

    on_cpu, on_gpu = torch.ones(2), torch.ones(2).cuda()
    for op, name, _ in map(str.split, open(sys.argv[1]).readlines()[1:]):
        packet, overload = op.split(".")
        schema = getattr(getattr(torch.ops.aten, packet), overload)._schema
        rule = DeviceRule(schema)
        # Another torch may have renamed it.
        if name not in [each.name for each in schema.arguments]:
            continue
        try:
            print(op, name, rule.refuse_a_mix((), {name: on_cpu, "": on_gpu}) or "accepted", sep="\\t")
        except RuntimeError:
            print(op, name, "refused", sep="\\t")
"""


@pytest.fixture(scope="module")
def env(module_shop):
    library = module_shop.nvcc((PROJECTS / "launches/values.cu").read_text(), ["compute_90"])
    return {"VALUES_LIBRARY": library, "PYTHONDONTWRITEBYTECODE": 1}


def outcomes(run):
    found = re.findall(rf"::(test_\S+) ({'|'.join(OUTCOMES)})", run.stdout)
    return {name: OUTCOMES[word] for name, word in found}


def test_not_judged_follows_the_tensor(shop, env):
    run = shop.execute("sm90", *PYTEST, SUITE, env=env)
    found = outcomes(run)
    assert len(found) == SUITE.read_text().count("\ndef test_") + 3, run.stdout
    assert found == {name: name.split("_")[1] for name in found}, run.stdout
    errors = [each.code for each in run.findings("sm90", "launch", "error")]
    assert sorted(errors) == ["command-failed", "illegal-address"]
    assert run.report.cells[0].evidence == "virtual"


def test_the_plugin_emulates_unless_it_is_told_not_to(shop, env):
    def outcome(*more):
        words = "--kernelgate-target=sm90", "-k", "failed_wrong", SUITE, *more
        harness = {"PYTHONPATH": PROJECTS.parents[1] / "harness"}
        program = [*PYTEST, "-p", "kernelgate.pytest_plugin"]
        return [*outcomes(shop.plain(*words, env=env | harness, program=program)).values()]

    assert outcome() == ["failed"]
    assert outcome("--kernelgate-no-emulate") == ["unjudged"]


def test_triton_and_torch_compile_give_real_values_and_lines(shop):
    shop.write("cases.py", (PROJECTS / "everyday/cases.py").read_text())
    caches = {
        name: shop.new_folder("cache") for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    }
    run = shop.python("sm121", COMPILED, env=caches | {"TORCHINDUCTOR_COMPILE_THREADS": 1})
    run.assert_clean()
    cell = run.report.cells[0]
    assert cell.evidence == "emulated"
    assert any(name.startswith("triton_") for name in cell.coverage.kernels)
    assert [bool(each.ran) for each in cell.coverage.files if each.file == "cases.py"] == [True]


def test_the_mixes_of_devices_that_are_refused_are_those_that_a_gpu_refuses(shop):
    table = SUITE.parents[1] / "hardware/sm90/mixing.tsv"
    run = shop.python("sm90", MIXES, table)
    rows = table.read_text().replace("crashes", "refused").splitlines()[1:]
    assert len(run.stdout.splitlines()) > 500, run.stderr
    assert set(run.stdout.splitlines()) - set(rows) == set()
