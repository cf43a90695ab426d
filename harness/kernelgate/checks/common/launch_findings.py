"""From the record of a command's launches, to findings."""

import contextlib
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kernelgate.binary.names import demangle, qualified_name
from kernelgate.checks.common import emulated
from kernelgate.errors import InputError
from kernelgate.report.evidence import PROOFS
from kernelgate.report.model import Finding, QuotedLine, unchecked
from kernelgate.support.files import read_text
from kernelgate.support.process import describe_exit
from kernelgate.support.text import count, listing
from kernelgate.virtual.host.record import KernelFault, Problem, Record
from kernelgate.virtual.host.settings import SEED_VARIABLE

_LONGEST_LINE = 300
_HINTS = {
    "no-image": "Build its file for this GPU, or dispatch to another kernel here.",
    "hollow-kernel": "Widen its #if __CUDA_ARCH__, or dispatch to another kernel here.",
    "shared-memory": (
        "Opt in with cudaFuncSetAttribute, and choose the tile by the device's "
        "sharedMemPerBlockOptin."
    ),
    "launch-limit": "Keep the launch within the limit on this GPU, or choose another kernel here.",
    "capture-broken": (
        "Allocate through torch, use its current stream, and do not wait for the GPU. Or keep "
        "this op out of the graph."
    ),
    "cuda-after-fork": "Start the process with spawn, or fork before anything uses CUDA.",
    "bad-copy": "Check the size, the two pointers, and the direction of the copy.",
    "illegal-address": "Check the index against the size, and that the pointer is the device's.",
    "misaligned-address": "Align the pointer, or use a narrower access where it is not aligned.",
    "kernel-trap": "Correct the kernel's inputs, or the condition that it tests.",
    "barrier-divergence": "Make every thread that the barrier or the mask names reach it.",
    "kernel-hang": "Check the loop's condition, and that what it waits for is ever written.",
    "tensor-memory-leak": "Free it with tcgen05.dealloc on every path, before the block ends.",
    "unsupported-instruction": "Guard it with #if __CUDA_ARCH__, or build for such a target.",
    "data-race": "Put a barrier, an atomic with a fence, or an event between the two.",
    "uninitialised-read": "Write that memory first, or leave the value out with a select.",
    "configs-disagree": "Correct the configuration that differs, or remove it from the list.",
}


def is_torchs(library: str) -> bool:
    """libtorch_python has no kernel of its own: it loads those that torch.compile makes."""
    return bool(re.search(r"/torch/lib/(?!libtorch_python)[^/]+$|/nvidia/\w+/lib/[^/]+$", library))


def shortened(text: str, folders: Sequence[Path]) -> str:
    """With paths that start from these folders, so that they are the same in every run."""
    for folder in folders:
        for form in dict.fromkeys([os.path.realpath(folder), str(folder)]):
            text = text.replace(f"{form}/", "") if form != "/" else text
    return text


def relative(
    findings: Sequence[Finding], short: Callable[[str], str], project: Path
) -> list[Finding]:
    """With short paths, and with the text of the lines that they quote."""

    def quote(place: QuotedLine) -> Iterator[QuotedLine]:
        """A cached object names a copy that is gone, and a wheel files of another machine."""
        name = short(place.file)
        file = next(filter(os.path.isfile, [project / name, Path(place.file)]), None)
        with contextlib.suppress(InputError, IndexError):
            lines = read_text(file).split("\n") if file else []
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


def obstacles(record: Record) -> list[Finding]:
    """What the GPU refused, what faulted, and what could not be modelled, traced or run."""
    return [
        *refusals(record.problems.values()),
        *gaps(record),
        *_cpu_errors(record),
        *emulated.notes(record),
    ]


def _cpu_errors(record: Record) -> Iterator[Finding]:
    for op, error in record.cpu_errors.items():
        message = f"{op} has no values here, because its CPU implementation raised {error}"
        hint = "Make the CPU implementation take the arguments that the CUDA one takes."
        yield Finding("not-judged", "note", message, op, hint=hint)


