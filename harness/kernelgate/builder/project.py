"""Reads how to build a project from its pyproject.toml and setup.py."""

import re
from dataclasses import dataclass
from pathlib import Path

from kernelgate.config.reader import Table
from kernelgate.config.toml import read_toml
from kernelgate.errors import InputError

_ON = r"FORCE.*BUILD|FROM_SOURCE|(FORCE|USE|WITH|BUILD|ENABLE)_CUDA(_EXT\w*|_OPS)?$"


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
    data = read_toml(file) if file.is_file() else {}
    table = Table(data.get("build-system", {}), str(file), "build-system", None)
    backend = table.text("build-backend", "setuptools.build_meta:__legacy__")
    # From 70.1 on, setuptools makes wheels without the `wheel` package.
    requires = table.texts("requires") if "requires" in table.data else ("setuptools>=70.1",)
    return BuildSystem(backend, table.texts("backend-path"), requires)


def switches(project: Path, pattern: str) -> list[str]:
    """Returns the environment variables that setup.py reads and whose names match `pattern`."""
    return [name for name in _variables(project) if re.search(pattern, name)]


def cuda_switches(project: Path) -> dict[str, str]:
    """Returns setup.py's environment variables that ask for CUDA or for a build from source.

    Each name maps to the value that turns the variable on.
    """
    return {
        name: value
        for name, value in _variables(project).items()
        if re.search(_ON, name) and not re.search(r"(^|_)(NO|NOT|SKIP|DISABLE)_", name)
    }


def _variables(project: Path) -> dict[str, str]:
    """Maps each environment variable that setup.py reads to the value that means yes.

    That value is the one that the same line of setup.py compares the variable with, or else "1".
    """
    file, found = project / "setup.py", dict[str, str]()
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    for name, rest in re.findall(
        r"""(?:environ(?:\.get)?|getenv)\s*[(\[]\s*["'](\w+)["'](?=(.*))""", text, re.A
    ):
        yes = re.search(r"""(?:==|\bin)\s*[(\[{]?\s*["'](1|true|on|yes|y)["']""", rest, re.I)
        found.setdefault(name, yes[1] if yes else "1")
    return found
