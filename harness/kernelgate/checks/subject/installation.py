"""The package under test, installed beside a torch.

Targets that share a wheel share one `Installation`, and all that is learnt about it.
"""

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from kernelgate.binary import contents, families, layout
from kernelgate.binary.linker import Linker, Resolution
from kernelgate.binary.package import Binary, Package, is_torch
from kernelgate.binary.torch import Torch
from kernelgate.builder.pyenv.overlays import Overlay, Overlays, is_satisfied
from kernelgate.builder.pyenv.venvs import Venv, pythonpath_of
from kernelgate.builder.sources import Sources
from kernelgate.checks.subject.image_selection import TranslationUnit, distinct_kernels, read_units
from kernelgate.checks.subject.source_names import SourceNames
from kernelgate.cuda import versions
from kernelgate.cuda.targets import Target
from kernelgate.drift import Drift
from kernelgate.errors import InputError
from kernelgate.probes.ipc.messages import Failure, Loaded
from kernelgate.report.model import Cell, Finding, Kernel, Shard
from kernelgate.support.files import digest

_STRAY = ("test", "tests", "benchmarks", "examples", "docs", "setup", "scripts", "tools")
_NVCC_WORDS = re.compile(rb"cpp_extension|nvcc|CUDA_HOME")
_KERNEL_FILES = (".cu", ".cuh", ".ptx", ".cubin", ".fatbin")
# Python that has one of these words may compile a kernel as it runs.
_COMPILER_WORDS = re.compile(
    rb"triton|cpp_extension|nvrtc|nvcc|__global__|cupy|numba|cutlass|tilelang|helion|cuda\.tile"
    rb"|torch\.compile"
)


@dataclass(frozen=True)
class Limits:
    """The oldest glibc and NVIDIA driver that the package promises to support."""

    glibc: versions.Version | None = None
    driver: int | None = None

    @classmethod
    def parse(cls, glibc: object, driver: object) -> Self:
        if glibc is not None and not re.fullmatch(r"2[._]\d+(\.\d+)?", str(glibc).strip()):
            raise InputError(f"--glibc {glibc} is no version of glibc. Write it as 2.28.")
        if driver is not None and not re.fullmatch(r"[rR]?\d{3}(\.\d+)*", str(driver).strip()):
            raise InputError(f"--driver {driver} is no driver's version. Write it as 535.")
        branch = None if driver is None else versions.parse(str(driver))[0]
        return cls(None if glibc is None else versions.parse(str(glibc)), branch)


@dataclass(frozen=True)
class WantedTests:
    """Which of the launch check's tests are to run."""

    shard: Shard | None = None
    affected: bool = False
    # The baseline's cells of that check, by target.
    earlier: Mapping[str, Cell] = field(default_factory=dict)


@dataclass(frozen=True)
class Environment:
    torch: Torch | None
    # The overlays for runtime requirements, or None if those are not to be installed.
    overlays: Overlays | None = None
    limits: Limits = field(default_factory=Limits)
    # Why there is no torch to check against.
    without_torch: str = ""
    # The overlays for what a check's own command requires, which even --no-deps installs.
    tools: Overlays = field(default_factory=Overlays)
    # What an audit has found in the plugins that it was given.
    drift: Drift | None = None
    # The command line that chose what is checked.
    command: tuple[str, ...] = ()
    # The arguments that the command line has appended to the command of the launch check.
    arguments: tuple[str, ...] = ()
    tests: WantedTests = field(default_factory=WantedTests)
    # Whether the run has a check that runs a command or a function of the matrix file.
    runs_matrix_code: bool = False
    # Gives a cell the status that it will have in the report, after allowances and baseline.
    decide: Callable[[Cell], Cell] = lambda cell: cell


@dataclass(frozen=True)
class Load:
    """What loading one library or module gave."""

    result: Loaded | Failure
    # `virtual`: the probe had the virtual GPU. `asked`: the loaded code asked what that GPU is.
    # `seen`: the virtual GPU's findings.
    virtual: bool
    asked: bool
    seen: tuple[Finding, ...]
    # Whether the result was reused from the last run, since nothing has changed.
    reused: bool = False
    log: Path | None = None


