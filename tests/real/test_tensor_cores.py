"""Triton's and CUTLASS's kernels for each target's tensor cores. `-s` shows the counts."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from other_kernels import CUTLASS_GEMMS, cutlass_command
from workshop import ROOT, pytest_outcomes

pytestmark = pytest.mark.real
HERE = Path(__file__).parent
OWN = {"sm90": "wgmma", "sm100": "tcgen05", "sm121": "mma.sync of fp8, fp6 and fp4, with a kind"}
NAMES_TRITON = "import triton\ndef pytest_report_header(): return f'Triton {triton.__version__}'"


def assert_ran_on_tensor_cores(run, family):
    run.assert_clean()
    (cell,) = run.report.cells
    assert (cell.evidence, cell.findings) == ("emulated", ())
    assert cell.coverage.instructions[family] == (family in ("wgmma", "mma.sync"))


@pytest.mark.parametrize(("target", "passed"), [("sm90", 16), ("sm100", 19), ("sm121", 18)])
@pytest.mark.parametrize("version", ["3.6.0", "3.7.1", "3.8.0"])
def test_tritons_products_and_attention(shop, downloads, version, target, passed):
    suite = shop.write("products.py", (HERE / "triton_products.py").read_text())
    shop.write("conftest.py", NAMES_TRITON)
    env = {"PYTHONPATH": f"{ROOT / 'harness'}:{downloads.site('triton', version)}"}
    run = shop.execute(target, sys.executable, "-m", "pytest", "-v", "--tb=short", suite, env=env)
    counts = Counter(pytest_outcomes(run.stdout).values())
    print(f"\nTriton {version} on {target}: {dict(counts)}")
    assert f"Triton {version}\n" in run.stdout
    # Before 3.8, Triton has no block-scaled product for SM121, and cannot compile NVFP4's scales.
    lacks_scales = target == "sm121" and version < "3.8"
    assert counts["PASSED"] == passed - lacks_scales, run.stdout
    assert_ran_on_tensor_cores(run, "mma.sync" if lacks_scales else OWN[target])


@pytest.mark.parametrize(("target", "passed"), CUTLASS_GEMMS.items())
def test_cutlass_gemms(shop, downloads, target, passed):
    run = shop.execute(target, *cutlass_command(shop, downloads, target))
    print(f"\nCUTLASS on {target}:\n{run.stdout}")
    assert [line[:6] for line in run.stdout.splitlines()] == ["PASSED"] * passed, run.stderr
    assert_ran_on_tensor_cores(run, OWN[target])
