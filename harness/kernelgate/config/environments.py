"""Reads a matrix's environments, each a Python, a torch and a CUDA. Standard library only."""

import platform
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from kernelgate.config.reader import Table
from kernelgate.errors import CannotCheckError, InputError, suggest

_RELEASE = "release"


@dataclass(frozen=True)
class Wanted:
    """An environment that a matrix asks for.

    Each version is a prefix, as 2.11 is of 2.11.0, or is empty to accept any version.
    """

    name: str = "default"
    python: str = ""
    torch: str = ""
    cuda: str = ""

    def misfit(self, torch: str, cuda: str) -> str:
        found = {"Python": platform.python_version(), "torch": torch, "CUDA": cuda}
        for (what, version), wanted in zip(found.items(), self._versions, strict=True):
            if wanted and not re.match(rf"{re.escape(wanted)}(?!\d)", version):
                return f"{what} {wanted}, and this is {version}"
        return ""

    @property
    def _versions(self) -> tuple[str, str, str]:
        return self.python, self.torch, self.cuda

    def installs(self, needs: Sequence[str]) -> list[list[str]]:
        """Returns the arguments of each `pip install` that makes this environment.

        `needs` lists kernelgate's own requirements.
        """
        torch = [f"torch=={self.torch}.*" if self.torch else "torch"]
        # pip has a complete nvcc only from CUDA 13 on.
        old = bool(self.cuda) and int(self.cuda.partition(".")[0]) < 13
        dropped = {"torch": bool(self.torch or self.cuda), "cuda-toolkit": old}
        rest = [need for need in needs if not dropped.get(re.split(r"[^\w-]", need)[0])]
        if not self.cuda:
            return [[*rest, *torch] if self.torch else rest]
        index = f"https://download.pytorch.org/whl/cu{self.cuda.replace('.', '')}"
        return [[*torch, "--index-url", index], [*rest, *torch]]


def read_environments(top: Table) -> tuple[Wanted, ...]:
    found: dict[str, Wanted] = {}
    for table in top.tables("environment", ("name", "python", "torch", "cuda")):
        versions = {key: table.text(key) for key in ("python", "torch", "cuda")}
        for key, version in versions.items():
            shape = r"\d+\.\d+" if key == "cuda" else r"\d+\.\d+(\.\d+)?"
            if version and not re.fullmatch(shape, version):
                table.fail(key, 'should be a version, such as "3.12", "2.11" or "12.8".')
        labels = zip(("py", "torch", "cuda"), versions.values(), strict=True)
        name = table.text("name") or "-".join(
            label + version for label, version in labels if version
        )
        if not re.fullmatch(r"\w[\w.-]*", name, re.A) or is_release(name) or name in found:
            table.fail("name", "should be a new name of letters, digits, dots and hyphens.")
        found[name] = Wanted(name, **versions)
    return tuple(found.values())


def choose(listed: Sequence[Wanted], name: str) -> Wanted:
    by_name = {each.name: each for each in listed or [Wanted()]}
    if name not in by_name:
        raise InputError(f"The matrix has no environment {name!r}. {suggest(name, by_name)}")
    return by_name[name]


def identify(listed: Sequence[Wanted], name: str | None, torch: str, cuda: str) -> str:
    """Returns the name of the listed environment that this process runs in.

    Raises CannotCheckError if none fits, so that a result is never credited to the wrong one.
    """
    candidates = [choose(listed, name)] if name else listed or [Wanted()]
    for each in candidates:
        if not each.misfit(torch, cuda):
            return each.name
    raise CannotCheckError(
        f"The environment {candidates[0].name} has {candidates[0].misfit(torch, cuda)}. "
        "Run kernelgate in it, or let nox make it."
    )


def release_of(name: str) -> str:
    """Returns the name under which an environment's wheel for all targets is reported."""
    return _RELEASE if name == "default" else f"{name}-{_RELEASE}"


def is_release(name: str) -> bool:
    return name.rpartition("-")[2] == _RELEASE


def requirements(*extras: str) -> list[str]:
    """Returns the requirements of the running kernelgate, whether a checkout or installed."""
    checkout = Path(__file__).resolve().parents[3] / "pyproject.toml"
    project = tomllib.loads(checkout.read_text()).get("project", {}) if checkout.exists() else {}
    if project.get("name") == "kernelgate":
        groups = [project["dependencies"], *(project["optional-dependencies"][e] for e in extras)]
        return [line for group in groups for line in group]
    lines = (line.partition("; extra == ") for line in metadata.requires("kernelgate") or ())
    return [line for line, _, extra in lines if extra.strip("\"'") in ("", *extras)]
