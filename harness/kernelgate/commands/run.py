"""`run`: checks a project, or wheels that were built from it, and makes a report."""

import contextlib
import logging
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelgate.binary.package import install_wheel
from kernelgate.binary.torch import Torch, cuda_torch
from kernelgate.builder.build import Builder, job_limit
from kernelgate.builder.project import read_build_system
from kernelgate.builder.pyenv.overlays import Overlays
from kernelgate.builder.sources import list_sources
from kernelgate.builder.toolchain.nvcc import Toolchain, find_toolchain
from kernelgate.checks import CHECKS
from kernelgate.checks.framework.check import Check
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.checks.framework.runner import Column, Progress, run_checks
from kernelgate.checks.subject.build_files import BuildFiles
from kernelgate.checks.subject.installation import Environment, Installation, Limits
from kernelgate.commands import unbuilt
from kernelgate.commands.reporting import Baseline, as_flags, conclude, make_report
from kernelgate.config.environments import identify, release_of
from kernelgate.config.matrix import Matrix, load_matrix
from kernelgate.cuda.targets import DEFAULT_TARGETS, Target
from kernelgate.errors import CannotCheckError, InputError, suggest
from kernelgate.render.output import prepare_output, remove_report
from kernelgate.report.model import Origin, Report
from kernelgate.support import cache, pruning
from kernelgate.support.files import cache_dir, digest, file_digest, holding, scratch_dir
from kernelgate.support.parallel import in_threads
from kernelgate.support.text import listed
from kernelgate.verdict.baseline import early_verdict
from kernelgate.verdict.gate import apply_policy

_log = logging.getLogger(__name__)


class _NoToolchain(Toolchain):
    """Stands in for the compilers on a machine that lacks them, in a build that calls none."""

    fast_way = ""


