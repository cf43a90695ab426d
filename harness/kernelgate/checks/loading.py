"""Loads a package's libraries and modules through the probe, with stand-ins for what is absent."""

import ctypes
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kernelgate.binary import families
from kernelgate.binary.linker import DRIVER_LIBRARIES
from kernelgate.binary.package import Binary
from kernelgate.builder.toolchain import build_stub
from kernelgate.checks.base import Subject
from kernelgate.errors import CannotCheckError
from kernelgate.files import cache_dir, digest, replacing
from kernelgate.probes.client import run_probe
from kernelgate.process import last_line
from kernelgate.results import Op

Job = dict[str, Any]
Result = dict[str, Any]


def _stub(soname: str, symbols: Iterable[str]) -> str:
    names = sorted(set(symbols))
    file = cache_dir("stubs", digest(soname, names)) / soname
    if not file.exists():
        with replacing(file) as partial:
            build_stub(partial, names, soname)
    return str(file)


def _machine_has(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def driver_stubs(subject: Subject, binaries: Sequence[Binary]) -> list[str]:
    """One for each of the driver's libraries that these need and this machine lacks."""
    installed = subject.installed
    closures = [installed.resolve(binary).closure for binary in binaries]
    return [
        _stub(
            library,
            (
                symbol.name
                for closure in closures
                for symbol in installed.linker.imports_of(closure)
                if families.driver_library(symbol.name) == library
            ),
        )
        for library in DRIVER_LIBRARIES
        if any(library in closure.missing for closure in closures) and not _machine_has(library)
    ]


def library_job(subject: Subject, binary: Binary, fill_gaps: bool = False) -> Job:
    """With `fill_gaps`, undefined symbols get dummies, which shows the ops that they take down."""
    resolution = subject.installed.resolve(binary)
    closure = resolution.closure
    gaps = [s.name for s in resolution.undefined if not families.is_python_symbol(s.name)]
    siblings = list(dict.fromkeys(resolution.from_siblings.values()))
    return {
        "name": binary.path,
        "file": str(binary.file),
        "module": binary.module,
        "stand_ins": driver_stubs(subject, [binary, *siblings])
        + ([_stub("libgaps.so", gaps)] if fill_gaps else []),
        "preload": [
            str(f) for f in reversed(closure.files) if f in closure.beside + closure.elsewhere
        ],
        "siblings": [str(sibling.file) for sibling in siblings],
    }


def package_setup(subject: Subject) -> Job:
    """What the package needs in order to load here as it would from site-packages on a GPU host."""
    installed, binaries = subject.installed, subject.used_binaries
    beside = [f for binary in binaries for f in reversed(installed.resolve(binary).closure.beside)]
    return {
        "stand_ins": driver_stubs(subject, binaries),
        "preload": list(dict.fromkeys(map(str, beside))),
        "site": str(installed.package.root),
        "top_level": installed.package.top_level,
    }


def module_job(subject: Subject, module: str) -> Job:
    return package_setup(subject) | {"name": module, "module": module, "file": "", "siblings": []}


def load(subject: Subject, jobs: Sequence[Job]) -> list[Result]:
    installed, limit = subject.installed, subject.matrix.import_timeout
    env = subject.matrix.recipe(subject.target).env
    keys = [json.dumps([job, env]) for job in jobs]
    new = {key: job for key, job in zip(keys, jobs, strict=True) if key not in installed.loads}
    if new:
        request = package_setup(subject) | {"jobs": list(new.values()), "timeout": limit}
        allowed = 300 + limit * len(new)
        variables = installed.variables(env)
        _, answer, output = run_probe("load", request, variables, subject.log, allowed, subject.say)
        if "results" not in answer:
            raise CannotCheckError(
                f"torch itself did not load: {last_line(output)}. Repair the environment."
            )
        installed.loads.update(zip(new, answer["results"], strict=True))
    return [installed.loads[key] for key in keys]


def ops_of(subject: Subject, result: Result, library: str) -> list[Op]:
    root = f"{subject.installed.package.root}/"
    ops = [Op(**op | {"keys": tuple(op.get("keys", ()))}) for op in result.get("ops", ())]
    show = subject.build.display if subject.build else str
    return [replace(op, library=library, file=show(op.file).removeprefix(root)) for op in ops]
