"""Reads how to build a project, and how to make that build compile its CUDA code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgate.binary.torch import cuda_torch
from kernelgate.builder.hub import description
from kernelgate.builder.switches import cmake
from kernelgate.builder.switches.names import is_negated
from kernelgate.builder.switches.settings import ConfigSettings, Switch, as_lines, find_switches
from kernelgate.builder.switches.variables import Variable, read_variables
from kernelgate.config.reader import Table
from kernelgate.config.toml import read_toml
from kernelgate.errors import InputError
from kernelgate.support.text import listing

_HUB_BACKEND = "kernelgate.builder.hub.backend"


@dataclass(frozen=True)
class BuildSystem:
    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[str, ...]


def read_build_system(project: Path, has_command: bool) -> BuildSystem:
    if not has_command:
        _require_packaging(project)
        if is_hub_kernel(project):
            description.read(project).require_support(cuda_torch())
            return BuildSystem(_HUB_BACKEND, (), ())
    return _declared_system(project)


def read_pyproject(project: Path) -> dict[str, Any]:
    file = project / "pyproject.toml"
    return read_toml(file) if file.is_file() else {}


def _declared_system(project: Path) -> BuildSystem:
    data, file = read_pyproject(project), project / "pyproject.toml"
    table = Table(data.get("build-system", {}), str(file), "build-system", None)
    backend = table.text("build-backend", "setuptools.build_meta:__legacy__")
    # From 70.1 on, setuptools makes wheels without the `wheel` package.
    requires = table.texts("requires") if "requires" in table.data else ("setuptools>=70.1",)
    return BuildSystem(backend, table.texts("backend-path"), requires)


def is_hub_kernel(project: Path) -> bool:
    """Returns whether kernel-builder's build.toml is all that says how to build the project."""
    has_own = (project / "setup.py").is_file() or "build-system" in read_pyproject(project)
    return not has_own and description.is_in(project)


def is_packaged(project: Path) -> bool:
    files = (project / name for name in ("pyproject.toml", "setup.py"))
    return any(map(Path.is_file, files)) or description.is_in(project)


def _require_packaging(project: Path) -> None:
    if is_packaged(project):
        return
    step = (
        cmake_next_step(project)
        if (project / "CMakeLists.txt").is_file()
        else "Name the project's folder, a matrix file, or one .cu or .py file, or pass --wheel."
    )
    raise InputError(f"{project} has no pyproject.toml or setup.py, so it makes no wheel. {step}")


def cmake_next_step(project: Path) -> str:
    """Says how to check a CMake project that has no Python packaging."""
    options = "".join(f" -D{name}={value}" for name, value in cmake.cuda_options(project).items())
    steps = f"cmake -B build{options} && cmake --build build && ctest --test-dir build"
    return (
        f"To build it with CMake and run its tests, run this there: kernelgate exec --target sm90 "
        f"-- sh -c '{steps}'. For the other checks, give [build] a command that makes a wheel."
    )


def switches(project: Path, pattern: str) -> list[str]:
    """Returns the environment variables that the build reads and whose names match `pattern`."""
    return [name for name in _variables(project) if re.search(pattern, name)]


def cuda_switches(project: Path) -> list[Switch]:
    """Returns the project's switches that ask for CUDA, or for a build from source."""
    backend, tools = _declared_system(project).backend, read_pyproject(project).get("tool", {})
    return find_switches(project, backend, tools, _variables(project))


def cuda_advice(
    project: Path, already: Mapping[str, str], settings: ConfigSettings | None = None
) -> str:
    """Says what to do about a build that has made no device code.

    The advice names no switch that the variables in `already` or the config `settings` have set.
    """
    if is_hub_kernel(project):
        return 'List the .cu files in build.toml, under a [kernel.NAME] with backend = "cuda".'
    settings, own = settings or {}, cuda_switches(project)
    otherwise = "look in the build for a condition or an arch filter that drops every .cu file."
    if unset := [each for each in own if not each.is_set(already, settings)]:
        tables = as_lines(unset, already, settings).items()
        where = (f"{' and '.join(lines)} under [build.{name}]" for name, lines in tables)
        return f"Switch CUDA on with {', and '.join(where)}. If that is not enough, {otherwise}"
    if own:
        return (
            f"The project's switches for CUDA are set already. Check their values, and {otherwise}"
        )
    related = [
        name
        for name in switches(project, "CUDA|GPU|DEVICE")
        if name not in already and not is_negated(name) and not name.endswith(("_HOME", "_PATH"))
    ]
    if related:
        return f"The build reads {listing(related)}, which [build.env] can set. Or {otherwise}"
    return f"No switch for CUDA was found in the project, so {otherwise}"


def _variables(project: Path) -> dict[str, Variable]:
    """Returns the variables that setup.py reads, and a build backend that lies in the project."""
    system = _declared_system(project)
    module = system.backend.partition(":")[0].replace(".", "/")
    backends = (project / folder / f"{module}.py" for folder in system.backend_path)
    return read_variables([file for file in (project / "setup.py", *backends) if file.is_file()])