@dataclass(frozen=True)
class _Plan:
    matrix: Matrix
    targets: Sequence[Target]
    checks: set[str]
    environment: Environment
    out: Path
    progress: Progress

    def report(self, origin: Origin, contexts: Sequence[Context], at_once: int = 1) -> Report:
        """Runs the checks on each target, and returns the report.

        Up to `at_once` targets build and load side by side. The other checks need the whole
        machine, and so take one target at a time.
        """
        early = [check for check in CHECKS.values() if check.in_fast]
        late = [check for check in CHECKS.values() if not check.in_fast]
        go_on = partial(run_checks, wanted=self.checks, progress=self.progress)
        starts = in_threads(partial(go_on, rows=early), list(map(Column, contexts)), at_once)
        return make_report(origin, [go_on(start, late) for start in starts])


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
    baseline: str | Path | None = None,
    driver: int | str | None = None,
    glibc: str | None = None,
    out: str | Path = "reports",
    progress: Progress | None = None,
    emulate: bool = True,
) -> Report:
    """Checks a project's folder, a matrix file, or one .cu or .py file, and reports into `out`.

    `arguments` are appended to the file's command line, or to the command of [launch].
    `wheels` skips the build. Each wheel is a path, or `TARGET=path` for one target. `baseline` is
    an earlier report or wheel. `fast` builds no device code, and `release` builds one wheel for all
    targets and audits it. `environment` says which of the matrix file's environments this run is
    in. Without `emulate`, no kernel runs on the virtual GPU.
    """
    subject, arguments = Path(path).expanduser(), tuple(map(str, listed(arguments)))
    is_file = unbuilt.is_one_file(subject)
    matrix = unbuilt.matrix_of_file(subject) if is_file else load_matrix(subject)
    given, checks, scenarios = _wheels_by_target(listed(wheels)), listed(checks), listed(scenarios)
    in_place = matrix.launch if is_file else None if given else unbuilt.launch_of_folder(matrix)
    if in_place:
        matrix = replace(matrix, launch=in_place)
        modes = as_flags(fast=fast, release=release, wheel=bool(given), no_deps=no_deps)
        rows = as_flags(check=[n for n in _names(checks) if n != "launch"], scenario=scenarios)
        others = as_flags(no_reuse=not reuse, glibc=glibc, driver=driver)
        unbuilt.refuse_build_flags(subject, [*modes, *rows, *others])
    matrix = matrix.with_scenarios(scenarios)
    usual = [name for name, check in CHECKS.items() if check.in_release or not release]
    chosen, wanted = _targets(listed(targets), matrix, given), _with_needs(checks or usual)
    _refuse_clashes(fast, release, bool(given), require_gpu, matrix)
    if require_gpu:
        matrix = replace(matrix, on_gpu=(*matrix.on_gpu, *chosen))
    matrix = replace(matrix, emulate=matrix.emulate and emulate)
    limits = Limits.parse(glibc, driver)
    system = (
        None if given or in_place else read_build_system(matrix.project, bool(matrix.build.command))
    )
    earlier = Baseline.open(baseline)
    if in_place and earlier and not earlier.report:
        raise InputError(f"{earlier.path} is no report. Name the report.json of an earlier run.")
    torch, overlays = cuda_torch(), Overlays()
    name = identify(matrix.environments, environment, torch.version, torch.cuda)
    name = release_of(name) if release else name
    named = [f"{target}={file}" if target else file for target, file in given.items()]
    switches = as_flags(
        fast=fast, release=release, no_deps=no_deps, require_gpu=require_gpu, no_emulate=not emulate
    )
    flags = as_flags(wheel=named, baseline=baseline, glibc=glibc, driver=driver)
    command = ("kernelgate", "run", str(path), *switches, *flags)
    defers = fast and bool(checks) and any(CHECKS[name].runs_kernels for name in wanted)
    running = [
        CHECKS[name] for name in wanted if not fast or (defers and CHECKS[name].runs_kernels)
    ]
    matrix = _with_arguments(matrix, arguments, running)
    setting = Environment(
        torch,
        None if no_deps else overlays,
        limits,
        command=command,
        arguments=arguments,
        runs_matrix_code=any(c.runs_matrix_code and c.is_configured(matrix) for c in running),
    )
    plan = _Plan(matrix, chosen, wanted, setting, prepare_output(out), progress or Progress())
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
                _toolchain(torch, files),
                overlays,
                fast=fast,
                release=recipe,
                reuse=reuse,
                defers=defers,
            )
            report = _check_project(plan, builder, files)
        else:
            report = _check_wheels(plan, given)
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


def _check_baseline(plan: _Plan, environment: str, wheel: Path) -> Report:
    checks = {name for name in plan.checks if not CHECKS[name].runs_matrix_code}
    with scratch_dir() as scratch:
        old = replace(plan, checks=checks, out=prepare_output(scratch))
        return apply_policy(_check_wheels(old, _wheels_by_target([wheel]))).named(environment)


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


def _toolchain(torch: Torch, files: BuildFiles) -> Toolchain:
    try:
        return find_toolchain(torch)
    except CannotCheckError as error:
        if files.may_compile:
            raise
        _log.info("the build files ask for no compiler, so the build goes on: %s", error)
        return _NoToolchain(cache_dir("toolchains") / "none", "", "", frozenset())


def _shared_build(
    matrix: Matrix, files: BuildFiles, target: Target, workspaces: dict[Target, Path]
) -> tuple[Target, Path] | None:
    """Returns the first target whose build makes the same wheel as that of `target`, if any."""

    def settings(each: Target) -> object:
        return matrix.recipe(each).env, matrix.recipe(each).config_settings

    alike = [each for each in workspaces if settings(each) == settings(target)]
    if files.may_depend_on_target or len(alike) == 1:
        return None
    return alike[0], workspaces[alike[0]]


