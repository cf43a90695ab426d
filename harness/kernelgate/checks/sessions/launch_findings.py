"""Turns the record of a command's launches into findings."""

import logging
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kernelgate.binary.names import demangle, qualified_name
from kernelgate.errors import REPORT_IT, InputError
from kernelgate.report.codes import REGISTRY, make_finding, unchecked
from kernelgate.report.evidence import PROOFS
from kernelgate.report.model import Finding, QuotedLine
from kernelgate.support.files import read_text
from kernelgate.support.text import count, listing
from kernelgate.virtual.guest.protocol.messages import GapKind
from kernelgate.virtual.host.gaps import Gap
from kernelgate.virtual.host.reasons import Cause, Reason
from kernelgate.virtual.host.record import HostFault, KernelFault, Problem, Record
from kernelgate.virtual.host.settings import JIT_VARIABLE, SEED_VARIABLE

_log = logging.getLogger(__name__)
_LONGEST_LINE = 300
_ACCEPT_KERNEL = "Or accept it with an [[allow]] for not-emulated whose subject is the kernel."


def is_torchs(library: str) -> bool:
    """Returns whether `library` is one of torch's or NVIDIA's own.

    libtorch_python does not count: it has no kernel of its own, and loads those that torch.compile
    makes.
    """
    return bool(re.search(r"/torch/lib/(?!libtorch_python)[^/]+$|/nvidia/\w+/lib/[^/]+$", library))


def shortened(text: str, folders: Sequence[Path]) -> str:
    """Makes the paths in `text` relative to `folders`, so that they are the same in every run."""
    for folder in folders:
        for form in dict.fromkeys([os.path.realpath(folder), str(folder)]):
            if form != "/":
                # Python keeps the `.` and `..` of a script's path, which the PTX reader drops.
                start = re.escape(f"{form}/") + r"((?:\S*/)?\.\.?/)?"
                text = re.sub(start, _without_dots, text)
    return text


def _without_dots(match: re.Match[str]) -> str:
    return f"{os.path.normpath(match[1] or '.')}/".removeprefix("./")


def relative(
    findings: Sequence[Finding], short: Callable[[str], str], project: Path
) -> list[Finding]:
    """Returns the findings with short paths, and with the text of the lines that they quote."""

    def quote(place: QuotedLine) -> Iterator[QuotedLine]:
        """Yields the quoted line with its text, if the source file can be read.

        The project's folder is tried first, because a cached object names a copy of the file that
        is gone, and a wheel names the files of another machine.
        """
        name = short(place.file)
        file = next(filter(os.path.isfile, [project / name, Path(place.file)]), None)
        try:
            lines = read_text(file).split("\n") if file else []
        except InputError:
            _log.debug("%s could not be read, and so is not quoted.", file, exc_info=True)
            return
        # The file may be absent, or have been shortened since the build.
        if 0 < place.line <= len(lines):
            yield QuotedLine(name, place.line, lines[place.line - 1].strip()[:_LONGEST_LINE])

    return [
        replace(
            f,
            message=short(f.message),
            library=short(f.library),
            file=short(f.file),
            excerpts=tuple(line for each in f.excerpts for line in quote(each)),
        )
        for f in findings
    ]


def obstacles(record: Record, must_run: bool = False) -> list[Finding]:
    """Returns findings for refused launches, faults, and all that was not modelled, traced or run.

    With `must_run`, a kernel that was not run is unchecked. Otherwise it is a note.
    """
    return [
        *refusals(record.problems.values()),
        *gaps(record),
        *_cpu_errors(record),
        *unrun_kernels(record, must_run),
        *_never_compiled(record.never_compiled),
    ]


def _never_compiled(files: list[str]) -> Iterator[Finding]:
    if files:
        message = (
            f"A JIT build has only checked the syntax of the device code in {listing(files, 3)}, "
            "since none of those kernels was used. So ptxas has not seen that code."
        )
        yield make_finding("jit-deferred", message, hint=f"Run with {JIT_VARIABLE}=full too.")


def _in_tests(finding: Finding, tests: Iterable[str]) -> Finding:
    """Names the tests in which a finding arose. An empty name stands for no test."""
    names = dict.fromkeys(tests)
    return replace(finding, tests=tuple(filter(None, names)), outside_tests="" in names)


def unrun_kernels(record: Record, must_run: bool) -> Iterator[Finding]:
    """Yields a `not-emulated` finding for each kernel template and reason for not running it."""
    groups: dict[tuple[str, str, Reason], list[str]] = {}
    for library, name, reason in record.not_run:
        if reason.cause is not Cause.TURNED_OFF:
            groups.setdefault((library, qualified_name(demangle(name)), reason), []).append(name)
    for (library, template, reason), names in groups.items():
        launches = sum(record.not_run[library, name, reason] for name in names)
        what = f"{count(launches, 'launch')} of {template} {'were' if launches > 1 else 'was'}"
        is_unchecked = must_run and not is_torchs(library)
        finding = make_finding(
            "not-emulated",
            f"{what} not run: {reason.why}.",
            template,
            library,
            f"{reason.hint} {_ACCEPT_KERNEL}".strip() if is_unchecked else reason.hint,
            level="unchecked" if is_unchecked else "note",
            items=tuple(dict.fromkeys(map(demangle, names))),
        )
        yield _in_tests(finding, (t for n in names for t in record.not_run_in[library, n, reason]))


