"""`exec`: runs any command on the virtual GPU, and reports on its launches."""

import contextlib
import os
import platform
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import kernelgate
from kernelgate.builder.recipes.rebuilding import rebuild
from kernelgate.builder.wrapper import deferred_jit, jit
from kernelgate.checks.framework.check import Outcome
from kernelgate.checks.launch import recorded, varying
from kernelgate.checks.selection import Selection
from kernelgate.checks.selection.dependencies import Subject
from kernelgate.checks.selection.files import Files
from kernelgate.checks.sessions import command_findings, emulated, launch_findings, ownership
from kernelgate.checks.sessions.toolkit import with_toolkit
from kernelgate.commands.reporting import Baseline, as_flags, judged, wanted_tests
from kernelgate.config.matrix import Launch, Matrix, load_matrix
from kernelgate.cuda.device import Device
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.render.output import prepare_output, remove_report, write_report
from kernelgate.report.model import Cell, Origin, Policy, Report
from kernelgate.support import pruning
from kernelgate.support.files import empty_dir, holding, replacing, scratch_dir
from kernelgate.support.process import run_attached
from kernelgate.verdict.baseline import early_verdict
from kernelgate.virtual.host.jit import Emulation
from kernelgate.virtual.session import open_session

_LOG = "launches.jsonl"


class _Varying(NamedTuple):
    timeout: int
    out: Path | None


def execute(
    command: Sequence[str],
    *,
    target: str | Iterable[str],
    matrix: str | Path | None = None,
    out: str | Path | None = "reports",
    emulate: bool = True,
    devices: int = 1,
    baseline: str | Path | None = None,
    vary: bool = False,
    shard: str | None = None,
    affected: bool = False,
) -> Report:
    """Runs `command` with this process's streams, and writes the report into `out`, if any.

    With several targets, the command runs on each in turn. `matrix` names a file whose allowances
    apply, and `baseline` an earlier report. Without `emulate`, no kernel runs. `vary` makes the
    command's calls again, as that key of [launch] does. `shard` and `affected` are as for `run`.
    """
    targets = Target.parse_all([target] if isinstance(target, str | int) else target)
    return run_command(
        command, targets, matrix, out, emulate, devices, baseline, vary, shard, affected
    )[0]


@pruning.afterwards()
def run_command(
    command: Sequence[str],
    targets: Sequence[Target],
    matrix: str | Path | None,
    out: str | Path | None,
    emulate: bool,
    devices: int,
    baseline: str | Path | None,
    vary: bool = False,
    shard: str | None = None,
    affected: bool = False,
) -> tuple[Report, int]:
    """Does what `execute` does, and also returns the command's first exit status that is not 0."""
    gpus = [Device(target, devices) for target in targets]
    if not gpus:
        raise InputError("There is no target. Name one, such as sm121.")
    command = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    if not command:
        raise InputError("There is no command. Put it last: kernelgate exec --target T -- COMMAND")
    settings = load_matrix(Path(matrix)) if matrix else Matrix(Path.cwd())
    earlier = Baseline.open(baseline, may_be_wheel=False)
    decide = early_verdict(settings.allow, earlier.report if earlier else None)
    tests = wanted_tests(shard, affected, earlier)
    origin = Origin(
        subject=shlex.join(command).partition("\n")[0][:80],
        mode="exec",
        kernelgate=kernelgate.__version__,
        host=platform.machine(),
    )
    flags = as_flags(
        matrix=matrix,
        baseline=baseline,
        no_emulate=not emulate,
        devices=devices > 1 and devices,
        vary=vary,
        affected=affected,
        shard=shard,
    )
    folder = None if out is None else prepare_output(out)
    varied = _Varying((settings.launch or Launch(())).timeout, folder) if vary else None

    def run_on(device: Device, log: Path) -> tuple[Cell, int]:
        emulates = emulate and settings.emulate
        known = {"the command": (_without_our_options(command), devices, vary, emulates)}
        subject = Subject(
            device.target, Files(Path.cwd(), None, folder, os.environ), os.environ, known
        )
        selection = Selection(subject, tests, device.target)
        cell, status = _launch_cell(command, device, log, emulates, decide, varied, selection)
        again = ["kernelgate", "exec", f"--target={device.target}", *flags, "--", *command]
        return replace(cell, command=shlex.join(again)), status

    def check(log: Path) -> tuple[Report, int]:
        results = _in_turn(run_on, gpus, log) if gpus[1:] else [run_on(gpus[0], log)]
        cells = tuple(cell for cell, _ in results)
        policy = Policy(tuple(cell.target for cell in cells), allow=settings.allow)
        report = judged(Report(origin=origin, policy=policy, cells=cells), earlier)
        return report, next((status for _, status in results if status), 0)

    if folder is None:
        return check(Path(os.devnull))
    with holding(folder):
        remove_report(folder, earlier.path if earlier else None)
        (folder / _LOG).unlink(missing_ok=True)
    # Commands that share an output folder may wait for each other, so the folder is locked only
    # while the report is written.
    with contextlib.ExitStack() as turn, replacing(folder / _LOG) as log:
        report, status = check(log)
        turn.enter_context(holding(folder))
        write_report(report, folder)
    return report, status


