"""A package with an op for each way to launch, compiled once a process."""

import functools
import subprocess
import tempfile
from pathlib import Path

from workshop import PROJECTS, TORCH, Workshop, gencodes, toolkit

HOPPER = """
__global__ void hopper_kernel(float* x) { x[0] = 4; }
void hopper(float* x) { hopper_kernel<<<1, 1>>>(x); }
"""
_folder = tempfile.TemporaryDirectory(prefix="kernelgate-tests-")


@functools.cache
def _library():
    shop = Workshop(Path(_folder.name))
    hopper = shop.folder / "hopper.o"
    flags = [*gencodes(["sm_90a"]), "-Xcompiler=-fPIC", "-c", "-o", hopper]
    subprocess.run([toolkit() / "bin/nvcc", shop.write("hopper.cu", HOPPER), *flags], check=True)
    return shop.nvcc(
        {"ops.cu": (PROJECTS / "launches/ops.cu").read_text()},
        ("sm_90", "sm_100", "sm_121"),
        *(f"-I{TORCH.folder}/include", f"-I{PROJECTS}/tiny/csrc", hopper),
        *(f"-L{TORCH.folder}/lib", "-ltorch_cpu"),
    )


def tiny_package(shop):
    """Its files, for a wheel. They are also written to `site/`, for PYTHONPATH."""
    files = {"tiny/_C.so": _library(), "tiny/__init__.py": PROJECTS / "tiny/tiny/__init__.py"}
    for name, source in files.items():
        shop.write(f"site/{name}", "").write_bytes(source.read_bytes())
    return files
