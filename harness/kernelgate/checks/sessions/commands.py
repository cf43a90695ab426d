"""Prepares a command of the project's own to run on the built wheel."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelgate.binary.package import parse_requirements
from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions.toolkit import with_toolkit
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import kept_folder
from kernelgate.support.files import cache_dir, digest, write_script
from kernelgate.support.text import listing


def variables(
    context: Context, requires: Sequence[str], extra: Mapping[str, str], more: Sequence[Path] = ()
) -> dict[str, str]:
    """Returns the environment variables for a command, and installs what it `requires`.

    The command may run in the project's folder, so the variables stop Python from writing bytecode
    there, and from importing the package from there.
    """
    installed = context.installed
    tools = context.environment.tools.get(parse_requirements(requires), context.log)
    if tools.failed:
        failures = [f"{name} ({why})" for name, why in tools.failed.items()]
        raise CannotCheckError(f"Could not install {listing(failures)}. Check `requires`.")
    names = [*installed.own_packages, *(each.module for each in context.binaries if each.module)]
    env = installed.variables(
        context.matrix.recipe(context.target).env | dict(extra), more, tools.folder
    )
    env["PATH"] = _with_our_pytest(env["PATH"])
    return with_toolkit(env) | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "KERNELGATE_WHEEL": f"{','.join(names)}:{installed.package.root}",
    }


def _with_our_pytest(path: str) -> str:
    """Returns `path` with a `pytest` script for this Python added, if this Python has none.

    Otherwise a script that calls `pytest` could get another Python's.
    """
    scripts = sysconfig.get_path("scripts")
    if Path(scripts, "pytest").exists():
        return path
    text = f'exec {shlex.quote(sys.executable)} -P -m pytest "$@"'
    folder = kept_folder(
        cache_dir("stubs") / digest(text), lambda into: write_script(into / "pytest", text)
    )
    return path.replace(scripts, f"{scripts}{os.pathsep}{folder}", 1)


def implied_requirements(command: Sequence[str]) -> list[str]:
    return ["pytest"] if command[0] == "pytest" or command[1:3] == ("-m", "pytest") else []


def words(context: Context, command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    project = context.matrix.project
    filled = [word.replace("{project}", str(project)) for word in command]
    name = filled[0]
    if not (found := shutil.which(project / name if "/" in name else name, path=env["PATH"])):
        raise CannotCheckError(f"There is no program {name}. Install it, or list it in `requires`.")
    if "/" not in name and _is_another_pythons(context, Path(found)):
        raise CannotCheckError(
            f"{name} is {found}, which belongs to another Python than the one with the torch under "
            "test. List its package in `requires`."
        )
    return filled


def _is_another_pythons(context: Context, program: Path) -> bool:
    """Returns whether `program` belongs to another Python than the one that runs kernelgate.

    Such a program is a script whose #! line names that Python, or a shim of pyenv or asdf.
    """
    ours = (sysconfig.get_path("scripts"), cache_dir(), context.installed.package.prefix)
    if any(program.is_relative_to(folder) for folder in ours):
        return False
    with program.open("rb") as file:
        first = file.readline(256)
    python = re.match(rb"#!\s*(/\S*/python[\d.]*)\s", first)
    if python:
        return os.path.dirname(os.fsdecode(python[1])) != os.path.dirname(sys.executable)
    return first.startswith(b"#!") and program.parent.name == "shims"
