"""`kernels/` through the harness: its own tests, and the dropped GEMM."""

import os
import subprocess
import sys

import pytest

from kernelgate.binary.package import install_wheel
from kernelgate.report.storage import read_report
from workshop import ROOT, copy_kernels, edit, wheel_of

pytestmark = [pytest.mark.compiles, pytest.mark.slow, pytest.mark.xdist_group("llm_kernels")]


@pytest.fixture(scope="module")
def healthy(module_shop):
    copy_kernels(module_shop)
    return module_shop.kernelgate(
        "run", "matrices/default.toml", "--check=symbols,ops,launch,scenarios,platforms"
    )


def test_default_matrix_is_clean(healthy):
    healthy.assert_clean()
    assert healthy.report.findings == ()
    on_gpu = {
        i.target: {op.name for op in i.ops if op.runs_on_gpu} for i in healthy.report.inventories
    }
    assert on_gpu["sm100"] - on_gpu["sm90"] == {
        "llm_kernels::mla_decode",
        "llm_kernels::get_workspace_size",
    }
    assert on_gpu["sm90"] - on_gpu["sm121"] == {
        "llm_kernels::low_latency_gemm",
        "llm_kernels::router_gemm",
    }


def test_the_engine_under_each_setting_and_platform(healthy):
    def outcomes(target, check):
        return {v.name: v.summary for v in healthy.report.cell(target, check).variants}

    infers = {
        t: list(outcomes(t, "scenarios").values()).count("loads and infers")
        for t in healthy.report.targets
    }
    assert infers == {"sm90": 2, "sm100": 3, "sm121": 2}
    runs = {
        name
        for name, said in outcomes("sm121", "platforms").items()
        if said == "says yes, and runs"
    }
    assert runs == {"cpu: fp8", "cpu: fp8_e5m2", "cuda: fp8", "cuda: fp8_e5m2", "example: fp8_inc"}


def test_the_tracked_baseline_is_of_these_kernels(healthy):
    """To refresh it, copy the report of `kernelgate run matrices/default.toml --fast` over it."""
    stored, now = (
        {i.target: (i.sources, [(op.name, op.keys) for op in i.ops]) for i in report.inventories}
        for report in (read_report(ROOT / "reports/baseline.json"), healthy.report)
    )
    assert stored == now


def test_its_gpu_tests_reach_every_op_on_every_virtual_gpu(healthy):
    assert healthy.row("launch") == ["pass"] * 3
    for inventory in healthy.report.inventories:
        assert set(inventory.reached.ops) == {op.name for op in inventory.ops if op.runs_on_gpu}


@pytest.mark.parametrize("target", ["sm100", "sm121"])
def test_its_own_tests_pass_on_the_cpu(shop, healthy, target):
    site = install_wheel(wheel_of(healthy, target), shop.new_folder("site")).root
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "kernels/tests"],
        env=os.environ | {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": ""},
        cwd=shop.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.usefixtures("healthy")
def test_registering_the_gemms_in_the_bindings_turns_sm121_red(shop):
    csrc = copy_kernels(shop) / "csrc"
    for folder, op in [("core", "low_latency_gemm"), ("moe", "router_gemm")]:
        registration = f'm.impl("{op}", TORCH_BOX(&{op}));'
        edit(csrc / folder / f"{op}.cu", registration, "")
        edit(csrc / folder / "bindings.cpp", "CUDA, m) {", f"CUDA, m) {{ {registration}")
    asked = "matrices/default.toml", "--check=symbols,ops", "--target=90,121"
    run = shop.both_ways(*asked)
    assert run.row("symbols") == run.row("import") == ["pass", "fail"]
    core, moe = run.findings("sm121", "symbols")
    assert "csrc/core/low_latency_gemm.cu defines it" in core.message
    assert "csrc/moe/router_gemm.cu defines it" in moe.message
    lost = {finding.subject: finding.items for finding in run.findings("sm121", "import")}
    assert lost["llm_kernels/_moe_C.abi3.so"] == ("llm_kernels::topk_softmax",)
