"""`exec`: any command on the virtual GPU, and a report of its launches."""

import os
import platform
import shlex
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import kernelgate
from kernelgate.builder import jit
from kernelgate.checks.common import emulated, launch_findings
from kernelgate.checks.common.toolkit import with_toolkit
from kernelgate.commands.reporting import as_flags, conclude
from kernelgate.config.matrix import Matrix, load_matrix
from kernelgate.cuda.device import Device
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.render.output import prepare_output
from kernelgate.report.model import Cell, Origin, Policy, Report, status_of
from kernelgate.support.process import run_attached
from kernelgate.virtual.host.codes import Emulation
from kernelgate.virtual.session import open_session


def execute(
    command: Sequence[str],
    *,
    target: str,
    matrix: str | Path | None = None,
    out: str | Path = "reports",
    emulate: bool = True,
    devices: int = 1,
) -> Report:
    """Runs `command` with this process's streams, and writes the report into `out`.

    `matrix` names a file whose allowances apply. Without `emulate`, no kernel runs.
    """
    chosen = Target.parse(target)
    command = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    if not command:
        raise InputError("There is no command. Put it last: kernelgate exec --target T -- COMMAND")
    settings = load_matrix(Path(matrix)) if matrix else Matrix(Path.cwd())
    count = Device(chosen, devices).count
    folder = prepare_output(out)
    log = folder / "launches.jsonl"
    cell, _ = run_command(command, chosen, log, emulate and settings.emulate, count)
    origin = Origin(
        subject=shlex.join(command).partition("\n")[0][:80],
        mode="exec",
        kernelgate=kernelgate.__version__,
        host=platform.machine(),
    )
    mine = tuple(each for each in settings.allow if each.code in {f.code for f in cell.findings})
    policy = Policy((str(chosen),), allow=mine)
    return conclude(Report(origin=origin, policy=policy, cells=(cell,)), folder)


def run_command(
    command: Sequence[str], target: Target, log: Path, emulate: bool = True, devices: int = 1
) -> tuple[Cell, int]:
    """The `launch` cell, and the command's own exit status."""
    start = time.monotonic()
    env, emulation = with_toolkit(os.environ), Emulation(emulate, built_ptx=jit.ptx_of)
    with open_session(target, env, log, emulation=emulation, devices=devices) as session:
        status = run_attached(command, session.env)
    record = session.record
    launched = sum(
        number
        for (library, _), number in record.launches.items()
        if not launch_findings.is_torchs(library)
    )
    findings = launch_findings.verdict(record, status, "", launched)
    short = partial(launch_findings.shortened, folders=[Path.cwd()])
    flags = as_flags(target=target, no_emulate=not emulate, devices=devices > 1 and devices)
    cell = Cell(
        target=str(target),
        check="launch",
        status=status_of(findings),
        evidence=emulated.evidence_of([record]),
        seconds=round(time.monotonic() - start, 2),
        summary=launch_findings.summary(record, launched),
        findings=tuple(launch_findings.relative(findings, short, Path.cwd())),
        command=shlex.join(["kernelgate", "exec", *flags, "--", *command]),
        coverage=emulated.coverage_of([record], short),
    )
    return cell, status
