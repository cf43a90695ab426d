"""`run`: from a project, or from wheels that it built, to a report."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.baseline import compare
from kernelgate.binary.package import install_wheel
from kernelgate.binary.torch import Torch, installed_torch
from kernelgate.builder.build import Builder
from kernelgate.builder.layers import Layers
from kernelgate.builder.project import read_build_system
from kernelgate.builder.sources import list_sources
from kernelgate.builder.toolchain import find_toolchain
from kernelgate.checks import CHECKS
from kernelgate.checks.base import Subject
from kernelgate.checks.installation import Environment, Installation, Limits
from kernelgate.errors import CannotCheckError, InputError, suggest
from kernelgate.files import cache_dir, digest, file_digest, locked, scratch_dir
from kernelgate.gate import judge
from kernelgate.grid import Progress, make_report, run_column
from kernelgate.matrix import Matrix, load_matrix
from kernelgate.output import prepare_output, write_report
from kernelgate.results import Origin, Report
from kernelgate.store import is_report, read_report
from kernelgate.targets import DEFAULT_TARGETS, Target


@dataclass(frozen=True)
class _Plan:
    matrix: Matrix
    targets: Sequence[Target]
    checks: set[str]
    environment: Environment
    out: Path
    progress: Progress

    def report(self, origin: Origin, subjects: Sequence[Subject]) -> Report:
        columns = [run_column(each, list(CHECKS), self.checks, self.progress) for each in subjects]
        return make_report(origin, self.matrix, subjects, [c for cells in columns for c in cells])


def run(
    path: str | Path = ".",
    *,
    targets: Iterable[str] = (),
    checks: Iterable[str] = (),
    wheels: Iterable[str | Path] = (),
    no_deps: bool = False,
    baseline: str | Path | None = None,
    driver: int | str | None = None,
    glibc: str | None = None,
    out: str | Path = "reports",
    progress: Progress | None = None,
) -> Report:
    """Checks a project's folder or a matrix file, and writes the report into `out`.

    `wheels` skips the build. Each is a path, or `TARGET=path` for one target. `baseline` is an
    earlier report or wheel.
    """
    matrix = load_matrix(Path(path).expanduser())
    given = _wheels_by_target(wheels)
    chosen, wanted = _targets(targets, matrix, given), _with_needs(checks)
    limits = Limits.parse(glibc, driver)
    system = None if given else read_build_system(matrix.project, bool(matrix.build.command))
    earlier = read_report(baseline) if baseline and is_report(Path(baseline)) else None
    torch, layers = _cuda_torch(), Layers()
    environment = Environment(torch, None if no_deps else layers, limits)
    plan = _Plan(matrix, chosen, wanted, environment, prepare_output(out), progress or Progress())
    if baseline and not earlier:
        with scratch_dir() as scratch:
            old = replace(plan, checks=wanted - {"launch", "accuracy"}, out=prepare_output(scratch))
            earlier = judge(_check_wheels(old, _wheels_by_target([baseline])))
    sources = None
    if system:
        toolchain = find_toolchain(torch)
        sources = list_sources(matrix.project, exclude=[plan.out])
        report = _check_project(plan, Builder(sources, system, toolchain, layers))
    else:
        report = _check_wheels(plan, given)
    if earlier:
        report = compare(report, earlier, Path(baseline or "").name, sources)
    report = judge(report)
    write_report(report, plan.out)
    return report


def _check_project(plan: _Plan, builder: Builder) -> Report:
    matrix = plan.matrix
    workspaces = {target: _workspace(matrix, target) for target in plan.targets}
    origin = Origin(
        matrix.project.name, builder.sources.hash, toolchain=builder.toolchain.description
    )
    with contextlib.ExitStack() as stack:
        # In one order, so that two runs cannot each hold what the other waits for.
        for workspace in sorted(workspaces.values()):
            stack.enter_context(locked(workspace))
        subjects = [
            Subject(target, matrix, plan.environment, plan.out, builder, workspace)
            for target, workspace in workspaces.items()
        ]
        return plan.report(origin, subjects)


def _check_wheels(plan: _Plan, wheels: dict[Target | None, Path]) -> Report:
    paths = {target: wheels.get(target) or wheels[None] for target in plan.targets}
    # All the wheels that were named, so that shards which each check one of them still merge.
    source_hash = digest(sorted({file_digest(path) for path in wheels.values()}))
    with scratch_dir() as scratch:
        installed = {}
        for index, path in enumerate(dict.fromkeys(paths.values())):
            package = install_wheel(path, scratch / str(index))
            if not package.binaries:
                raise InputError(f"{path} has no extension: it holds no compiled library.")
            targets = [target for target in paths if paths[target] == path]
            log = plan.out / "logs" / "pip.log"
            installed[path] = Installation(package, plan.environment, targets, log)
        subjects = [
            Subject(target, plan.matrix, plan.environment, plan.out, installation=installed[path])
            for target, path in paths.items()
        ]
        name = subjects[0].installed.package.name
        return plan.report(Origin(name, source_hash, mode="wheel"), subjects)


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
