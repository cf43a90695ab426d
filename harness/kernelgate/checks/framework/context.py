"""The context that a check is given: its target, its settings and the facts so far."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from kernelgate.binary.package import Binary
from kernelgate.builder.build import Builder
from kernelgate.builder.record import Build
from kernelgate.checks.subject.build_files import BuildFiles
from kernelgate.checks.subject.installation import Environment, Installation
from kernelgate.config.matrix import Matrix
from kernelgate.cuda.discovery import Gpu, find_gpu
from kernelgate.cuda.targets import Target
from kernelgate.errors import CannotCheckError
from kernelgate.report.model import Floor, Kernel, Op, PluginMethod, Reached
from kernelgate.support.text import listing


@dataclass(frozen=True)
class Facts:
    """What checks have learnt about one target's wheel. None means not known."""

    build: Build | None = None
    installation: Installation | None = None
    # The wheel's ops, which are known once every library has loaded.
    ops: tuple[Op, ...] | None = None
    floors: tuple[Floor, ...] | None = None
    kernels: Mapping[Binary, tuple[Kernel, ...]] | None = None
    reached: Reached | None = None
    plugin_methods: tuple[PluginMethod, ...] | None = None
    # The name of the real GPU that a check has used.
    gpu: str | None = None

    def __or__(self, newer: "Facts") -> "Facts":
        return replace(self, **{k: v for k, v in vars(newer).items() if v is not None})


@dataclass(frozen=True)
class Context:
    """One target, how it is checked, and what the checks so far have learnt."""

    target: Target
    matrix: Matrix
    environment: Environment
    out: Path
    builder: Builder | None = None
    workspace: Path | None = None
    facts: Facts = Facts()
    # The project's build files, or None if only a wheel is at hand.
    build_files: BuildFiles | None = None
    # The target whose build serves this one too, with that target's workspace.
    shared_build: tuple[Target, Path] | None = None
    # The running check's log, and its line of live progress.
    log: Path = Path(os.devnull)
    say: Callable[[str], None] = lambda text: None

    def knowing(self, facts: Facts) -> "Context":
        return replace(self, facts=self.facts | facts)

    @cached_property
    def real_gpu(self) -> Gpu | None:
        """Returns a real GPU of the target's compute capability, or None for the virtual GPU."""
        # A --fast build has no device code that a real GPU could run.
        if self.is_fast and self.builder and self.builder.defers:
            return None
        return find_gpu(self.target.capability, os.environ | self.matrix.recipe(self.target).env)

    def command(self, check: str, *more: str) -> str:
        """Returns the command line that reruns `check` on this target, or "" if not known."""
        start = self.environment.command
        own = [f"--check={check}"] if start[1:2] == ("run",) else []
        return shlex.join([*start, f"--target={self.target}", *own, *more]) if start else ""

    @property
    def is_fast(self) -> bool:
        return bool(self.builder and self.builder.fast)

    @property
    def installed(self) -> Installation:
        if self.facts.installation is None:
            raise NotRunError.blocked("the build made no wheel")
        return self.facts.installation

    @property
    def loaded_ops(self) -> tuple[Op, ...]:
        if self.installed and self.facts.ops is None:
            raise NotRunError.blocked("a library or the package did not load")
        return self.facts.ops or ()

    @property
    def binaries(self) -> list[Binary]:
        """Returns the wheel's libraries that this target uses."""
        globs = self.matrix.recipe(self.target).libraries or ("*",)
        return [
            binary
            for binary in self.installed.package.binaries
            if any(fnmatchcase(n, glob) for glob in globs for n in (binary.path, binary.file.name))
        ]

    def require_the_package(self) -> None:
        """Raises NotRunError unless the package was imported, for checks that run its Python."""
        if self.environment.overlays is None:
            raise NotRunError("--no-deps does not import the package")
        _ = self.loaded_ops

    def require_a_match(self) -> None:
        paths = [binary.path for binary in self.installed.package.binaries]
        if paths and not self.binaries:
            raise CannotCheckError(
                f"target.{self.target}.libraries matches no library. Choose from: {listing(paths)}."
            )

    def require_a_library(self) -> None:
        if not self.installed.package.binaries:
            raise NotRunError("the package holds no compiled library")

    @property
    def used_binaries(self) -> list[Binary]:
        """Returns this target's libraries, without those for another CPU, CUDA or accelerator."""
        self.require_a_match()
        used = [binary for binary in self.binaries if not self.installed.is_alternative(binary)]
        if self.installed.package.binaries and not used:
            raise NotRunError("the wheel holds no library for this target")
        return used


class NotRunError(Exception):
    """Ends a check that has nothing to run. Its cell then has no evidence."""

    def __init__(self, reason: str, is_blocked: bool = False) -> None:
        super().__init__(reason)
        self.is_blocked = is_blocked

    @classmethod
    def blocked(cls, reason: str) -> "NotRunError":
        return cls(reason, is_blocked=True)