def _check_project(plan: _Plan, builder: Builder, files: BuildFiles) -> Report:
    sources = builder.sources
    workspaces = {target: _workspace(builder, target) for target in plan.targets}
    origin = Origin(
        sources.project.name,
        sources.hash,
        mode="fast" if builder.fast else "full",
        toolchain=builder.toolchain.description,
        folder=str(sources.project.relative_to(sources.root)),
    )
    with contextlib.ExitStack() as stack:
        # The locks are taken in sorted order, so that two runs cannot deadlock.
        for workspace in sorted(set(workspaces.values())):
            stack.enter_context(cache.working_in(workspace.parent))
            workspace.mkdir(exist_ok=True)
        contexts = [
            Context(
                target,
                plan.matrix,
                plan.environment,
                plan.out,
                builder,
                workspace,
                build_files=files,
                shared_build=_shared_build(plan.matrix, files, target, workspaces),
            )
            for target, workspace in workspaces.items()
        ]
        # One more target runs than there are compile jobs, since a target often waits for an object
        # file that it shares with another.
        at_once = 1 if builder.release else job_limit(os.environ | plan.matrix.build.env) + 1
        return plan.report(origin, contexts, at_once)


def _check_wheels(plan: _Plan, wheels: dict[Target | None, Path]) -> Report:
    paths = {target: wheels.get(target) or wheels[None] for target in plan.targets}
    # The hash covers all named wheels, so that shards which each check one of them still merge.
    source_hash = digest(sorted({file_digest(path) for path in wheels.values()}))
    with scratch_dir() as scratch:
        contexts = []
        for index, path in enumerate(dict.fromkeys(paths.values())):
            package = install_wheel(path, scratch / str(index))
            targets = [target for target in paths if paths[target] == path]
            bare = Installation(package, plan.environment, targets, plan.out / "logs" / "pip.log")
            files = None if package.binaries else _build_files_of(bare, plan)
            installation = replace(bare, sources=files.sources if files else None)
            if not (files and files.asking_for_cuda(package.files)):
                installation.require_something_to_check(path)
            facts = Facts(installation=installation)
            contexts += [
                Context(
                    each, plan.matrix, plan.environment, plan.out, facts=facts, build_files=files
                )
                for each in targets
            ]
        contexts.sort(key=lambda context: plan.targets.index(context.target))
        name = contexts[0].installed.package.name
        return plan.report(Origin(name, source_hash, mode="wheel"), contexts)


def _build_files_of(installation: Installation, plan: _Plan) -> BuildFiles | None:
    """Returns the build files of the matrix's project, if the wheel was built from that project."""
    project, command = plan.matrix.project, plan.matrix.build.command
    if not any((project / name).is_file() for name in ("pyproject.toml", "setup.py")):
        return None
    sources = list_sources(project, exclude=[plan.out])
    own = tuple(installation.own_packages)
    endings = tuple(f"/{name}" for name in installation.package.files if name.startswith(own))
    if not any(f"/{name}".endswith(endings) for name in sources.files):
        return None
    return BuildFiles(sources, read_build_system(project, bool(command)), command)


def _workspace(builder: Builder, target: Target) -> Path:
    """Returns the folder in the cache in which `target` is built.

    The folder is named by a hash, because a project's name could hold the letters `arch`, and torch
    drops its arch list if any nvcc flag does. Fast builds have folders of their own, so that no
    file passes between a fast build and a full one.
    """
    name = "release" if builder.release else str(target)
    key = digest(builder.sources.project, builder.fast, builder.defers, sys.prefix, name)
    return cache_dir("work") / key / name


def _names(checks: Iterable[str]) -> list[str]:
    names = [name.strip().lower() for each in checks for name in each.split(",")]
    for name in names:
        if name not in CHECKS:
            raise InputError(f"Unknown check {name!r}. {suggest(name, CHECKS)}")
    return names


def _with_needs(checks: Iterable[str]) -> set[str]:
    return {each for name in _names(checks) for each in (name, *CHECKS[name].needs)}


def _wheels_by_target(wheels: Iterable[str | Path]) -> dict[Target | None, Path]:
    """Parses the --wheel arguments into a path for each target.

    The key None stands for every target that has no wheel of its own.
    """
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