def _cpu_errors(record: Record) -> Iterator[Finding]:
    for op, error in record.cpu_errors.items():
        message = f"{op} has no values here, because its CPU implementation raised {error}"
        hint = "Make the CPU implementation take the arguments that the CUDA one takes."
        yield make_finding("not-judged", message, op, hint=hint, level="note")


def refusals(problems: Iterable[Problem]) -> list[Finding]:
    """Returns the findings for refused launches and kernel faults.

    There is one finding for each kernel template, op and kind of fault, and for each source line
    within a kernel.
    """
    groups: dict[tuple[str, str, Hashable], list[Problem]] = {}
    for problem in problems:
        function = qualified_name(demangle(problem.kernel))
        rest = problem.severity, problem.library, problem.site.op, problem.lines, problem.doubted
        groups.setdefault((function, problem.refusal.code, rest), []).append(problem)
    findings = []
    for (function, code, _), (first, *more) in groups.items():
        fault = first if isinstance(first, KernelFault) else None
        # A fault's addresses differ from launch to launch.
        others = {(each.kernel, first.refusal if fault else each.refusal) for each in more}
        others.discard((first.kernel, first.refusal))
        # A refused shared memory opt-in and the launch that follows it report the same problem.
        shown = next((p for p in (first, *more) if p.launched), first) if not others else first
        message = f"{shown} And {len(others):,} more like it." if others else str(shown)
        if first.forgiven and first.may_be_expected:
            message += " Its test expected that."
        elif first.forgiven:
            message += " Host code went on to one that fits, or the test was expected to fail."
        is_doubted = first.doubted and first.severity == "error"
        if is_doubted:
            message += " kernelgate's own code had failed, which may have caused this."
        places = (first.source, first.other) if isinstance(first, KernelFault | HostFault) else ()
        finding = make_finding(
            code,
            message,
            subject=function,
            library=first.library,
            hint=_hint(first),
            file=shown.place[0],
            line=shown.place[1],
            level="unchecked" if is_doubted else first.severity,
            items=tuple(dict.fromkeys(demangle(p.kernel) for p in (first, *more))),
            excerpts=tuple(QuotedLine(*each, "") for each in places if each),
        )
        findings.append(_in_tests(finding, (each.site.test for each in (first, *more))))
    return findings


def _hint(problem: Problem) -> str:
    if isinstance(problem, HostFault):
        return problem.hint
    hint = REGISTRY[problem.refusal.code].fix
    if isinstance(problem, KernelFault) and not problem.source:
        hint += " Compile with -lineinfo to get its source line."
    if isinstance(problem, KernelFault) and problem.seed is not None:
        hint += f" {SEED_VARIABLE}={problem.seed} repeats this schedule."
    return hint


def gaps(record: Record) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[Gap]] = {}
    for gap in record.gaps:
        groups.setdefault((gap.name, gap.library), []).append(gap)
    for first, *more in groups.values():
        is_ours = first.kind in (GapKind.INTERNAL, GapKind.MACHINE)
        finding = make_finding(
            "could-not-check" if is_ours else "unmodelled-api",
            str(first),
            first.subject,
            first.library,
            _gap_hint(first, record.wheel_root),
            traceback=first.traceback,
        )
        yield _in_tests(finding, (each.site.test for each in (first, *more)))
    if record.untraced:
        message = "A process used the GPU, and CUPTI could not trace its launches."
        yield unchecked("could-not-check", message, "Install CUPTI, and run no other profiler.")


def _gap_hint(gap: Gap, wheel_root: str) -> str:
    if gap.kind == GapKind.UNREGISTERED:
        return (
            "Run this part on a real GPU. Under --fast, see that build.launchable covers its file."
        )
    if gap.kind == GapKind.STATIC_RUNTIME:
        if gap.is_nvidias or is_someone_elses(Path(gap.library), wheel_root):
            return (
                "The library is another package's. Run the tests that use it on a real GPU, and "
                "accept them here with an [[allow]] for not-judged."
            )
        return (
            "Link it with -cudart shared. In CMake, that is -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared, "
            "and CUDA::cudart in place of CUDA::cudart_static."
        )
    return REPORT_IT if gap.kind == GapKind.INTERNAL else ""


def is_someone_elses(library: Path, wheel_root: str) -> bool:
    """Returns whether the library lies in an installed package other than the wheel under test."""
    if wheel_root and library.is_relative_to(wheel_root):
        return False
    return any(any(folder.glob("*.dist-info")) for folder in library.parents)


def summary(record: Record, launched: int, gpu: str = "") -> str:
    fewer = f", with {record.fewer_checks}" if record.fewer_checks and record.ran else ""
    return _launches(record, launched, gpu) + fewer


def _launches(record: Record, launched: int, gpu: str) -> str:
    if not launched:
        return "nothing was launched"
    launches = count(launched, "launch")
    if gpu:
        return f"{launches} on {gpu}"
    if record.is_emulated and sum(record.ran.values()) == record.total:
        return f"{launches}, emulated"
    # `launched` leaves out other packages' kernels, and `record.ran` does not.
    whole = "them" if launched == record.total else f"the command's {record.total:,}"
    caveat = f"{record.ran.total():,} of {whole} ran" if record.ran else PROOFS["virtual"].caveat
    if any(problem.severity == "error" for problem in record.problems.values()):
        return f"{launches}, not all launchable; {caveat}"
    return f"{launches}, {'not all judged' if record.gaps else 'all launchable'}; {caveat}"
