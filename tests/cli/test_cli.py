"""What is wrong with the input or the machine gives one message, and the contract's exit code."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from workshop import ROOT, TORCH


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["project", "--target=sm91"], ["Unknown target 'sm91'", "sm90"]),
        (["project", "--check=symbol"], ["Did you mean symbols?"]),
        (["misspelt.toml"], ["misspelt.toml", "target.sm90.evn", "Did you mean env?"]),
        (["project", "--fast", "--release"], ["--fast and --release"]),
        (["project", "--require-gpu"], ["[launch]"]),
        (["project", "--environment=old"], ["no environment 'old'"]),
        (["nowhere"], ["nowhere does not exist"]),
        (["project/csrc"], ["no pyproject.toml or setup.py"]),
        (["--wheel", "absent.whl"], ["absent.whl does not exist"]),
        (["--wheel", "misspelt.toml"], ["corrupt"]),
        (["--wheel", "sm90=misspelt.toml", "--target=sm100"], ["No wheel for sm100"]),
    ],
)
def test_bad_input(shop, arguments, words):
    shop.project()
    shop.write("misspelt.toml", "[target.sm90]\nevn = {}")
    shop.kernelgate("run", *arguments).assert_refused(2, *words)


@pytest.mark.compiles
def test_project_or_wheel_with_no_extension(shop):
    shop.write("pure/pure.py", "")
    shop.write("pure/pyproject.toml", '[project]\nname = "pure"\nversion = "1"')
    shop.kernelgate("run", "pure").assert_refused(2, "has no extension")
    shop.kernelgate("run", "--wheel", shop.wheel({})).assert_refused(2, "has no extension")


def test_missing_compilers(shop):
    project = shop.project()
    run = shop.kernelgate("run", project, env={"PATH": "/nowhere"})
    run.assert_refused(3, "No C++ compiler", "apt install g++")
    run = shop.kernelgate("run", project, env={"KERNELGATE_NVCC": "/nowhere/nvcc"})
    run.assert_refused(3, "No working nvcc", "pip install 'cuda-toolkit[nvcc,cccl]")


@pytest.mark.compiles
@pytest.mark.slow
def test_pips_toolchain_alone_builds(shop):
    (nvcc,) = TORCH.site.glob("nvidia/*/bin/nvcc")
    run = shop.kernelgate("run", shop.project(), "--target=90", env={"KERNELGATE_NVCC": nvcc})
    run.assert_clean()
    assert "(pip)" in run.report.origin.toolchain


def test_no_torch_and_torch_without_cuda(shop):
    python, site = shop.environment_without("torch")
    options = {"program": [python, "-m", "kernelgate"], "env": {"PYTHONPATH": ROOT / "harness"}}
    project = shop.project()
    shop.kernelgate("run", project, **options).assert_refused(3, "torch is not installed")
    # Kernelgate reads this one file to tell. It is as a CPU wheel has it.
    shop.write(
        site / "torch/version.py", "__version__ = '2.13.0+cpu'\ncuda: Optional[str] = None\n"
    )
    shop.write(site / "torch/__init__.py", "")
    shop.kernelgate("run", project, **options).assert_refused(3, "2.13.0+cpu has no CUDA support")


@pytest.mark.compiles
def test_interrupt_stops_every_targets_build_and_writes_no_report(shop):
    marker = shop.write("pids", "")
    child = f"subprocess.Popen('echo $$ >> {marker}; exec sleep 600', shell=True, process_group=0)"
    # A project with no extension would be built once for all targets.
    shop.write("setup.py", f"import subprocess\next_modules = []\n{child}.wait()")
    run = subprocess.Popen(
        [sys.executable, "-m", "kernelgate", "run"],
        cwd=shop.folder,
        env=os.environ | {"PYTHONPATH": str(ROOT / "harness"), "MAX_JOBS": "1"},
    )
    while run.poll() is None and len(marker.read_text().split()) < 2:
        time.sleep(0.1)
    run.send_signal(signal.SIGTERM)
    assert run.wait(60) == 130
    time.sleep(0.5)
    first, second = (Path("/proc", pid, "status") for pid in marker.read_text().split())
    assert all(not each.exists() or "zombie" in each.read_text() for each in (first, second))
    assert not (shop.folder / "reports/report.json").exists()
