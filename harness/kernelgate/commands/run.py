"""`run`: checks a project, its wheels or one file, and makes a report."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelgate.binary.torch import cuda_torch
from kernelgate.builder.build import Builder
from kernelgate.builder.project import read_build_system
from kernelgate.builder.pyenv.overlays import Overlays
from kernelgate.builder.sources import list_sources
from kernelgate.checks import CHECKS
from kernelgate.checks.framework.check import Check
from kernelgate.checks.framework.context import Context
from kernelgate.checks.framework.runner import Progress
from kernelgate.checks.subject.build_files import BuildFiles
from kernelgate.checks.subject.installation import Environment, Limits
from kernelgate.commands import unbuilt
from kernelgate.commands.plan import Plan
from kernelgate.commands.projects import check_project, toolchain_for
from kernelgate.commands.reporting import Baseline, as_flags, conclude, wanted_tests
from kernelgate.commands.wheels import check_wheels, wheels_by_target
from kernelgate.config.accuracy import Accuracy
from kernelgate.config.environments import identify, release_of
from kernelgate.config.matrix import Matrix, load_matrix
from kernelgate.config.scenarios import Scenario
from kernelgate.cuda.targets import DEFAULT_TARGETS, Target
from kernelgate.drift import find_drift
from kernelgate.drift.tree import Tree
from kernelgate.errors import InputError, suggest
from kernelgate.render.output import prepare_output, remove_report
from kernelgate.report.model import Report
from kernelgate.support import pruning
from kernelgate.support.files import holding, scratch_dir
from kernelgate.support.text import listed, listing
from kernelgate.verdict.baseline import early_verdict
from kernelgate.verdict.gate import apply_policy


@pruning.afterwards()
def run(
    path: str | Path = ".",
    *,
    arguments: Iterable[str] = (),
    targets: Iterable[str] = (),
    checks: Iterable[str] = (),
    wheels: Iterable[str | Path] = (),
    no_deps: bool = False,
    fast: bool = False,
    release: bool = False,
    reuse: bool = True,
    environment: str | None = None,
    require_gpu: bool = False,
    scenarios: Iterable[str] = (),
    variants: Iterable[str] = (),
    baseline: str | Path | None = None,
    driver: int | str | None = None,
    glibc: str | None = None,
    out: str | Path = "reports",
    progress: Progress | None = None,
    emulate: bool = True,
    vary: bool = False,
    shard: str | None = None,
    affected: bool = False,
) -> Report:
    """Checks a project's folder, a matrix file, or one .cu or .py file, and reports into `out`.

    `arguments` are appended to the file's command line, or to the command of [launch].
    `wheels` skips the build. Each wheel is a path, or `TARGET=path` for one target. `baseline` is
    an earlier report or wheel. `fast` builds no device code, and `release` builds one wheel for all
    targets and audits it. `environment` says which of the matrix file's environments this run is
    in. Without `emulate`, no kernel runs on the virtual GPU. `vary` is as that key of [launch].
    `scenarios` and `variants` name the only scenarios and accuracy variants to run.
    `shard`, such as "2/8", runs one part of its tests, and `affected` only those that the change
    since `baseline` can affect.
    """
    subject, arguments = Path(path).expanduser(), tuple(map(str, listed(arguments)))
    is_file = unbuilt.is_one_file(subject)
    matrix = unbuilt.matrix_of_file(subject) if is_file else load_matrix(subject)
    given, checks, scenarios = wheels_by_target(listed(wheels)), listed(checks), listed(scenarios)
    variants = listed(variants)
    in_place = matrix.launch if is_file else None if given else unbuilt.launch_of_folder(matrix)
    if in_place:
        matrix = replace(matrix, launch=in_place)
        modes = as_flags(fast=fast, release=release, wheel=bool(given), no_deps=no_deps)
        rows = as_flags(check=[n for n in _names(checks) if n != "launch"], scenario=scenarios)
        others = as_flags(variant=variants, no_reuse=not reuse, glibc=glibc, driver=driver)
        unbuilt.refuse_build_flags(subject, [*modes, *rows, *others])
    matrix = matrix.with_scenarios(scenarios).with_variants(variants)
    usual = [name for name, check in CHECKS.items() if check.in_release or not release]
    chosen, wanted = _targets(listed(targets), matrix, given), _with_needs(checks or usual)
    _refuse_clashes(fast, release, bool(given), require_gpu, matrix)
    if scenarios:
        _require_a_target([each for each in matrix.scenarios if each.settings], chosen)
    if variants and matrix.accuracy:
        _require_a_target(matrix.accuracy.evaluations, chosen)
    if require_gpu:
        matrix = replace(matrix, on_gpu=(*matrix.on_gpu, *chosen))
    matrix = replace(matrix, emulate=matrix.emulate and emulate)
    limits = Limits.parse(glibc, driver)
    system = (
        None if given or in_place else read_build_system(matrix.project, bool(matrix.build.command))
    )
    earlier = Baseline.open(baseline, may_be_wheel=not in_place)
    torch, overlays = cuda_torch(), Overlays()
    name = identify(matrix.environments, environment, torch.version, torch.cuda)
    name = release_of(name) if release else name
    named = [f"{target}={file}" if target else file for target, file in given.items()]
    switches = as_flags(
        fast=fast,
        release=release,
        no_deps=no_deps,
        require_gpu=require_gpu,
        no_emulate=not emulate,
        vary=vary,
        affected=affected,
    )
    flags = as_flags(wheel=named, baseline=baseline, glibc=glibc, driver=driver, shard=shard)
    command = ("kernelgate", "run", str(path), *switches, *flags)
    configured = [CHECKS[name] for name in wanted if CHECKS[name].is_configured(matrix)]
    defers = fast and bool(checks) and any(check.runs_kernels for check in configured)
    running = [
        CHECKS[name] for name in wanted if not fast or (defers and CHECKS[name].runs_kernels)
    ]
    matrix = _with_arguments(matrix, arguments, running)
    if vary:
        matrix = _with_vary(matrix, running)
    tests = wanted_tests(shard, affected, earlier, name)
    if tests.shard:
        _require_tests(matrix, running)
    setting = Environment(
        torch,
        None if no_deps else overlays,
        limits,
        command=command,
        arguments=arguments,
        tests=tests,
        runs_matrix_code=any(c.runs_matrix_code and c.is_configured(matrix) for c in running),
    )
    plan = Plan(matrix, chosen, wanted, setting, prepare_output(out), progress or Progress())
    with holding(plan.out):
        remove_report(plan.out, earlier.path if earlier else None)
        earlier = earlier and earlier.checked(partial(_check_baseline, plan, name))
        decide = early_verdict(matrix.allow, earlier.report if earlier else None, name)
        plan = replace(plan, environment=replace(setting, decide=decide))
        sources = None
        if in_place and matrix.launch:
            contexts = [Context(each, matrix, plan.environment, plan.out) for each in chosen]
            report = unbuilt.check(subject, matrix.launch, contexts, plan.progress)
        elif system:
            sources = list_sources(matrix.project, exclude=[plan.out])
            files = BuildFiles(sources, system, matrix.build.command)
            recipe = matrix.release_recipe(chosen) if release else None
            builder = Builder(
                sources,
                system,
                toolchain_for(torch, files),
                overlays,
                fast=fast,
                release=recipe,
                reuse=reuse,
                defers=defers,
            )
            report = check_project(plan, builder, files)
        else:
            report = check_wheels(plan, given)
        return conclude(report.named(name), plan.out, earlier, sources)


def _with_arguments(matrix: Matrix, arguments: Sequence[str], running: Sequence[Check]) -> Matrix:
    if not arguments:
        return matrix
    if matrix.launch is None:
        raise InputError(
            f"No command takes the arguments {shlex.join(arguments)}. Give the matrix file a "
            "[launch] command, as `kernelgate init` does, or name a .cu or .py file."
        )
    if not any(check.takes_arguments for check in running):
        raise InputError(
            "The arguments after -- are for the launch check, which this run leaves out. "
            "Add --check launch."
        )
    launch = replace(matrix.launch, command=(*matrix.launch.command, *arguments))
    return replace(matrix, launch=launch)


def _with_vary(matrix: Matrix, running: Sequence[Check]) -> Matrix:
    if matrix.launch is None:
        raise InputError(
            "--vary repeats the calls that a command makes, and there is none. Give the matrix "
            "file a [launch] command, as `kernelgate init` does, or name a .py file."
        )
    if matrix.launch.command[0].endswith(".cu"):
        raise InputError("--vary repeats Python's calls, and a .cu file makes none. Leave it out.")
    if not any(check.takes_arguments for check in running):
        raise InputError(
            "--vary is for the launch check, which this run leaves out. Add --check launch."
        )
    return replace(matrix, launch=replace(matrix.launch, vary=True))


def _require_tests(matrix: Matrix, running: Sequence[Check]) -> None:
    if matrix.launch is None:
        raise InputError(
            "--shard splits the tests of a command, and there is none. Give the matrix "
            "file a [launch] command, as `kernelgate init` does, or name a test file."
        )
    if not any(check.takes_arguments for check in running):
        raise InputError(
            "--shard is for the launch check, which this run leaves out. Add --check launch."
        )


def _require_a_target(named: Iterable[Scenario | Accuracy], targets: Sequence[Target]) -> None:
    for each in named:
        if not any(map(each.is_for, targets)):
            raise InputError(
                f"{each.name} runs only on {listing(list(map(str, each.targets)))}, which this "
                f"run leaves out. Add --target {each.targets[0]}."
            )


def _check_baseline(plan: Plan, environment: str, wheel: Path) -> Report:
    checks = {name for name in plan.checks if not CHECKS[name].runs_matrix_code}
    with scratch_dir() as scratch:
        old = replace(plan, checks=checks, out=prepare_output(scratch))
        report = apply_policy(check_wheels(old, wheels_by_target([wheel]))).named(environment)
    if "platforms" not in plan.checks or not plan.matrix.platforms:
        return report
    # The platforms check runs code, but its drift can be read from the older core's sources.
    methods = find_drift(Tree(wheel), list(map(Tree, plan.matrix.platforms.plugins))).methods
    inventories = (replace(each, plugin_methods=methods) for each in report.inventories)
    return replace(report, inventories=tuple(inventories))


def _refuse_clashes(fast: bool, release: bool, wheel: bool, gpu: bool, matrix: Matrix) -> None:
    modes = [
        name for name, on in (("--fast", fast), ("--release", release), ("--wheel", wheel)) if on
    ]
    if len(modes) > 1:
        raise InputError(f"{' and '.join(modes)} each say what to build. Give one of them.")
    usable = any(check.can_use_gpu and check.is_configured(matrix) for check in CHECKS.values())
    if gpu and (fast or release or not usable):
        raise InputError(
            "--require-gpu needs a check that can use one. Give the matrix file [launch], "
            "[[scenario]] or [accuracy], and leave out --fast and --release."
        )


def _names(checks: Iterable[str]) -> list[str]:
    names = [name.strip().lower() for each in checks for name in each.split(",")]
    for name in names:
        if name not in CHECKS:
            raise InputError(f"Unknown check {name!r}. {suggest(name, CHECKS)}")
    return names


def _with_needs(checks: Iterable[str]) -> set[str]:
    return {each for name in _names(checks) for each in (name, *CHECKS[name].needs)}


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
