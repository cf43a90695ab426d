"""Turns a project's CUDA switches into the `[build]` settings that its backend takes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kernelgate.builder.switches import cmake, meson
from kernelgate.builder.switches.names import is_negated, turns_on
from kernelgate.builder.switches.variables import Variable
from kernelgate.config.toml import toml_value

ConfigSettings = Mapping[str, str | list[str]]
_FROM_SOURCE = re.compile(r"FORCE.*BUILD|FROM_SOURCE")
_VERB = re.compile(r"(^|_)(FORCE|USE|WITH|BUILD|ENABLE)_")
_CMAKE_ARGUMENTS = re.compile(r"CMAKE_(EXTRA_)?(ARGS|FLAGS|OPTIONS)$")


@dataclass(frozen=True)
class Switch:
    name: str
    value: str
    # The table of `[build]` that takes the switch.
    table: Literal["env", "config-settings"] = "env"
    # The key in that table, if the switch is an option of CMake or Meson and no variable.
    key: str = ""
    # Whether the build chooses by itself while the switch is not set, and then finds CUDA.
    is_automatic: bool = False

    def is_set(self, env: Mapping[str, str], settings: ConfigSettings) -> bool:
        if not self.key:
            return self.name in env
        given = " ".join(f"{key}={value}" for key, value in (*env.items(), *settings.items()))
        name = re.escape(self.name)
        return bool(re.search(rf"(-D ?|cmake\.define\.|CMAKE_DEFINE=(\S*;)?){name}[:=]", given))


def find_switches(
    project: Path, backend: str, tools: Mapping[str, Any], variables: Mapping[str, Variable]
) -> list[Switch]:
    """Returns the switches that ask for CUDA, or for a build from source.

    `tools` is the `[tool]` table of pyproject.toml, and `variables` is what the build's Python
    reads.
    """
    own = list(_from_variables(variables))
    if backend == "mesonpy":
        given = {"args": str(tools.get("meson-python", {}).get("args", ""))}
        options = meson.cuda_options(project).items()
        found = (Switch(name, value, "config-settings", "setup-args") for name, value in options)
        return [each for each in found if not each.is_set({}, given)]
    if backend.startswith("scikit_build_core"):
        return [*own, *_for_scikit_build_core(project, backend, tools.get("scikit-build", {}))]
    carrier = next(filter(_CMAKE_ARGUMENTS.search, variables), "")
    setup = project / "setup.py"
    if setup.is_file() and re.search(rb"(from|import) skbuild\b", setup.read_bytes()):
        carrier = "CMAKE_ARGS"
    options = cmake.cuda_options(_cmake_folder(project)).items() if carrier else {}.items()
    return [*own, *(Switch(name, value, "env", carrier) for name, value in options)]


def _from_variables(variables: Mapping[str, Variable]) -> Iterator[Switch]:
    for name, variable in variables.items():
        offered = [each for each in variable.compared if each.lower() == "cuda"]
        # A variable such as PKG_CUDA may hold a version or a path.
        is_flag = variable.is_boolean or _VERB.search(name)
        if offered and variable.default.lower() != "cuda":
            yield Switch(name, offered[0], is_automatic=variable.default.lower() in ("", "auto"))
        elif (is_flag and turns_on(name)) or (_FROM_SOURCE.search(name) and not is_negated(name)):
            yield Switch(name, variable.yes)


def _for_scikit_build_core(project: Path, backend: str, own: Mapping[str, Any]) -> Iterator[Switch]:
    table = own.get("cmake", {})
    defined = dict(re.findall(r"-D(\w+)(?::\w+)?=(\w+)", str(table.get("args", ""))))
    defined |= table.get("define", {})
    for name, value in cmake.cuda_options(project / table.get("source-dir", ".")).items():
        if cmake.means(str(defined.get(name)), value):
            continue
        # The backend's plugin for setuptools takes its options from the environment.
        if "setuptools" in backend:
            yield Switch(name, value, "env", "CMAKE_ARGS")
        else:
            yield Switch(name, value, "config-settings", f"cmake.define.{name}")


def _cmake_folder(project: Path) -> Path:
    files = [*project.glob("CMakeLists.txt"), *sorted(project.glob("*/CMakeLists.txt"))]
    return files[0].parent if files else project


def as_lines(
    switches: Sequence[Switch], env: Mapping[str, str], settings: ConfigSettings
) -> dict[str, list[str]]:
    """Returns the lines that set `switches`, for each table of `[build]`.

    A line that lists several options starts with "..." if `env` or `settings` lists some already.
    """
    tables: dict[str, dict[str, Any]] = {}
    for each in switches:
        table, option = tables.setdefault(each.table, {}), f"-D{each.name}={each.value}"
        earlier = ["..."] if each.key in (*env, *settings) else []
        if not each.key or each.key.endswith(f".{each.name}"):
            table[each.key or each.name] = each.value
        elif each.table == "env":
            table[each.key] = " ".join([*(table.get(each.key, "").split() or earlier), option])
        else:
            table.setdefault(each.key, earlier).append(option)
    return {
        name: [f"{key} = {toml_value(value)}" for key, value in table.items()]
        for name, table in tables.items()
    }
