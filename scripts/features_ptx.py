"""Compiles tests/emulator/features.cu to features.ptx, from which its tests run with no nvcc."""

import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

from kernelgate.binary.torch import cuda_torch
from kernelgate.builder.toolchain.nvcc import find_toolchain

SOURCE = Path(__file__).parents[1] / "tests/emulator/features.cu"
FILE = SOURCE.with_suffix(".ptx")


def first_line() -> str:
    """Returns the comment that ties the stored PTX to its source."""
    checksum = hashlib.sha256(SOURCE.read_bytes()).hexdigest()
    return f"// Made by scripts/features_ptx.py, from a source whose SHA-256 is {checksum}.\n"


def compiled() -> str:
    nvcc = find_toolchain(cuda_torch()).home / "bin/nvcc"
    with tempfile.NamedTemporaryFile("r", suffix=".ptx") as output:
        flags = ["-ptx", "-arch=compute_90", "-lineinfo", "-o", output.name]
        subprocess.run([nvcc, *flags, SOURCE.name], cwd=SOURCE.parent, check=True)
        text = Path(output.name).read_text()
    # The line table keeps each file's name, without this machine's folders.
    return re.sub(r'(?m)^(\s*\.file\s+\d+\s+")[^"]*/', r"\1", text)


if __name__ == "__main__":
    FILE.write_text(first_line() + compiled())
