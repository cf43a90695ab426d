"""Reads the [build] table of a matrix file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.config.reader import Table

_KEYS = (
    *("env", "config-settings", "requires", "command", "timeout"),
    *("leave-out", "prebuilt", "launchable"),
)
# Only a pinned requirement means the same wheel in every run.
_PINNED = re.compile(r"[A-Za-z0-9][\w.-]* *== *\d[\w.+!-]*")


@dataclass(frozen=True)
class Prebuilt:
    """Files to take from a released wheel, which is a pinned requirement or a `file`."""

    name: str
    globs: tuple[str, ...]
    file: Path | None = None


@dataclass(frozen=True)
class Recipe:
    """How one target is built, and which of its libraries count."""

    arch: str = ""
    env: dict[str, str] = field(default_factory=dict)
    config_settings: dict[str, str | list[str]] = field(default_factory=dict)
    requires: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    timeout: int = 6 * 3600
    libraries: tuple[str, ...] = ()
    host: str = ""
    # The labels of the target's CI runner.
    runner: tuple[str, ...] = ()
    # The files to empty in the build's copy, each with the CMake targets that it defines.
    leave_out: dict[str, tuple[str, ...]] = field(default_factory=dict)
    prebuilt: tuple[Prebuilt, ...] = ()
    # Globs for the .cu files whose kernels can be launched under --fast. Empty means all.
    launchable: tuple[str, ...] = ()


def read_build(top: Table, project: Path, folder: Path) -> Recipe:
    table = top.table("build", _KEYS)
    prebuilt = table.table("prebuilt", None)
    return Recipe(
        env=table.variables("env"),
        config_settings=table.settings("config-settings"),
        requires=table.texts("requires"),
        command=table.command("command"),
        timeout=table.number("timeout", Recipe.timeout),
        leave_out=_left_out(table.table("leave-out", None), project),
        prebuilt=tuple(_prebuilt(prebuilt, name, folder) for name in prebuilt.data),
        launchable=table.texts("launchable"),
    )


def _left_out(table: Table, project: Path) -> dict[str, tuple[str, ...]]:
    files = {name: table.words(name) for name in table.data}
    for name, targets in files.items():
        file = (project / name).resolve()
        if not file.is_file() or not file.is_relative_to(project.resolve()):
            table.fail(name, f"is no file of {project}. Give its path from that folder.")
        if targets and not name.endswith((".cmake", "CMakeLists.txt")):
            table.fail(name, "is no CMake file, so it defines no targets. Write [] for it.")
        if not all(re.fullmatch(r"[\w.+-]+", each) for each in targets):
            table.fail(name, 'should list the CMake targets that it defines, such as ["_fa2_C"].')
    return files


def _prebuilt(table: Table, name: str, folder: Path) -> Prebuilt:
    if not (globs := table.texts(name)):
        table.fail(name, 'should list the files to take, such as ["engine/_fa_C.*.so"].')
    if name.endswith(".whl"):
        file = table.path(name, name, folder)
        return Prebuilt(file.name, globs, file)
    if not _PINNED.fullmatch(name):
        table.fail(name, 'should be a .whl file, or one release, such as "engine==1.2.0".')
    return Prebuilt(name, globs)
