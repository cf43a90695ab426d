"""`doctor`: says what this machine can check, and which command gets what it lacks."""

import importlib.util
import json
import logging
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
from kernelgate.support.files import cache_dir, scratch_dir
from kernelgate.support.process import describe_exit, last_line, run_logged
from kernelgate.virtual.guest.torch_internals import DECLARED, TESTED_TORCH, Feature
from kernelgate.virtual.host import libraries
from kernelgate.virtual.session import open_session

_log = logging.getLogger(__name__)
# The name of a part, or a feature that needs some of torch's private names.
Need = str | Feature
_LOADING = ("cache", "torch", "virtual GPU", Feature.OPS, Feature.VIRTUAL_GPU)
_LAUNCHING = (*_LOADING, Feature.BOUNDS)
_BUILDING = (*_LOADING, "C++ compiler", "nvcc")
# What a user may want to run, and what that needs.
_USES: dict[str, tuple[Need, ...]] = {
    "audit": ("cache",),
    "run --wheel: symbols, import, ops, images, platforms": _LOADING,
    "run: the same, and build": _BUILDING,
    "exec, launch, scenarios": _LAUNCHING,
    "accuracy": (*_LAUNCHING, Feature.ACCURACY, "lm-eval", "gsm8k"),
}
_SELF_TEST_SECONDS = 300


class _BrokenHooksError(CannotCheckError):
    """Some of kernelgate's hooks do not fit the installed torch."""

    def __init__(self, problems: dict[Feature, list[str]]) -> None:
        said = (
            f"Since {' and '.join(clauses)}, {feature.value} cannot be checked."
            for feature, clauses in problems.items()
        )
        install = shlex.join([sys.executable, "-m", "pip", "install", f"torch=={TESTED_TORCH}.*"])
        advice = f"Update kernelgate, or use a torch that it is tested with. Run: {install}"
        super().__init__(" ".join([*said, advice]))
        self.features = frozenset(problems)


@dataclass(frozen=True)
class Part:
    name: str
    is_there: bool
    # The version or details that were found, or else what is wrong and how to fix it.
    said: str
    # The features that a part breaks, if only some of it is lacking.
    broken: frozenset[Feature] = frozenset()


@dataclass(frozen=True)
class Diagnosis:
    parts: list[Part]

    def lacking(self, needs: tuple[Need, ...]) -> list[str]:
        absent = (part for part in self.parts if not part.is_there)
        return [part.name for part in absent if part.name in needs or part.broken & set(needs)]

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
        "torch hooks": _torch_hooks,
        "lm-eval": _lm_eval,
        "gsm8k": _gsm8k,
        "real GPU": _real_gpus,
    }
    parts = []
    for name, trial in trials.items():
        try:
            parts.append(Part(name, True, trial()))
        except (KernelgateError, OSError) as error:
            _log.debug("This machine lacks the part %r.", name, exc_info=True)
            broken = error.features if isinstance(error, _BrokenHooksError) else frozenset()
            parts.append(Part(name, False, str(error), broken))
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


def _torch_hooks() -> str:
    try:
        cuda_torch()
        libraries.virtual()
    except CannotCheckError as error:
        raise CannotCheckError("They can be tried only with torch and the virtual GPU.") from error
    if problems := _self_test():
        raise _BrokenHooksError(problems)
    return f"all {len(DECLARED)} private names are there, and the allocator gives tensors' bounds"


def _self_test() -> dict[Feature, list[str]]:
    """Runs `guest/self_test.py` on a virtual GPU. Returns each broken feature, with the causes."""
    with scratch_dir() as scratch:
        results = scratch / "results.jsonl"
        results.touch()
        command = [sys.executable, "-P", "-m", "kernelgate_guest.self_test", str(results)]
        with open_session(DEFAULT_TARGETS[0], os.environ) as session:
            status, output = run_logged(
                command, scratch / "log", env=session.env, timeout=_SELF_TEST_SECONDS
            )
        lines = results.read_text().splitlines()
    _log.debug("The trial of torch's hooks printed:\n%s", output)
    problems: dict[Feature, list[str]] = {}
    for name, clause in map(json.loads, lines):
        problems.setdefault(Feature[name], []).append(clause)
    for gap in session.record.gaps:
        _log.debug("The trial of torch's hooks met this: %s\n%s", gap, gap.traceback)
        # A missing name explains a failed hook. A name that is there may still have changed.
        if not problems:
            problems[Feature.VIRTUAL_GPU] = [f"a hook has failed ({gap.name})"]
    if status != 0:
        ended = "timed out" if status is None else describe_exit(status)
        problems.setdefault(Feature.VIRTUAL_GPU, [f"a trial {ended} ({last_line(output)})"])
    return problems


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
