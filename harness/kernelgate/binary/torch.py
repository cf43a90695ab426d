"""What a torch is, read from its files. Importing it would take seconds."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    # Empty in a build without CUDA.
    cuda: str

    @property
    def cuda_major(self) -> int | None:
        return int(self.cuda.split(".")[0]) if self.cuda else None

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


def installed_torch() -> Torch | None:
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    return read_torch(folder) if folder and (folder / "version.py").is_file() else None