@dataclass(eq=False)
class Installation:
    package: Package
    environment: Environment
    targets: Sequence[Target]
    # The log for pip's output, if pip has to run.
    log: Path = Path("/dev/null")
    # The sources that the package was built from, if they are at hand.
    sources: Sources | None = None
    # The load probe's answers, by job.
    loads: dict[Hashable, Load] = field(default_factory=dict)
    # The translation units and kernels that the `images` check has read, by library.
    units: dict[Binary, list[TranslationUnit]] = field(default_factory=dict)
    kernels: dict[Binary, tuple[Kernel, ...]] = field(default_factory=dict)
    _resolutions: dict[str, Resolution] = field(default_factory=dict)
    _venvs: set[Venv] = field(default_factory=set)

    @cached_property
    def overlay(self) -> Overlay:
        overlays = self.environment.overlays
        return overlays.get(self.package.requires, self.log) if overlays else Overlay(None, {})

    @cached_property
    def lacking(self) -> list[str]:
        """Returns the runtime requirements that are not installed."""
        if self.environment.overlays:
            return list(self.overlay.failed)
        return [str(r) for r in self.package.requires if not is_torch(r) and not is_satisfied(r)]

    def variables(
        self, extra: Mapping[str, str], plugins: Sequence[Path] = (), tools: Path | None = None
    ) -> dict[str, str]:
        """Returns the environment variables for a process in a venv that has the package."""
        env = os.environ | dict(extra)
        venv = self._venv(env, plugins, tools)
        if venv not in self._venvs:
            root, prefix = self.package.root, self.package.prefix
            data = layout.data_files(self.package.present)
            venv.create({venv.folder / path: prefix / path for path in data})
            folders = [root / name for name in self.own_packages if (root / name).is_dir()]
            venv.link({venv.site_packages / folder.name: folder for folder in folders})
            self._venvs.add(venv)
        return venv.activated(env)

    def variables_for_a_key(self, extra: Mapping[str, str]) -> dict[str, str]:
        """Returns what `variables` would, but makes no venv, since a cache hit needs none."""
        env = os.environ | dict(extra)
        return self._venv(env, (), None).activated(env)

    def _venv(self, env: Mapping[str, str], plugins: Sequence[Path], tools: Path | None) -> Venv:
        ahead = tuple(filter(None, [self.package.root, *plugins, self.overlay.folder, tools]))
        pythonpath = pythonpath_of(env)
        return Venv(self.package.prefix / ".venvs" / digest(ahead, pythonpath), ahead, pythonpath)

    @cached_property
    def own_packages(self) -> list[str]:
        """Returns the top-level Python packages that hold or use the libraries.

        Stray packages that wheels also carry, such as `tests`, are left out.
        """
        package = self.package
        own = re.sub(r"[-_.]+", "_", package.name.split()[0]).lower()
        holders = {binary.path.split("/")[0] for binary in package.binaries}
        extensions = {binary.module for binary in package.binaries}
        candidates = [name for name in package.top_level if name not in extensions]
        main = [name for name in candidates if name in holders or name.lower() == own]
        others = [name for name in candidates if name not in _STRAY]
        # A distribution's name often adds a word to that of its package.
        named = [name for name in others if f"_{name.lower()}_" in f"_{own}_"]
        return main or named or others

    @property
    def names_from_the_wheel(self) -> list[str]:
        """Returns the top-level modules that a command must not import from the sources."""
        others = () if self.package.binaries else self.package.top_level
        return list(dict.fromkeys([*self.own_packages, *(n for n in others if n not in _STRAY)]))

    @cached_property
    def source_names(self) -> SourceNames:
        return SourceNames(self.package, self.sources)

    @cached_property
    def may_have_run_time_kernels(self) -> bool:
        """Returns whether the package has any sign of a kernel that no library of its holds."""
        ships_kernels = any(name.endswith(_KERNEL_FILES) for name in self.package.present)
        return ships_kernels or bool(self.run_time_compilers) or self._says(_COMPILER_WORDS)

    @cached_property
    def may_compile_on_import(self) -> bool:
        """Returns whether the package may build its extension with nvcc as it is imported."""
        return not self.package.binaries and self._says(_NVCC_WORDS)

    def _says(self, words: re.Pattern[bytes]) -> bool:
        files = (self.package.root / n for n in self.package.present if n.endswith(".py"))
        return any(words.search(file.read_bytes()) for file in files)

    def require_something_to_check(self, name: object) -> None:
        """Refuses a package in which no check of this run could find a kernel."""
        is_run = self.environment.runs_matrix_code
        if not (self.package.binaries or is_run or self.may_have_run_time_kernels):
            raise InputError(
                f"{name} has no extension, and no sign of a kernel that is compiled at run time. "
                "Name the project that has the kernels, or run its tests through [launch]."
            )

    @cached_property
    def linker(self) -> Linker:
        """Models a Python process that has imported torch."""
        torch = self.environment.torch
        python = [Path(sys.executable).resolve()] if self.package.fits_this_python else []
        if torch is None:
            return Linker(self.package, [], python, [])
        sites = [self.overlay.folder, torch.site, Path(sysconfig.get_path("platlib"))]
        return Linker(
            self.package,
            sites=list(dict.fromkeys(filter(None, sites))),
            loaded_globally=[*python, torch.folder / "lib" / "libtorch_global_deps.so"],
            loaded_locally=[torch.folder / "lib" / "libtorch_python.so"],
        )

    def resolve(self, binary: Binary) -> Resolution:
        if binary.path not in self._resolutions:
            self._resolutions[binary.path] = self.linker.resolve(binary)
        return self._resolutions[binary.path]

    def read_kernels(self, sources: Mapping[Binary, Mapping[int, str]]) -> None:
        new = {binary: names for binary, names in sources.items() if binary not in self.units}
        driver = self.environment.limits.driver
        for binary, units in read_units(new, self.targets, driver, self._read_ahead).items():
            self.units[binary], self.kernels[binary] = units, distinct_kernels(units)

    def _read_ahead(self) -> object:
        """Computes what other checks will ask for, while the worker processes read kernels."""
        return list(map(self.resolve, self.package.binaries)), self.run_time_compilers, self.schemas

    @cached_property
    def run_time_compilers(self) -> list[str]:
        return contents.run_time_compilers(self.package)

    @cached_property
    def schemas(self) -> tuple[str, ...]:
        return tuple(sorted(set().union(*map(contents.schema_names, self.package.binaries))))

    def is_for_this_python(self, binary: Binary) -> bool:
        tag = re.search(r"\.cpython-[^./]+\.so$", binary.path)
        here = self.package.fits_this_python and binary.machine == platform.machine()
        return here and (tag is None or tag[0] == sysconfig.get_config_var("EXT_SUFFIX"))

    def twins(self, binary: Binary) -> list[Binary]:
        return [b for b in self.package.binaries if b is not binary and b.family == binary.family]

    def picked(self, binaries: Sequence[Binary], target: Target) -> list[Binary]:
        """Returns `binaries` without the builds of a library that the package would not load.

        The package's choice is inferred from the CUDA version and the arch in each build's path.
        """
        torch = self.environment.torch
        cuda = torch.cuda.replace(".", "") if torch else None

        def fit(binary: Binary) -> tuple[bool, bool, bool]:
            runs = any(container.choose(target) for container in binary.containers)
            generation = binary.gpu is not None and binary.gpu // 10 == target.arch // 10
            return binary.cuda == cuda, generation, runs and binary.gpu is not None

        def is_best(binary: Binary) -> bool:
            rivals = [each for each in self.twins(binary) if each in binaries]
            return all(fit(binary) >= fit(each) for each in rivals)

        return list(filter(is_best, binaries))

    def other_cuda(self, binary: Binary) -> list[str]:
        """Returns the libraries that `binary` needs from a major CUDA other than torch's."""
        major = self.environment.torch.cuda_major if self.environment.torch else None
        needed = binary.elf.dynamic.needed
        return [name for name in needed if major and families.cuda_major(name) not in (None, major)]

    def is_alternative(self, binary: Binary) -> bool:
        """Returns whether `binary` is an alternative build that this machine would not load.

        Such a build is for another CPU, or it is for another accelerator or CUDA while the package
        also has a library for this one.
        """
        if binary.machine != self.package.machine:
            return True
        if any(map(families.is_other_accelerator, binary.elf.dynamic.needed)):
            return any(other.containers for other in self.package.binaries)
        return bool(self.other_cuda(binary)) and not all(map(self.other_cuda, self.twins(binary)))
