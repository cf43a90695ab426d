"""`audit`: makes a report on a wheel, a folder or a library, without running any of its code."""

import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from kernelgate.binary.min_versions import claimed_cuda, claimed_torch
from kernelgate.binary.package import Package, open_package
from kernelgate.binary.torch import Torch, installed_torch, open_torch
from kernelgate.checks import CHECKS
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.checks.framework.runner import Column, Progress, run_checks
from kernelgate.checks.subject.installation import Environment, Installation, Limits
from kernelgate.commands.reporting import Baseline, as_flags, conclude, make_report
from kernelgate.config.matrix import Matrix, load_matrix
from kernelgate.cuda.targets import DEFAULT_TARGETS, Target
from kernelgate.drift import find_drift
from kernelgate.drift.tree import Tree
from kernelgate.errors import InputError
from kernelgate.render.output import prepare_output, remove_report
from kernelgate.report.model import Origin, Report
from kernelgate.support.files import scratch_dir
from kernelgate.support.text import listed


def audit(
    path: str | Path,
    *,
    targets: Iterable[str] = (),
    baseline: str | Path | None = None,
    torch: str | Path | None = None,
    driver: int | str | None = None,
    glibc: str | None = None,
    matrix: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
    out: str | Path = "reports",
    progress: Progress | None = None,
) -> Report:
    """Reads a wheel, an installed package's folder or one library, and writes into `out`.

    `matrix` names a file whose targets, `libraries` and allowances apply. `plugins` are
    wheels or folders whose Python is compared with this one's.
    """
    settings = load_matrix(Path(matrix)) if matrix else Matrix(Path.cwd())
    chosen = Target.parse_all(listed(targets)) or settings.targets or DEFAULT_TARGETS
    limits = Limits.parse(glibc, driver)
    earlier = Baseline.open(baseline)
    plugins = [Path(each).expanduser() for each in listed(plugins)]
    folder = prepare_output(out)
    remove_report(folder, earlier.path if earlier else None)
    with scratch_dir() as scratch, ThreadPoolExecutor(1) as background:
        named = open_torch(Path(torch).expanduser(), scratch / "torch") if torch else None
        given = {"torch": torch, "matrix": matrix, "baseline": baseline, "glibc": glibc}
        flags = as_flags(**given, driver=driver, plugin=plugins)
        command = ("kernelgate", "audit", str(path), *flags)
        environment = Environment(named, limits=limits, command=command)

        def read(what: str | Path, into: str, told: Progress) -> Report:
            told.working("", "audit", f"unpacking {Path(what).name}")
            package = open_package(Path(what).expanduser(), scratch / into)
            drift = find_drift(Tree(package.source), [*map(Tree, plugins)]) if plugins else None
            return _check(
                package, chosen, settings, replace(environment, drift=drift), folder, told
            )

        report = read(path, "subject", progress or Progress())
        earlier = earlier and earlier.checked(lambda wheel: read(wheel, "baseline", Progress()))
        # Freeing a gigabyte of files takes as long as writing the report does.
        background.submit(shutil.rmtree, scratch / "subject", ignore_errors=True)
        return conclude(report, folder, earlier)


def _check(
    package: Package,
    targets: Sequence[Target],
    matrix: Matrix,
    environment: Environment,
    out: Path,
    progress: Progress,
) -> Report:
    if not package.binaries and not environment.drift:
        has_wheels = any(name.endswith(".whl") for name in package.files)
        raise InputError(
            f"{package.source} has no extension: it holds no x86-64 or aarch64 library."
            + (" Name one of the wheels in it." if has_wheels else "")
        )
    environment = _with_torch(environment, package)
    facts = Facts(installation=Installation(package, environment, targets))
    contexts = [Context(target, matrix, environment, out, facts=facts) for target in targets]
    rows = [check for check in CHECKS.values() if check.in_audit(contexts[0])]
    # The checks run in reverse, so that symbols are resolved while the workers read kernels.
    backwards = [run_checks(Column(each), rows[::-1], CHECKS, progress) for each in contexts]
    columns = [replace(column, cells=column.cells[::-1]) for column in backwards]
    return make_report(Origin(package.name, package.hash, mode="audit"), columns)


def _with_torch(environment: Environment, package: Package) -> Environment:
    """Returns the environment with the torch to check the package against, if there is one.

    A torch that --torch names is used whatever the wheel claims. The installed torch is used only
    if it fits the wheel.
    """
    if environment.torch:
        if package.machine not in ("", environment.torch.machine):
            raise InputError(
                f"--torch is for {environment.torch.machine}, and {package.source.name} for "
                f"{package.machine}. Name a torch for {package.machine}."
            )
        return environment
    torch = installed_torch()
    if misfit := _misfit(torch, package):
        return replace(environment, without_torch=misfit)
    return replace(environment, torch=torch)


def _misfit(torch: Torch | None, package: Package) -> str:
    if torch is None:
        return "no torch is installed"
    if torch.machine != package.machine:
        return f"the wheel is for {package.machine}, and the installed torch is not"
    if not torch.cuda:
        return f"the installed torch {torch.version} has no CUDA"
    if "+" in package.name and claimed_cuda(package) not in ("", str(torch.cuda_major)):
        return f"the wheel is for CUDA {claimed_cuda(package)}, and torch is {torch.version}"
    wanted = claimed_torch(package, torch.version)
    try:
        fits = SpecifierSet(wanted).contains(torch.version, prereleases=True)
    except InvalidSpecifier:
        return f"the wheel asks for torch{wanted}, which is no valid specifier"
    return "" if fits else f"the wheel asks for torch{wanted}, and {torch.version} is installed"
