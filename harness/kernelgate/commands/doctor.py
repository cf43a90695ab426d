"""`doctor`: says what this machine can check, and which command gets what it lacks."""

import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

from kernelgate.binary.torch import cuda_torch
from kernelgate.builder.toolchain.compilers import host_compiler
from kernelgate.builder.toolchain.nvcc import find_toolchain
from kernelgate.checks.accuracy.questions import named_questions
from kernelgate.config.environments import requirements
from kernelgate.cuda.discovery import visible_gpus
from kernelgate.cuda.targets import DEFAULT_TARGETS
from kernelgate.emulator.runtime import runtime_library
from kernelgate.errors import CannotCheckError, KernelgateError
from kernelgate.support.files import cache_dir
from kernelgate.virtual.host import libraries

_LOADING = ("cache", "torch", "virtual GPU")
_BUILDING = (*_LOADING, "C++ compiler", "nvcc")
# What a user may want to run, and the parts that it needs.
_USES = {
    "audit": ("cache",),
    "run --wheel: symbols, import, ops, images, platforms": _LOADING,
    "run: the same, and build": _BUILDING,
    "exec, launch, scenarios": _LOADING,
    "accuracy": (*_LOADING, "lm-eval", "gsm8k"),
}


@dataclass(frozen=True)
class Part:
    name: str
    is_there: bool
    # The version or details that were found, or else what is wrong and how to fix it.
    said: str


@dataclass(frozen=True)
class Diagnosis:
    parts: list[Part]

    def lacking(self, names: tuple[str, ...]) -> list[str]:
        return [part.name for part in self.parts if part.name in names and not part.is_there]

    @property
    def uses(self) -> dict[str, list[str]]:
        """Returns each use of kernelgate, with the parts that this machine lacks for it."""
        return {use: self.lacking(needs) for use, needs in _USES.items()}

    @property
    def exit_code(self) -> int:
        return CannotCheckError.exit_code if self.lacking(_BUILDING) else 0


def diagnose() -> Diagnosis:
    """Tries each part that kernelgate needs, in the way that a run would use it."""
    trials: dict[str, Callable[[], str]] = {
        "cache": _cache,
        "C++ compiler": host_compiler,
        "torch": _torch,
        "nvcc": _nvcc,
        "virtual GPU": _virtual_gpu,
        "lm-eval": _lm_eval,
        "gsm8k": _gsm8k,
        "real GPU": _real_gpus,
    }
    parts = []
    for name, trial in trials.items():
        try:
            parts.append(Part(name, True, trial()))
        except (KernelgateError, OSError) as error:
            parts.append(Part(name, False, str(error)))
    return Diagnosis(parts)


def _install(extra: str, *more: str) -> str:
    """Returns the pip command that installs one of kernelgate's extras.

    The command lists the extra's requirements, since kernelgate itself is on no package index.
    """
    wanted = [each for each in requirements(extra) if each not in requirements()]
    return shlex.join([sys.executable, "-m", "pip", "install", *more, *wanted])


def _cache() -> str:
    folder = cache_dir()
    if not os.access(folder, os.W_OK):
        raise CannotCheckError(f"{folder} is read-only. Point KERNELGATE_CACHE elsewhere.")
    return f"{folder}, {shutil.disk_usage(folder).free / 2**30:.0f} GiB free"


def _torch() -> str:
    try:
        torch = cuda_torch()
    except CannotCheckError as error:
        # Unless it is forced, pip keeps an installed torch that has no CUDA.
        force = ["--force-reinstall"] if importlib.util.find_spec("torch") else []
        raise CannotCheckError(f"{error} Run: {_install('build', *force)}") from None
    return f"{torch.version}, for CUDA {torch.cuda}"


def _nvcc() -> str:
    try:
        torch, _ = cuda_torch(), host_compiler()
    except CannotCheckError:
        raise CannotCheckError("It can be tried only with torch and a C++ compiler.") from None
    toolchain = find_toolchain(torch)
    newer = [
        f"{t} needs CUDA {t.first_cuda}" for t in DEFAULT_TARGETS if t.arch not in toolchain.archs
    ]
    return "; ".join([toolchain.description, *newer])


def _virtual_gpu() -> str:
    libraries.virtual()
    runtime_library()
    return "its libraries compile"


def _lm_eval() -> str:
    names = ("lm_eval", "transformers", "accelerate")
    if absent := [name for name in names if not importlib.util.find_spec(name)]:
        raise CannotCheckError(f"Not installed: {', '.join(absent)}. Run: {_install('eval')}")
    return ", ".join(f"{name} {metadata.version(name)}" for name in names)


def _gsm8k() -> str:
    if data := named_questions():
        return f"{len(data['test']):,} questions in {os.environ['KERNELGATE_GSM8K']}"
    return "not tried: it comes from the hub, or else built-in problems stand in"


def _real_gpus() -> str:
    if gpus := visible_gpus(os.environ):
        return ", ".join(f"{gpu.name} (sm{gpu.capability.replace('.', '')})" for gpu in gpus)
    raise CannotCheckError("None is needed: the emulator runs the kernels that have PTX.")
