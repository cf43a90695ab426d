"""`[launch] vary`: repeats the command's op calls, with sizes that its tests may not cover."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions import devices, launch_findings, loading
from kernelgate.probes.ipc.client import run_probe
from kernelgate.probes.ipc.messages import VARY, Varied, VaryRequest, decode
from kernelgate.probes.vary.op_calls import OpCall
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Finding
from kernelgate.support.files import make_dir, write_text
from kernelgate.support.process import describe_exit, last_line
from kernelgate.support.text import count
from kernelgate.virtual.guest.protocol.messages import Site
from kernelgate.virtual.host.record import Record

_CALLS_PER_OP = 4


class Variations(NamedTuple):
    summary: str
    findings: list[Finding]


def vary(context: Context, env: Mapping[str, str], recorded: Path, first: Record) -> Variations:
    """Repeats the recorded op calls with other sizes, and returns a summary and the findings.

    `first` is the record of the command, whose own faults are not reported again.
    """
    for old in context.out.glob(f"reproducers/test_{context.target}_*.py"):
        old.unlink()
    calls, obstacles = _chosen(context, recorded)
    timeout = context.matrix.launch.timeout if context.matrix.launch else 0
    known = tuple(problem.identity for problem in first.problems.values())
    request = VaryRequest(loading.wheel_of(context), tuple(calls), known, timeout)
    with devices.session(context, env, timeout, must_be_virtual=True) as session:
        probed = run_probe(VARY, request, session.env, context.log, timeout, context.say)
    record, done = session.record, probed.answer.varied
    findings = [each for varied in done for each in _findings(context, record, varied)]
    ended = "the time ran out" if probed.status is None else last_line(probed.output)
    obstacles |= {call.op: ended for call in calls[len(done) :]}
    obstacles |= {calls[at].op: each.obstacle for at, each in enumerate(done) if each.obstacle}
    for library, name, reason in record.not_run:
        obstacles.setdefault(record.sites[library, name].op, f"a kernel was not run: {reason.why}")
    for gap in record.gaps:
        obstacles.setdefault(gap.site.op or "An op", str(gap).rstrip("."))
    for op, why in sorted(obstacles.items()):
        message = f"{op} was not varied in full: {why}."
        hint = "Add the odd sizes to its own tests."
        findings.append(make_finding("not-varied", message, op, hint=hint))
    findings += [replace(each, tests=()) for each in launch_findings.gaps(record) if each.traceback]
    ops = count(len({call.op for call in calls}), "op")
    summary = f"{count(sum(each.tried for each in done), 'varied call')} of {ops}"
    return Variations(summary, list({(f.code, f.message): f for f in findings}.values()))


def _chosen(context: Context, recorded: Path) -> tuple[list[OpCall], dict[str, str]]:
    """Returns the calls to vary, and by op, any obstacle to varying its calls.

    For each of the package's ops, the smallest calls that differ in their tensors' dtypes or memory
    layouts are chosen.
    """
    lines = (line for file in sorted(recorded.iterdir()) for line in file.read_text().splitlines())
    own = {op.name for op in context.loaded_ops}
    kinds: dict[str, dict[object, OpCall]] = defaultdict(dict)
    obstacles = {}
    # A size of one is never varied, so the calls with the fewest such sizes come first.
    calls: list[OpCall] = [decode(line, OpCall) for line in lines if line.endswith("}")]
    for call in sorted(calls, key=lambda c: (_fixed_sizes(c), c.elements, str(c))):
        if call.op not in own and call.op.partition(".")[0] not in call.modules:
            continue
        if call.obstacle:
            obstacles[call.op] = call.obstacle
        else:
            kinds[call.op].setdefault(tuple((t.dtype, t.order) for t in call.tensors), call)
    return [c for each in kinds.values() for c in [*each.values()][:_CALLS_PER_OP]], obstacles


def _fixed_sizes(call: OpCall) -> int:
    return sum(size < 2 for each in call.tensors for size in each.shape)


def _findings(context: Context, record: Record, varied: Varied) -> Iterator[Finding]:
    for shown in varied.shown:
        problem = next(p for p in record.of_test(shown.test) if p.identity == shown.fault)
        (finding,) = launch_findings.refusals([replace(problem, site=Site())])
        if not problem.doubted:
            yield _with_case(context, finding, shown.call, varied)
    if varied.crash is not None and (call := varied.last):
        message = f"The process {describe_exit(varied.crash)} in its host code."
        hint = "Check the sizes before the launch, and raise an error for those that do not fit."
        finding = make_finding("host-crash", message, call.op, hint=hint)
        yield _with_case(context, finding, call, varied)


def _with_case(context: Context, finding: Finding, call: OpCall, varied: Varied) -> Finding:
    name = re.sub(
        r"[^A-Za-z0-9]+", "_", f"{context.target} {call.op} {finding.code} {finding.line}"
    )
    file = Path("reproducers", f"test_{name}.py")
    make_dir(context.out / file.parent, "Name a writable folder with --out.")
    write_text(context.out / file, call.as_test(varied.imports))
    command = f"pytest --kernelgate-target {context.target} {file}"
    return replace(
        finding,
        severity="warning",
        message=f"With other sizes, {call}: {finding.message}",
        hint=f"{finding.hint} With the wheel installed: {command}",
        reproducer=str(file),
    )
