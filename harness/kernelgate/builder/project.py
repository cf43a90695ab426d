"""What a project's own files say about how to build it."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.files import read_text
from kernelgate.tables import Table


@dataclass(frozen=True)
class BuildSystem:
    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[str, ...]


def read_build_system(project: Path, has_command: bool) -> BuildSystem:
    file = project / "pyproject.toml"
    if not (has_command or file.is_file() or (project / "setup.py").is_file()):
        raise InputError(
            f"{project} has no pyproject.toml or setup.py, so there is no extension to build. "
            "Name the project's folder, or a matrix file, or pass --wheel."
        )
    try:
        data = tomllib.loads(read_text(file)) if file.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}. Correct that line.") from None
    table = Table(data.get("build-system", {}), str(file), "build-system", None)
    backend = table.text("build-backend", "setuptools.build_meta:__legacy__")
    # From 70.1 on, setuptools makes wheels without the `wheel` package.
    requires = table.texts("requires") if "requires" in table.data else ("setuptools>=70.1",)
    return BuildSystem(backend, table.texts("backend-path"), requires)


def switches(project: Path, pattern: str) -> list[str]:
    """The environment variables that setup.py reads, as far as their names match `pattern`."""
    file = project / "setup.py"
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    names = re.findall(r"""(?:environ(?:\.get)?|getenv)\s*[(\[]\s*["'](\w+)["']""", text)
    return [name for name in dict.fromkeys(names) if re.search(pattern, name)]