def _without_our_options(command: Sequence[str]) -> list[str]:
    """Returns a command without the options of kernelgate's pytest plugin, or their values."""
    valued = re.compile(r"--kernelgate-(target|matrix|baseline|out|dump-kernels|shard)")
    pairs = pairwise(["", *command])
    return [b for a, b in pairs if not b.startswith("--kernelgate-") and not valued.fullmatch(a)]


def _in_turn(
    run_on: Callable[[Device, Path], tuple[Cell, int]], gpus: Sequence[Device], log: Path
) -> list[tuple[Cell, int]]:
    """Runs the command on each device, and writes all launches into `log`, each with its target."""
    results = []
    with scratch_dir() as scratch, log.open("w") as whole:
        for device in gpus:
            print(f"kernelgate: on {device.target}", file=sys.stderr, flush=True)
            results.append(run_on(device, scratch / _LOG))
            start = f'{{"target": "{device.target}", '
            with (scratch / _LOG).open() as part:
                whole.writelines(start + line.removeprefix("{") for line in part)
    return results


def _launch_cell(
    command: Sequence[str],
    device: Device,
    log: Path,
    emulate: bool,
    decide: Callable[[Cell], Cell],
    varied: _Varying | None,
    selection: Selection,
) -> tuple[Cell, int]:
    start, target = time.monotonic(), device.target
    short = partial(launch_findings.shortened, folders=[Path.cwd()])
    relative = partial(launch_findings.relative, short=short, project=Path.cwd())
    accepts = partial(command_findings.why_accepted, decide, str(target), relative)
    env = with_toolkit(os.environ)
    emulation = Emulation(emulate, 0, jit.ptx_of, rebuild, deferred_jit.completed)
    opening = partial(open_session, target, emulation=emulation)
    with scratch_dir() as scratch:
        calls = empty_dir(scratch / "calls")
        recording = {recorded.CALLS_VARIABLE: str(calls)} if varied else {}
        with opening(
            env | recording, log, devices=device.count, accepts=accepts, selector=selection
        ) as session:
            status = run_attached(command, session.env)
        record = session.record
        launched = ownership.all_but_torchs(record)
        findings = command_findings.of_command(record, status, "", launched)
        summary = launch_findings.summary(record, launched.total())
        subjects = frozenset[str]()
        if varied:
            setting = varying.Setting(target, opening, env, *varied, scratch / "vary.log")
            variations = varying.vary(setting, calls, record)
            summary += f"; {variations.summary}"
            findings, subjects = [*findings, *variations.findings], variations.subjects
    outcome = Outcome(
        emulated.evidence_of([record]),
        summary,
        relative(findings),
        coverage=emulated.coverage_of([record], short),
        tests=record.tests,
        emulation_off=not emulate,
    )
    outcome = selection.completed(outcome, record, launched, subjects)
    seconds = round(time.monotonic() - start, 2)
    return outcome.filling(
        Cell(target=str(target), check="launch", status="pass", seconds=seconds)
    ), status
