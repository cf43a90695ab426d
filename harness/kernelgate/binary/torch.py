"""Identifies a torch from its files, since importing it would take seconds."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from kernelgate.binary import wheel
from kernelgate.binary.elf import HOST_MACHINES, Elf
from kernelgate.errors import CannotCheckError, InputError


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    # torch's CUDA version, or empty in a build without CUDA.
    cuda: str

    @property
    def cuda_major(self) -> int | None:
        return int(self.cuda.split(".")[0]) if self.cuda else None

    @property
    def machine(self) -> str:
        core = self.folder / "lib" / "libc10.so"
        return HOST_MACHINES.get(Elf(core).machine, "") if core.is_file() else ""

    @property
    def site(self) -> Path:
        return self.folder.parent


def read_torch(folder: Path) -> Torch:
    file = folder / "version.py"
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    values = dict(re.findall(r"""^(__version__|cuda)\b[^=\n]*=\s*['"](\d[^'"]*)['"]""", text, re.M))
    if "__version__" not in values:
        raise InputError(f"{folder} is not torch: it has no version.py. Name torch's own folder.")
    return Torch(folder, values["__version__"], values.get("cuda", ""))


def open_torch(path: Path, scratch: Path) -> Torch:
    """Opens the torch at `path`: a wheel, torch's folder, a site-packages or a venv."""

    def is_needed(name: str, _head: bytes) -> bool:
        return name == "torch/version.py" or name.startswith(("torch/lib/", "torch.libs/"))

    if path.is_file():
        if "torch/version.py" not in wheel.unpack(path, scratch, is_needed)[1]:
            raise InputError(f"{path} is not a wheel of torch. Name one, or torch's folder.")
        path = scratch
    folders = [path / "torch", *path.glob("lib/python*/site-packages/torch"), path]
    torch = read_torch(next((f for f in folders if (f / "version.py").is_file()), path).resolve())
    if not torch.machine:
        raise InputError(f"{path} has no lib/libc10.so. Name a complete torch.")
    return torch


def installed_torch() -> Torch | None:
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    return read_torch(folder) if folder and (folder / "version.py").is_file() else None


def cuda_torch() -> Torch:
    torch = installed_torch()
    if torch is None:
        raise CannotCheckError(
            "torch is not installed. Install kernelgate beside the torch to test, or with its "
            "`build` extra."
        )
    if not torch.cuda:
        raise CannotCheckError(
            f"torch {torch.version} has no CUDA support, so it can neither build nor load a CUDA "
            "extension. Install a CUDA build of torch; it needs no GPU."
        )
    return torch
