"""launch: would this GPU accept every launch that the host code makes, and do the kernels work?"""

import os
from collections.abc import Iterator
from functools import partial

from kernelgate.binary.names import demangle, qualified_name, stable_name
from kernelgate.checks import images
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.checks.launch import judging, recorded, varying
from kernelgate.checks.sessions import (
    commands,
    devices,
    emulated,
    launch_findings,
    loading,
    ownership,
)
from kernelgate.config.matrix import Launch
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Finding, Reached
from kernelgate.support.files import scratch_dir
from kernelgate.support.text import count, listing
from kernelgate.virtual.host.device_server import hollow_problem


def run(context: Context) -> Outcome:
    settings = context.matrix.launch
    if settings is None:
        is_pure = context.facts.installation and not context.installed.package.binaries
        unseen = ", so no kernel was checked; `kernelgate init` writes one" if is_pure else ""
        raise NotRunError(f"no [launch] in the matrix{unseen}")
    ops = {op.name for op in context.loaded_ops if op.runs_on_gpu}
    libraries = {} if context.is_fast else images.read_kernels(context)
    kernels = {
        (binary.path, kernel.name): kernel.on[str(context.target)]
        for binary, own in libraries.items()
        if not binary.is_bundled
        for kernel in own
    }
    gpu = devices.real_gpu(context, settings.devices)
    with scratch_dir() as calls:
        env = _variables(context, settings)
        recording = {recorded.CALLS_VARIABLE: str(calls)} if settings.vary else {}
        log, limit = judging.launch_log(context), settings.timeout
        selection = judging.selection_for(context, settings, env, not gpu)
        with devices.session(
            context, env | recording, limit, log, settings.devices, selector=selection
        ) as session:
            ending = judging.run_command(context, settings, session)
        record = session.record
        variations = None
        if settings.vary:
            variations = varying.vary(_setting_of_vary(context, settings, env), calls, record)

    root = f"{os.path.realpath(context.installed.package.root)}/"
    launched, carried = ownership.own_launches(context, record), selection.carried_kernels()
    reached = {key for key in kernels if key[1] in carried}
    record.ops |= selection.carried_ops()
    for (library, name), site in record.sites.items():
        key = library.removeprefix(root), stable_name(name)
        if placement := kernels.get(key):
            reached.add(key)
            # A real GPU launches a hollow kernel without an error, so the problem is added here.
            if gpu and placement.state == "hollow" and (p := hollow_problem(name, library, site)):
                record.add(p, None)
    names = sorted({name for _, name in reached})
    facts = Facts(
        kernels=None if context.is_fast else libraries,
        reached=Reached(ops=tuple(sorted(ops & record.ops)), kernels=tuple(names)),
        gpu=gpu.name if gpu else None,
    )

    findings, tests = judging.judge(context, settings, record, ending, launched)
    runnable = {key for key, placement in kernels.items() if placement.runs}
    findings += _not_reached(sorted(ops - record.ops), sorted(n for _, n in runnable - reached))
    said = [f"{len(ops & record.ops)} of {count(len(ops), 'op')}"]
    if not context.installed.package.binaries:
        said = [count(len({name for _, name in launched}), "kernel"), *(said if ops else [])]
    elif not context.is_fast:
        said.append(f"{len(runnable & reached):,} of {count(len(runnable), 'kernel')}")
    summary = launch_findings.summary(record, launched.total(), gpu.name if gpu else "")
    summary += f"; reached {' and '.join(said)}"
    if variations:
        summary += f"; {variations.summary}"
        findings += variations.findings
    findings = devices.relative(context, findings)
    evidence = "gpu" if gpu else emulated.evidence_of([record])
    coverage = devices.coverage(context, [record])
    outcome = Outcome(
        evidence,
        summary,
        findings,
        facts=facts,
        coverage=coverage,
        tests=tests,
        emulation_off=not record.emulates,
    )
    return selection.completed(outcome, record, launched, variations.subjects if variations else ())


def _setting_of_vary(context: Context, settings: Launch, env: dict[str, str]) -> varying.Setting:
    return varying.Setting(
        context.target,
        partial(devices.session, context, timeout=settings.timeout, must_be_virtual=True),
        env,
        settings.timeout,
        context.out,
        context.log,
        context.say,
        loading.wheel_of(context),
        {op.name for op in context.loaded_ops},
    )


def _variables(context: Context, settings: Launch) -> dict[str, str]:
    requires = [*settings.requires, *commands.implied_requirements(settings.command)]
    return commands.variables(context, requires, settings.env)


def _not_reached(ops: list[str], kernels: list[str]) -> Iterator[Finding]:
    readable = [demangle(name) for name in kernels]
    templates = list(dict.fromkeys(map(qualified_name, readable)))
    for noun, names, shown in (("op", ops, ops), ("kernel", readable, templates)):
        if names:
            message = f"The command did not reach {count(len(names), noun)}: {listing(shown, 4)}."
            hint = "Their launches were not judged. Call them in the command."
            yield make_finding("not-reached", message, f"{noun}s", hint=hint, items=tuple(names))


CHECK = Check(
    "launch",
    run,
    needs=("build", "import"),
    runs_matrix_code=True,
    can_use_gpu=True,
    runs_kernels=True,
    takes_arguments=True,
    is_configured=lambda matrix: bool(matrix.launch),
    is_awaited=lambda policy: policy.launches,
)
