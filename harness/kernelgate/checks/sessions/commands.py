"""Prepares a command of the project's own to run on the built wheel."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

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
    installed = context.installed
    tools = context.environment.tools.get(parse_requirements(requires), context.log)
    if tools.failed:
        failures = [f"{name} ({why})" for name, why in tools.failed.items()]
        raise CannotCheckError(f"Could not install {listing(failures)}. Check `requires`.")
    extensions = [each.module for each in context.binaries if each.module]
    names = [*installed.names_from_the_wheel, *extensions]
    env = installed.variables(
        context.matrix.recipe(context.target).env | dict(extra), more, tools.folder
    )
    return venvs.first_on_path(with_toolkit(env)) | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "KERNELGATE_WHEEL": f"{','.join(names)}:{installed.package.root}",
    }


def own_triton_cache(env: Mapping[str, str], subject: Path) -> dict[str, str]:
    """Returns the variable that gives `subject` a folder of its own in Triton's cache.

    Triton's key leaves out the name of a kernel's file. In a shared cache, a kernel would keep the
    name of the first file with the same text, and findings would quote that file.
    """
    usual = Path(env.get("TRITON_HOME") or Path.home(), ".triton", "cache")
    folder = Path(env.get("TRITON_CACHE_DIR") or usual, f"kernelgate-{digest(subject)}")
    return {"TRITON_CACHE_DIR": str(folder)}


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
