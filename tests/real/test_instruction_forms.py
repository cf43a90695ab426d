"""The virtual GPU refuses exactly the forms of which ptxas makes no cubin, on every target.

kernelgate has ptxas only read the PTX. Here ptxas compiles it. `-s` shows the counts.
"""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from isa import by_target, forms, record
from kernelgate.cuda.targets import Target
from kernelgate.virtual.host.rules import Error
from workshop import ROOT, toolkit

pytestmark = pytest.mark.real
TARGETS = tomllib.loads((ROOT / "harness/kernelgate/data/gpus.toml").read_text())
OF_SM90 = [row["form"] for name in ("exact", "approximate") for row in record.recorded(name)]


def images_of(arch):
    """A target's images are its own, and the older ones that are most often compiled at load."""
    suffixes = ["", *"a"[: arch >= 90], *"f"[: arch >= 100]]
    older = {90: ["sm_60"], 103: ["sm_100f"], 121: ["sm_80", "sm_90", "sm_120f"]}
    return [*(f"sm_{arch}{each}" for each in suffixes), *older.get(arch, [])]


def ptxas_for(downloads, arch):
    """CUDA 13.0 has dropped the oldest targets, and lacks the newest."""
    if arch < 75:
        return downloads.site("nvidia-cuda-nvcc-cu12", "12.9.86") / "nvidia/cuda_nvcc/bin/ptxas"
    if Target(arch).first_cuda == "13.4":
        return downloads.site("nvidia-cuda-nvcc", "13.4.92") / "nvidia/cu13/bin/ptxas"
    return toolkit() / "bin/ptxas"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("target", "image"), [(name, each) for name in TARGETS for each in images_of(int(name[2:]))]
)
def test_the_virtual_gpu_refuses_what_ptxas_refuses(shop, downloads, target, image):
    arch = int(target[2:])
    ptxas, cubin = ptxas_for(downloads, arch), re.sub(r"\d+", str(arch), image)
    # CUDA 12.9's ptxas cannot list its versions.
    version = "8.8" if arch < 75 else output_of(ptxas, "--list-version").split()[-1]
    head = f".version {version}\n.target {image}\n.address_size 64\n"

    def compiles(form):
        file = shop.write("one.ptx", forms.write([form], head=head)[0])
        command = [ptxas, f"-arch={cubin}", file]
        return not subprocess.run(command, cwd=shop.folder, capture_output=True).returncode

    taken = [*filter(compiles, by_target.FORMS)]
    common = [
        f for part in forms.batches(OF_SM90) for f in record.accepted(part, ptxas, cubin, head)
    ]
    refused = sorted({*by_target.FORMS, *OF_SM90} - {*taken, *common})
    kernels = [*([form] for form in (*refused, *taken)), *forms.batches(common)]
    listed = shop.write("all.json", json.dumps([forms.write(k, head=head)[0] for k in kernels]))
    run = shop.kernelgate(
        *("exec", f"--target={target}", "--no-emulate"),
        *("--", sys.executable, "-m", "isa.by_target", listed),
        env={"PYTHONPATH": f"{ROOT / 'harness'}:{ROOT / 'tests'}", "KERNELGATE_PTXAS": ptxas},
    )
    errors = dict(zip(map(tuple, kernels), json.loads(run.stdout), strict=True))
    print(f"\n{image} on {target}: {len(refused)} refused, {len(taken) + len(common)} taken")
    assert taken
    assert refused
    assert {kernel: error for kernel, error in errors.items() if error} == {
        (form,): Error.InvalidPtx for form in refused
    }
    assert {each.code for each in run.report.cells[0].findings} == {"unsupported-instruction"}


def test_some_target_has_each_form():
    """A form that is misspelt would be refused everywhere, and would show nothing."""
    left, ptxas = by_target.FORMS, toolkit() / "bin/ptxas"
    newest = (("9.0", f"sm_{arch}a", f"sm_{arch}a") for arch in (90, 100, 103, 121))
    for version, image, cubin in [("6.0", "sm_60", "sm_75"), *newest]:
        head = f".version {version}\n.target {image}\n.address_size 64\n"
        left = [form for form in left if not record.accepted([form], ptxas, cubin, head)]
    assert left == []
