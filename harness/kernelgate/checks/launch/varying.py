"""`vary`: repeats the command's calls, with sizes and strides that its tests may not cover."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kernelgate.checks.launch import recorded
from kernelgate.checks.sessions import launch_findings
from kernelgate.cuda.targets import Target
from kernelgate.probes.ipc.client import run_probe
from kernelgate.probes.ipc.messages import TIME_RAN_OUT, VARY, Varied, VaryJob, VaryRequest, Wheel
from kernelgate.probes.vary import reproducers
from kernelgate.probes.vary.op_calls import Kind, OpCall
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Finding
from kernelgate.support.files import make_dir, write_text
from kernelgate.support.process import describe_exit, last_line
from kernelgate.support.text import count
from kernelgate.virtual.guest.protocol.messages import Site
from kernelgate.virtual.host.record import Record
from kernelgate.virtual.host.settings import SEED_VARIABLE
from kernelgate.virtual.session import Session

# `vary` may take a tenth of the command's timeout, or this long if the timeout allows it.
_LEAST_SECONDS = 300
# The probe gets this much longer, to start and to write its answer.
_GRACE_SECONDS = 60
# With a seed, one host thread runs the blocks, so atomics are added in the same order each time.
_VARIABLES = {SEED_VARIABLE: "0"}
_OPENINGS: dict[Kind, str] = {
    "sizes": "With other sizes",
    "huge sizes": "With other sizes",
    "strides": "With other strides",
}


@dataclass(frozen=True)
class Setting:
    """Where and how the calls are made again."""

    target: Target
    # Opens a session on the virtual GPU, in which these variables are set.
    open_session: Callable[[Mapping[str, str]], AbstractContextManager[Session]]
    env: Mapping[str, str]
    timeout: int
    # The folder for the reproducers' folder, or None if no file is to be written.
    out: Path | None
    log: Path
    say: Callable[[str], None] = lambda _: None
    # The wheel under test and its ops, if there is one.
    wheel: Wheel | None = None
    own_ops: Container[str] | None = None


class Variations(NamedTuple):
    summary: str
    findings: list[Finding]
    # The ops and the functions whose calls were recorded.
    subjects: frozenset[str] = frozenset()


def vary(setting: Setting, folder: Path, first: Record) -> Variations:
    """Repeats the calls that were recorded in `folder`, and returns a summary and the findings.

    `first` is the record of the command, whose own faults are not reported again.
    """
    for old in setting.out.glob(f"reproducers/test_{setting.target}_*.py") if setting.out else ():
        old.unlink()
    jobs, obstacles = recorded.choose(folder, setting.own_ops)
    done: list[Varied] = []
    findings: list[Finding] = []
    if jobs:
        record, done, ended = _probe(setting, jobs, first)
        obstacles |= {job.call.subject: ended for job in jobs[len(done) :]}
        obstacles |= dict(_obstacles(jobs, done, record))
        findings += _findings(setting, record, list(zip(jobs, done, strict=False)))
        findings += [replace(f, tests=()) for f in launch_findings.gaps(record) if f.traceback]
    for name, why in sorted(obstacles.items()):
        hint = "Vary fewer tests, or raise [launch] timeout." if why == TIME_RAN_OUT else ""
        message = f"{name} was not varied in full: {why}."
        findings.append(make_finding("not-varied", message, name, hint=hint, varied=name))
    summary = f"{count(sum(each.tried for each in done), 'varied call')} of {_subjects(jobs)}"
    subjects = frozenset([*obstacles, *(job.call.subject for job in jobs)])
    return Variations(summary, list({(f.code, f.message): f for f in findings}.values()), subjects)


def _probe(
    setting: Setting, jobs: Sequence[VaryJob], first: Record
) -> tuple[Record, list[Varied], str]:
    """Returns the probe's record, its answer for each job that it reached, and why it ended."""
    seconds = min(setting.timeout, max(setting.timeout // 10, _LEAST_SECONDS))
    known = tuple(problem.identity for problem in first.problems.values())
    request = VaryRequest(setting.wheel, tuple(jobs), known, seconds, setting.target.chip.gib)
    # A command with no wheel may have run in any Python.
    python = None if setting.wheel else Path(jobs[0].call.home.python)
    with setting.open_session({**_VARIABLES, **setting.env}) as session:
        limit = seconds + _GRACE_SECONDS
        probed = run_probe(VARY, request, session.env, setting.log, limit, setting.say, python)
    ended = last_line(probed.output) if probed.status else TIME_RAN_OUT
    return session.record, probed.answer.varied, ended


def _subjects(jobs: Sequence[VaryJob]) -> str:
    functions = {job.call.op for job in jobs if job.call.is_function and not job.call.reaches}
    ops = {job.call.subject for job in jobs} - functions
    parts = [count(len(ops), "op")] if ops or not functions else []
    return " and ".join([*parts, *([count(len(functions), "function")] if functions else [])])


def _obstacles(
    jobs: Sequence[VaryJob], done: Sequence[Varied], record: Record
) -> Iterator[tuple[str, str]]:
    """Yields each op's obstacles, the most telling one last."""

    def subject_of(test: str) -> str:
        job = re.fullmatch(r"vary (\d+)\.\d+", test)
        return jobs[int(job[1])].call.subject if job else "An op"

    for gap in record.gaps:
        yield subject_of(gap.site.test), str(gap).rstrip(".")
    for (_, _, reason), tests in record.not_run_in.items():
        yield from ((subject_of(test), f"a kernel was not run: {reason.why}") for test in tests)
    for job, varied in zip(jobs, done, strict=False):
        if varied.obstacle:
            yield job.call.subject, varied.obstacle


def _findings(
    setting: Setting, record: Record, results: list[tuple[VaryJob, Varied]]
) -> Iterator[Finding]:
    """Yields each fault once, with the smallest kind of call that has shown it."""
    seen, differing = set[object](), set[str]()
    for (call, kind), varied in sorted(results, key=lambda e: list(_OPENINGS).index(e[0].kind)):
        if found := varied.difference:
            if call.subject not in differing:
                differing.add(call.subject)
                message = (
                    f"{found.reference} gives other results for the same values. {found.text}."
                )
                finding = make_finding("layout-dependent", message, call.subject)
                test = reproducers.layout_test(
                    found.call, found.reference, found.result, varied.imports
                )
                yield _with_test(setting, finding, call, test)
            # A kernel that misreads a layout may well fault too, which is the same mistake.
            continue
        for shown in varied.shown:
            problem = next(p for p in record.of_test(shown.test) if p.identity == shown.fault)
            (finding,) = launch_findings.refusals([replace(problem, site=Site())])
            # One mistake often shows at several lines of a kernel in the same call.
            keys = {shown.fault, (finding.code, finding.subject, shown.call)}
            is_new = seen.isdisjoint(keys)
            seen |= keys
            if is_new and not problem.doubted:
                yield _with_case(setting, finding, shown.call, kind, varied)
        if varied.crash is not None and varied.last:
            message = f"The process {describe_exit(varied.crash)} in its host code."
            finding = make_finding("host-crash", message, call.subject)
            if (call.subject, message) not in seen:
                seen.add((call.subject, message))
                yield _with_case(setting, finding, varied.last, kind, varied)


def _with_case(
    setting: Setting, finding: Finding, call: OpCall, kind: Kind, varied: Varied
) -> Finding:
    message = f"{_OPENINGS[kind]}, {call}: {finding.message}"
    finding = replace(finding, severity="warning", message=message)
    if call.sampling and "overflows 32 bits" in message:
        hint = "Widen the index to 64 bits before it is multiplied, or refuse tensors of this size."
        finding = replace(finding, hint=hint)
    return _with_test(setting, finding, call, reproducers.fault_test(call, varied.imports))


def _with_test(setting: Setting, finding: Finding, call: OpCall, test: str) -> Finding:
    finding = replace(finding, varied=call.subject)
    if setting.out is None:
        return finding
    name = re.sub(
        r"[^A-Za-z0-9]+", "_", f"{setting.target} {call.op} {finding.code} {finding.line}"
    )
    file = Path("reproducers", f"test_{name}.py")
    make_dir(setting.out / file.parent, "Name a writable folder with --out.")
    write_text(setting.out / file, test)
    command = f"pytest --kernelgate-target {setting.target} {file}"
    how = "With the wheel installed" if setting.wheel else "To see it again"
    return replace(finding, hint=f"{finding.hint} {how}: {command}", reproducer=str(file))
