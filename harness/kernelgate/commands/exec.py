"""`exec`: runs any command on the virtual GPU, and reports on its launches."""

import contextlib
import os
import platform
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import kernelgate
from kernelgate.builder.wrapper import jit
from kernelgate.checks.sessions import command_findings, emulated, launch_findings
from kernelgate.checks.sessions.toolkit import with_toolkit
from kernelgate.commands.reporting import Baseline, as_flags, judged
from kernelgate.config.matrix import Matrix, load_matrix
from kernelgate.cuda.device import Device
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.render.output import prepare_output, remove_report, write_report
from kernelgate.report.model import Cell, Origin, Policy, Report, status_of
from kernelgate.support import pruning
from kernelgate.support.files import holding, replacing
from kernelgate.support.process import run_attached
from kernelgate.verdict.baseline import early_verdict
from kernelgate.virtual.host.jit import Emulation
from kernelgate.virtual.session import open_session

_LOG = "launches.jsonl"


def execute(
    command: Sequence[str],
    *,
    target: str,
    matrix: str | Path | None = None,
    out: str | Path | None = "reports",
    emulate: bool = True,
    devices: int = 1,
    baseline: str | Path | None = None,
) -> Report:
    """Runs `command` with this process's streams, and writes the report into `out`, if any.

    `matrix` names a file whose allowances apply, and `baseline` an earlier report. Without
    `emulate`, no kernel runs.
    """
    return run_command(command, target, matrix, out, emulate, devices, baseline)[0]


@pruning.afterwards()
def run_command(
    command: Sequence[str],
    target: str,
    matrix: str | Path | None,
    out: str | Path | None,
    emulate: bool,
    devices: int,
    baseline: str | Path | None,
) -> tuple[Report, int]:
    """Does what `execute` does, and returns the command's own exit status with the report."""
    device = Device(Target.parse(target), devices)
    command = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    if not command:
        raise InputError("There is no command. Put it last: kernelgate exec --target T -- COMMAND")
    settings = load_matrix(Path(matrix)) if matrix else Matrix(Path.cwd())
    earlier = Baseline.open(baseline)
    if earlier and not earlier.report:
        raise InputError(f"{earlier.path} is no report. Name the report.json of an earlier run.")
    decide = early_verdict(settings.allow, earlier.report if earlier else None)
    origin = Origin(
        subject=shlex.join(command).partition("\n")[0][:80],
        mode="exec",
        kernelgate=kernelgate.__version__,
        host=platform.machine(),
    )
    flags = as_flags(
        target=device.target,
        matrix=matrix,
        baseline=baseline,
        no_emulate=not emulate,
        devices=devices > 1 and devices,
    )

    def check(log: Path) -> tuple[Report, int]:
        cell, status = _launch_cell(command, device, log, emulate and settings.emulate, decide)
        cell = replace(cell, command=shlex.join(["kernelgate", "exec", *flags, "--", *command]))
        policy = Policy((cell.target,), allow=settings.allow)
        return judged(Report(origin=origin, policy=policy, cells=(cell,)), earlier), status

    if out is None:
        return check(Path(os.devnull))
    folder = prepare_output(out)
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


def _launch_cell(
    command: Sequence[str], device: Device, log: Path, emulate: bool, decide: Callable[[Cell], Cell]
) -> tuple[Cell, int]:
    start, target = time.monotonic(), device.target
    short = partial(launch_findings.shortened, folders=[Path.cwd()])
    relative = partial(launch_findings.relative, short=short, project=Path.cwd())
    accepts = partial(command_findings.why_accepted, decide, str(target), relative)
    env, emulation = with_toolkit(os.environ), Emulation(emulate, built_ptx=jit.ptx_of)
    with open_session(
        target, env, log, emulation=emulation, devices=device.count, accepts=accepts
    ) as session:
        status = run_attached(command, session.env)
    record = session.record
    launched = Counter(
        {key: n for key, n in record.launches.items() if not launch_findings.is_torchs(key[0])}
    )
    findings = command_findings.of_command(record, status, "", launched)
    cell = Cell(
        target=str(target),
        check="launch",
        status=status_of(findings),
        evidence=emulated.evidence_of([record]),
        seconds=round(time.monotonic() - start, 2),
        summary=launch_findings.summary(record, launched.total()),
        findings=tuple(relative(findings)),
        coverage=emulated.coverage_of([record], short),
        tests=tuple(record.tests),
        emulation_off=not emulate,
    )
    return cell, status
