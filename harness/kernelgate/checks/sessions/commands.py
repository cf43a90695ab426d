"""Prepares a command of the project's own to run on the built wheel."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from kernelgate.binary.package import parse_requirements
from kernelgate.builder.pyenv import scripts, venvs
from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions.toolkit import with_toolkit
from kernelgate.errors import CannotCheckError
from kernelgate.support.files import digest
from kernelgate.support.text import listing


def variables(
    context: Context, requires: Sequence[str], extra: Mapping[str, str], more: Sequence[Path] = ()
) -> dict[str, str]:
    """Returns the environment variables for a command, and installs what it `requires`.

    The command may run in the project's folder, so the variables stop Python from writing bytecode
    there, and from importing the package from there.
    """
    installed, tools = context.installed, tools_folder(context, requires)
    extensions = [each.module for each in context.binaries if each.module]
    names = [*installed.names_from_the_wheel, *extensions]
    env = installed.variables(context.matrix.recipe(context.target).env | dict(extra), more, tools)
    return with_compilers(context, env) | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "KERNELGATE_WHEEL": f"{','.join(names)}:{installed.package.root}",
    }


def with_compilers(context: Context, env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of a venv, with what a JIT needs to compile for the target.

    torch keeps one build of each JIT extension. Targets that shared its folder would rebuild the
    extension in turn, or load each other's code when they import it at the same time.
    """
    usual = os.path.expanduser(f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/torch_extensions")
    own = f"kernelgate-{context.target}-{digest(sys.prefix, context.environment.torch)[:8]}"
    folder = Path(env.get("TORCH_EXTENSIONS_DIR") or usual, own)
    remove_stale_locks(folder)
    return venvs.first_on_path(with_toolkit(env)) | {"TORCH_EXTENSIONS_DIR": str(folder)}


def remove_stale_locks(folder: Path) -> None:
    """Removes the lock files that no process has open, from a folder of JIT extensions.

    A build that was killed leaves its lock file, and torch 2.11 then waits for it forever.
    """
    if locks := {each.resolve() for each in folder.glob("*/lock")}:
        files = (each.info["open_files"] or () for each in psutil.process_iter(["open_files"]))
        for lock in locks - {Path(file.path) for each in files for file in each}:
            lock.unlink(missing_ok=True)


def tools_folder(context: Context, requires: Sequence[str]) -> Path | None:
    """Installs what a command `requires`, and returns its folder unless nothing was lacking."""
    tools = context.environment.tools.get(parse_requirements(requires), context.log)
    if tools.failed:
        failures = [f"{name} ({why})" for name, why in tools.failed.items()]
        raise CannotCheckError(f"Could not install {listing(failures)}. Check `requires`.")
    return tools.folder


def implied_requirements(command: Sequence[str]) -> list[str]:
    return ["pytest"] if command[0] == "pytest" or command[1:3] == ("-m", "pytest") else []


def words(context: Context, command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    project = context.matrix.project
    filled = [word.replace("{project}", str(project)) for word in command]
    name = filled[0]
    if not (found := shutil.which(project / name if "/" in name else name, path=env["PATH"])):
        raise CannotCheckError(f"There is no program {name}. Install it, or list it in `requires`.")
    if "/" not in name and _is_another_pythons(Path(found), env):
        raise CannotCheckError(
            f"{name} is {found}, which belongs to another Python than the one with the torch under "
            "test. List its package in `requires`."
        )
    return venvs.in_venv(filled, Path(found), env)


def _is_another_pythons(program: Path, env: Mapping[str, str]) -> bool:
    """Returns whether `program` would start a Python that is neither the venv's nor its parent's.

    Such a program is a script whose #! line names that Python, or a shim of pyenv or asdf.
    """
    if program.is_relative_to(env["VIRTUAL_ENV"]):
        return False
    python = scripts.interpreter_of(program)
    return not scripts.is_our_python(python) if python else program.parent.name == "shims"
