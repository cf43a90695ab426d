"""`audit` on public wheels, and its readers beside NVIDIA's tools."""

import re
import subprocess
from collections import Counter

import pytest

from kernelgate.binary.fatbin import count_images
from kernelgate.binary.kernels import read_code
from kernelgate.binary.package import open_package
from workshop import TORCH

pytestmark = pytest.mark.real
HEALTHY = [
    ("vllm", "0.33.0"),
    ("bitsandbytes", "0.50.2"),
    ("torchvision", "0.29.1"),
    ("torchvision", "0.29.1", "aarch64"),
]
SCREEN = (50, 160)


def cuobjdump(tool, binary):
    """Image counts, and each cubin's kernels with their registers and shared memory."""
    done = subprocess.run([tool, "-res-usage", binary.file], capture_output=True, text=True)
    if done.returncode:
        return None
    images, resources = Counter(), Counter()
    for kind, body in re.findall(r"Fatbin (elf|ptx) code:(.*?)(?=Fatbin |\Z)", done.stdout, re.S):
        arch = re.search(r"arch = sm_(\w+)", body)[1]
        image = f"{'sm' if kind == 'elf' else 'compute'}_{arch}"
        images[image] += 1
        # Only a kernel has a bank of parameters; device functions are listed too.
        pattern = r"Function (\S+):\s+REG:(\d+) STACK:\d+ SHARED:(\d+) .*CONSTANT\[0\]"
        reserved = 1024 if int(arch.rstrip("af")) >= 90 else 0
        for name, registers, shared in re.findall(pattern, body):
            resources[image, name, int(registers), max(0, int(shared) - reserved)] += 1
    return images, resources


@pytest.mark.parametrize("wheel", [*HEALTHY, ("xformers", "0.0.30"), None], ids=str)
def test_agrees_with_cuobjdump(shop, downloads, wheel):
    path = downloads.wheel(*wheel) if wheel else TORCH.folder / "lib/libtorch_cuda.so"
    compared = 0
    for binary in open_package(path, shop.folder).binaries:
        theirs = cuobjdump(downloads.tool("cuobjdump"), binary) if binary.containers else None
        if theirs is None:
            # cuobjdump 13 cannot read what CUDA 12.1 and older wrote.
            assert not binary.containers or re.search("cuda1(18|21)", binary.path)
            continue
        ours = Counter(
            (str(entry.image), kernel.name, kernel.registers, kernel.shared_memory)
            for container in binary.containers
            for entry in container.entries
            if not entry.image.ptx
            for kernel in read_code(binary.elf, entry).kernels
        )
        assert count_images(binary.containers) == theirs[0], binary.path
        assert (list(ours - theirs[1])[:3], list(theirs[1] - ours)[:3]) == ([], []), binary.path
        compared += ours.total()
    print(f"{path.name}: {compared:,} kernel images agree")
    assert compared > 100


@pytest.mark.parametrize("wheel", HEALTHY, ids=str)
def test_healthy_wheel_gives_no_error_on_one_screen(shop, downloads, wheel):
    run = shop.kernelgate("audit", downloads.wheel(*wheel))
    assert (run.code, run.row("symbols"), run.row("images")) == (0, ["pass"] * 3, ["pass"] * 3)
    assert sum(len(line) // SCREEN[1] + 1 for line in run.stdout.splitlines()) <= SCREEN[0]


def test_vllm_resolves_against_this_torch_and_is_its_own_baseline(shop, downloads):
    wheel = downloads.wheel("vllm", "0.33.0")
    run = shop.kernelgate("audit", wheel, "--torch", TORCH.folder, "--baseline", wheel)
    run.assert_clean()
    assert run.report.comparison.changes == ()


def test_torchao_has_nothing_for_sm90_in_its_main_library(shop, downloads):
    run = shop.kernelgate("audit", downloads.wheel("torchao", "0.13.0"), "--target=sm90")
    found = {(f.code, f.severity, f.library) for f in run.findings("sm90", "images")}
    assert ("no-image", "warning", "torchao/_C.abi3.so") in found


def test_sgl_kernel_has_the_old_cxx_abi(shop, downloads):
    wheel = downloads.wheel("sgl-kernel", "0.1.2")
    run = shop.kernelgate("audit", wheel, "--target=sm90", "--torch", TORCH.folder)
    undefined = [f for f in run.findings("sm90", "symbols") if f.code == "undefined-symbol"]
    assert (run.code, ["old C++ ABI" in f.message for f in undefined]) == (1, [True, True])


def test_vllm_ascend_fits_the_vllm_of_its_day_and_no_longer_todays(shop, downloads):
    options = ["--target=sm90", "--plugin", downloads.wheel("vllm-ascend", "0.9.1")]
    then, now = (
        shop.kernelgate("audit", downloads.wheel("vllm", v), *options) for v in ("0.9.1", "0.33.0")
    )
    assert then.row("platforms") == ["pass"], then.stdout
    assert "NPUPlatform.get_attn_backend_cls" in {
        f.subject for f in now.findings("sm90", "platforms", "error")
    }
    assert "get_attn_backend_cls" in now.stdout


@pytest.mark.parametrize(
    ("wheel", "op"),
    [
        (("torchaudio", "2.11.1"), "torchaudio::forced_align"),
        (("comfy-kitchen", "0.2.44"), "comfy_kitchen.backends.cuda._C.apply_rope"),
    ],
    ids=str,
)
def test_a_healthy_wheel_loads_with_its_ops_and_no_alarm(shop, downloads, wheel, op):
    run = shop.kernelgate("run", "--wheel", downloads.wheel(*wheel))
    run.assert_clean()
    assert op in {each.name for each in run.report.inventories[0].ops}