def refusals(problems: Iterable[Problem]) -> list[Finding]:
    """One for each kernel template, op and kind of fault, and for each line within a kernel."""
    groups: dict[tuple[str, str, Hashable], list[Problem]] = {}
    for problem in problems:
        function = qualified_name(demangle(problem.kernel))
        rest = problem.severity, problem.library, problem.site.op, problem.lines
        groups.setdefault((function, problem.refusal.code, rest), []).append(problem)
    findings = []
    for (function, code, _), (first, *more) in groups.items():
        fault = first if isinstance(first, KernelFault) else None
        # A fault's addresses differ from launch to launch.
        others = {(each.kernel, first.refusal if fault else each.refusal) for each in more}
        others.discard((first.kernel, first.refusal))
        # A refused opt-in and the launch that follows it say the same.
        shown = next((p for p in (first, *more) if p.launched), first) if not others else first
        message = f"{shown} And {len(others):,} more like it." if others else str(shown)
        if first.forgiven and first.may_be_expected:
            message += " Its test expected that."
        elif first.forgiven:
            message += " Host code went on to one that fits, or the test was expected to fail."
        places = (fault.source, fault.other) if fault else ()
        findings.append(
            Finding(
                code,
                first.severity,
                message,
                subject=function,
                library=first.library,
                hint=_HINTS[code] + (_more_hints(fault) if fault else ""),
                file=shown.place[0],
                line=shown.place[1],
                items=tuple(dict.fromkeys(demangle(p.kernel) for p in (first, *more))),
                excerpts=tuple(QuotedLine(*each, "") for each in places if each),
            )
        )
    return findings


def _more_hints(fault: KernelFault) -> str:
    lines = "" if fault.source else " Compile with -lineinfo to get its source line."
    if fault.seed is None:
        return lines
    return f"{lines} {SEED_VARIABLE}={fault.seed} repeats this schedule."


def gaps(record: Record) -> Iterator[Finding]:
    for gap in {(gap.name, gap.library): gap for gap in reversed(record.gaps)}.values():
        own = gap.is_own_runtime and not gap.is_nvidias
        hint = "Link it with -cudart shared." if own else "Run this part on a real GPU."
        if "never registered" in gap.name:
            hint += " Under --fast, see that build.launchable covers its file."
        finding = unchecked("unmodelled-api", str(gap), hint, gap.subject)
        yield replace(finding, library=gap.library)
    if record.untraced:
        message = "A process used the GPU, and CUPTI could not trace its launches."
        yield unchecked("could-not-check", message, "Install CUPTI, and run no other profiler.")


def verdict(record: Record, status: int, said: str, launched: int) -> list[Finding]:
    """`said` is the command's last word, and `launched` counts the launches that matter."""
    findings = obstacles(record)
    explained = any(f.severity == "error" or f.unchecked for f in findings)
    if status and record.out_of_memory and not record.failed_tests:
        message = "The command needs more memory than the virtual GPU has."
        hint = "Use smaller tensors, or raise KERNELGATE_VIRTUAL_GIB."
        findings.append(unchecked("could-not-check", message, hint))
    elif status and record.unjudged_exit and not record.failed_tests:
        message = f"The command stopped for lack of real values: {record.unjudged_exit}"
        hint = "Compare values on a real GPU alone, or run it through pytest."
        findings.append(unchecked("not-judged", message, hint))
    elif status and (record.failed_tests or not explained):
        findings.append(_command_failed(record, status, said))
    elif not launched and not explained:
        message = "The command launched none of the project's kernels, so it proves nothing."
        findings.append(unchecked("nothing-launched", message, "Call the ops on CUDA tensors."))
    if record.unfit_torch:
        message = (
            f"torch {record.unfit_torch} has no image for this GPU, so its own ops fail there."
        )
        findings.append(Finding("no-image", "warning", message, "torch", hint="Use a newer torch."))
    if tests := tuple(record.unjudged_tests):
        message = f"{count(len(tests), 'test')} could not be judged: {listing(tests, 3)}."
        hint = "Their launches were judged. Their values need every kernel to run, or a real GPU."
        findings.append(Finding("not-judged", "note", message, hint=hint, items=tests))
    elif record.read_unknown and not record.unjudged_exit:
        message = "What it printed or sent means nothing: it read values that no kernel computed."
        hint = "Its launches were judged. Its values need every kernel to run, or a real GPU."
        findings.append(Finding("not-judged", "note", message, hint=hint))
    return findings


def _command_failed(record: Record, status: int, said: str) -> Finding:
    tests = [f"{name} ({error})" for name, error in record.failed_tests.items()]
    cause = listing(tests, 2) if tests else record.exception or said
    return Finding(
        "command-failed",
        "error",
        f"The command {describe_exit(status)}{f': {cause}' if cause else ''}",
        hint="No refused launch explains this. Read its output.",
        items=tuple(record.failed_tests),
    )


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
