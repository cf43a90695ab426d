"""The launch check of what has no wheel: one file, or a folder with no build files."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelgate.builder.pyenv import venvs
from kernelgate.builder.recipes.rebuilding import rebuild
from kernelgate.builder.wrapper import deferred_jit, jit
from kernelgate.checks import launch
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.checks.launch import cuda_program, judging, recorded, varying
from kernelgate.checks.sessions import (
    command_findings,
    commands,
    devices,
    emulated,
    launch_findings,
    ownership,
)
from kernelgate.config.matrix import Launch
from kernelgate.support.files import empty_dir, scratch_dir
from kernelgate.virtual.host.jit import Emulation
from kernelgate.virtual.session import open_session


def check_of(settings: Launch) -> Check:
    """Returns the check that runs this command. A .cu file in its first place is compiled first."""
    return replace(launch.CHECK, run=partial(_run, settings), needs=())


def _run(settings: Launch, context: Context) -> Outcome:
    with scratch_dir() as scratch:
        programs, env = empty_dir(scratch / "programs"), _variables(context, settings, scratch)
        short = partial(launch_findings.shortened, folders=[programs, context.matrix.project])
        first, *arguments = settings.command
        if first.endswith(".cu"):
            program = programs / Path(first).stem
            if obstacle := cuda_program.build(context, Path(first), program, env):
                # A baseline goes by the subject, which must not depend on the current folder.
                named = [replace(f, subject=Path(f.subject).name) for f in obstacle.findings]
                findings = launch_findings.relative(named, short, context.matrix.project)
                return replace(obstacle, findings=findings)
            settings = replace(settings, command=(str(program), *arguments))
        return _launch(context, settings, env, short, empty_dir(scratch / "calls"))


def _variables(context: Context, settings: Launch, scratch: Path) -> dict[str, str]:
    """Returns the variables of a process in a venv that has what the command requires."""
    requires = [*settings.requires, *commands.implied_requirements(settings.command)]
    tools, env = commands.tools_folder(context, requires), os.environ | settings.env
    venv = venvs.Venv(scratch / "venv", (tools,) if tools else (), venvs.pythonpath_of(env))
    venv.create()
    return commands.with_compilers(context, venv.activated(env)) | {"PYTHONDONTWRITEBYTECODE": "1"}


def _launch(
    context: Context,
    settings: Launch,
    env: dict[str, str],
    short: Callable[[str], str],
    calls: Path,
) -> Outcome:
    """Runs the command, and judges it. `calls` is an empty folder for the calls that are varied."""
    target, gpu = context.target, devices.real_gpu(context, settings.devices)
    relative = partial(launch_findings.relative, short=short, project=context.matrix.project)
    emulation = Emulation(
        context.matrix.emulate, settings.timeout, jit.ptx_of, rebuild, deferred_jit.completed
    )
    selection, varied = judging.selection_for(context, settings, env, not gpu), frozenset[str]()
    with open_session(
        target,
        env | ({recorded.CALLS_VARIABLE: str(calls)} if settings.vary else {}),
        judging.launch_log(context),
        gpu,
        emulation=emulation,
        devices=settings.devices,
        accepts=partial(
            command_findings.why_accepted, context.environment.decide, str(target), relative
        ),
        selector=selection,
    ) as session:
        ending = judging.run_command(context, settings, session)
    record = session.record
    launched = ownership.all_but_torchs(record)
    findings, tests = judging.judge(context, settings, record, ending, launched)
    summary = launch_findings.summary(record, launched.total(), gpu.name if gpu else "")
    if settings.vary:
        opening = partial(open_session, target, emulation=emulation)
        setting = varying.Setting(
            target, opening, env, settings.timeout, context.out, context.log, context.say
        )
        variations = varying.vary(setting, calls, record)
        summary, findings = f"{summary}; {variations.summary}", [*findings, *variations.findings]
        varied = variations.subjects
    outcome = Outcome(
        "gpu" if gpu else emulated.evidence_of([record]),
        summary,
        relative(findings),
        facts=Facts(gpu=gpu.name if gpu else None),
        coverage=emulated.coverage_of([record], short),
        tests=tests,
        emulation_off=not record.emulates,
    )
    return selection.completed(outcome, record, launched, varied)
