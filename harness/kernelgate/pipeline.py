"""`run`: from a project, or from wheels that it built, to a report."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelgate.binary.package import install_wheel
from kernelgate.binary.torch import Torch, installed_torch
from kernelgate.builder.build import Builder
from kernelgate.builder.layers import Layers
from kernelgate.builder.project import read_build_system
from kernelgate.builder.sources import list_sources
from kernelgate.builder.toolchain import find_toolchain
from kernelgate.checks import CHECKS
from kernelgate.checks.base import Subject
from kernelgate.checks.installation import Environment, Installation
from kernelgate.errors import CannotCheckError, InputError, suggest
from kernelgate.files import cache_dir, digest, file_digest, locked, scratch_dir
from kernelgate.grid import Progress, make_report, run_column
from kernelgate.matrix import Matrix, load_matrix
from kernelgate.output import prepare_output, write_report
from kernelgate.results import Origin, Report
from kernelgate.targets import DEFAULT_TARGETS, Target


def run(
    path: str | Path = ".",
    *,
    targets: Iterable[str] = (),
    checks: Iterable[str] = (),
    wheels: Iterable[str | Path] = (),
    no_deps: bool = False,
    out: str | Path = "reports",
    progress: Progress | None = None,
) -> Report:
    """Checks a project's folder or a matrix file, and writes the report into `out`.

    `wheels` skips the build. Each is a path, or `TARGET=path` for one target.
    """
    matrix = load_matrix(Path(path))
    given = _wheels_by_target(wheels)
    chosen = _targets(targets, matrix, given)
    wanted = _with_needs(checks)
    layers = Layers()
    with contextlib.ExitStack() as stack:
        if given:
            folder = prepare_output(out)
            environment = Environment(_cuda_torch(), None if no_deps else layers)
            scratch = stack.enter_context(scratch_dir())
            origin, subjects = _from_wheels(given, chosen, matrix, environment, scratch, folder)
        else:
            system = read_build_system(matrix.project, bool(matrix.build.command))
            torch = _cuda_torch()
            toolchain = find_toolchain(torch)
            folder = prepare_output(out)
            sources = list_sources(matrix.project, exclude=[folder])
            builder = Builder(sources, system, toolchain, layers)
            environment = Environment(torch, None if no_deps else layers)
            origin = Origin(matrix.project.name, sources.hash, toolchain=toolchain.description)
            subjects = [
                Subject(target, matrix, environment, folder, builder, _workspace(matrix, target))
                for target in chosen
            ]
            # In one order, so that two runs cannot each hold what the other waits for.
            for workspace in sorted(_workspace(matrix, target) for target in chosen):
                stack.enter_context(locked(workspace))
        cells = [
            cell
            for subject in subjects
            for cell in run_column(subject, list(CHECKS), wanted, progress or Progress())
        ]
        report = make_report(origin, matrix, subjects, cells)
    write_report(report, folder)
    return report


def _workspace(matrix: Matrix, target: Target) -> Path:
    """Named by a hash: a project's own name could hold the letters `arch`, which torch misreads."""
    return cache_dir("work", digest(matrix.project), str(target))


def _cuda_torch() -> Torch:
    torch = installed_torch()
    if torch is None:
        raise CannotCheckError(
            "torch is not installed. Install kernelgate beside the torch to test, or with its "
            "`build` extra."
        )
    if not torch.cuda:
        raise CannotCheckError(
            f"torch {torch.version} has no CUDA support, so it can neither build nor load a CUDA "
            "extension. Install a CUDA build of torch; it needs no GPU."
        )
    return torch


def _with_needs(checks: Iterable[str]) -> set[str]:
    names = [name.strip().lower() for each in checks for name in each.split(",")] or list(CHECKS)
    for name in names:
        if name not in CHECKS:
            raise InputError(f"Unknown check {name!r}. {suggest(name, CHECKS)}")
    return {each for name in names for each in (name, *CHECKS[name].needs)}


def _wheels_by_target(wheels: Iterable[str | Path]) -> dict[Target | None, Path]:
    """None stands for every target that has no wheel of its own."""
    given: dict[Target | None, Path] = {}
    for text in map(str, wheels):
        name, equals, rest = text.partition("=")
        named = equals and "/" not in name and not Path(text).exists()
        target, path = (Target.parse(name), Path(rest)) if named else (None, Path(text))
        if target in given:
            raise InputError(
                f"Two wheels for {target or 'every target'}. Name each one's: --wheel sm90=PATH."
            )
        if not path.expanduser().is_file():
            raise InputError(f"The wheel {path} does not exist. Check the path.")
        given[target] = path.expanduser().resolve()
    return given


def _targets(
    names: Iterable[str], matrix: Matrix, wheels: dict[Target | None, Path]
) -> Sequence[Target]:
    own = [target for target in wheels if target]
    usual = [*(matrix.targets or DEFAULT_TARGETS), *own]
    targets = Target.parse_all(names) or (own if own and None not in wheels else usual)
    for target in targets:
        if wheels and not {target, None} & set(wheels):
            raise InputError(f"No wheel for {target}. Add --wheel {target}=PATH.")
    return list(dict.fromkeys(targets))


def _from_wheels(
    wheels: dict[Target | None, Path],
    targets: Sequence[Target],
    matrix: Matrix,
    environment: Environment,
    scratch: Path,
    out: Path,
) -> tuple[Origin, list[Subject]]:
    paths = {target: wheels.get(target) or wheels[None] for target in targets}
    installations = {
        path: Installation(
            install_wheel(path, scratch / str(index)), environment, out / "logs" / "pip.log"
        )
        for index, path in enumerate(dict.fromkeys(paths.values()))
    }
    for path, installation in installations.items():
        if not installation.package.binaries:
            raise InputError(f"{path} has no extension: it holds no compiled library.")
    # All the wheels that were named, so that shards which each check one of them still merge.
    source_hash = digest(sorted({file_digest(path) for path in wheels.values()}))
    origin = Origin(installations[paths[targets[0]]].package.name, source_hash, mode="wheel")
    subjects = [
        Subject(target, matrix, environment, out, installation=installations[path])
        for target, path in paths.items()
    ]
    return origin, subjects
