"""The result of one evaluation process, and whose fault it is when the process gives none."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelgate.checks.accuracy.questions import built_in_questions, named_questions
from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions import commands, infra_errors, launch_findings, loading
from kernelgate.config.accuracy import Accuracy
from kernelgate.probes.ipc.client import Probed
from kernelgate.probes.ipc.messages import Answer, ModelRequest, Questions, ReferenceCache
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import Finding, Variant
from kernelgate.support.files import cache_dir, digest, file_digest
from kernelgate.support.process import describe_exit, last_line
from kernelgate.support.text import listing
from kernelgate.virtual.host.record import Record

_PROBES = Path(__file__).parents[2] / "probes" / "accuracy"
_NO_CPU_PATH = re.compile(
    r"arguments from the 'CPU' backend|is_cuda|(be|on)( an?| the)? (CUDA|GPU)", re.I
)


@dataclass(frozen=True)
class Run:
    evidence: Evidence
    findings: Sequence[Finding]
    variants: Sequence[Variant] = ()
    built_in: bool = False
    # The name of the real GPU that the run was given, if any.
    gpu: str = ""
    record: Record = field(default_factory=Record)


def variables(context: Context, requires: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables for an evaluation, with hub kernels switched off.

    transformers would swap in kernels from the Hugging Face hub, and only the wheel's are under
    test.
    """
    return {"USE_HUB_KERNELS": "NO"} | commands.variables(context, requires, env)


def request_for(context: Context, reads_gsm8k: bool = True) -> ModelRequest:
    """Returns the part of the request that the patched-model and engine probes share."""
    questions = Questions(named_questions() if reads_gsm8k else None, built_in_questions())
    ops = tuple(op.name for op in context.loaded_ops)
    return ModelRequest(loading.wheel_of(context), context.matrix.project, questions, ops)


def reference_cache(context: Context, settings: Accuracy) -> ReferenceCache:
    """The project's code is the Python source of the top-level package of the reference patch."""
    top, files = re.split("[.:]", settings.reference)[0], []
    for root in (context.installed.package.root, context.matrix.project) if top else ():
        files += [*root.glob(f"{top}.py"), *sorted(root.glob(f"{top}/**/*.py"))]
    own = [file_digest(file) for file in sorted(_PROBES.glob("*.py"))]
    return ReferenceCache(cache_dir("references"), own, digest(list(map(file_digest, files))))


def obstacles(record: Record) -> list[Finding]:
    """Returns the findings for what the virtual GPU refused, or could not do."""
    findings = launch_findings.obstacles(record, must_run=True)
    if names := sorted(record.uncomputed):
        message = (
            f"Accuracy needs a GPU: {listing(names)} has no CPU implementation, and its kernels "
            "were not run."
        )
        findings.append(unchecked("needs-gpu", message, "Give it one, or run on a GPU."))
    if record.short_of_memory:
        message = "The model needs more memory than the virtual GPU has."
        findings.append(unchecked("could-not-check", message, "Raise KERNELGATE_VIRTUAL_GIB."))
    return findings


def are_spoilt(findings: Sequence[Finding]) -> bool:
    """Returns whether the findings of `obstacles` leave no values to compare.

    A kernel that was not emulated does not count, since a CPU fallback may replace it.
    """
    return any(each.unchecked and each.code != "not-emulated" for each in findings)


@dataclass(frozen=True)
class Ending:
    """Where an evaluation stopped short, and why."""

    stage: str
    error: str
    in_subject: bool
    timed_out: bool = False


def ending(probed: Probed[Any]) -> Ending:
    """Returns a probe's last stage and its error, even if the probe died or timed out."""
    answer: Answer = probed.answer
    died = f"the process {describe_exit(probed.status or 0)}: {last_line(probed.output)}"
    error = answer.failure.error if answer.failure else died
    return Ending(answer.stage or "starting", error, answer.in_subject, probed.status is None)


def failure(
    context: Context, settings: Accuracy, name: str, record: Record, end: Ending
) -> Finding:
    """Makes the finding for an evaluation that stopped short. A kernel fault may explain it."""
    has_fault = any(problem.severity == "error" for problem in record.problems.values())
    return replace(_failure(context, settings, record, end), subject=name, may_follow=has_fault)


def _failure(context: Context, settings: Accuracy, record: Record, end: Ending) -> Finding:
    stage, error = end.stage, end.error
    if end.timed_out:
        message = f"Stopped after {settings.timeout} s, at: {stage}."
        return unchecked("timeout", message, "Lower [accuracy] limit, or raise its timeout.")
    if not end.in_subject or "OutOfMemoryError" in error:
        hint = "Check the name, the network and the memory. The log has the details."
        return unchecked("could-not-check", f"Failed at: {stage}. {error}", hint)
    named = (settings.patch, settings.reference, *settings.op_references.values())
    no_device = not context.real_gpu and not record.asked
    if no_device and (_NO_CPU_PATH.search(error) or infra_errors.NEEDS_GPU.search(error)):
        message = f"The model needs a GPU: {error[:200]}"
        return unchecked("needs-gpu", message, "Give the op a CPU implementation, or run on a GPU.")
    own_modules = [re.split("[.:]", name)[0] for name in named]
    if infra_error := infra_errors.for_error(context, record, error, own_modules):
        return infra_error
    what = "engine" if settings.is_engine else "patched model"
    hint = "Check the matrix file's [accuracy]. The log has the traceback."
    return make_finding("accuracy-error", f"The {what} fails, at {stage}: {error}", hint=hint)


def not_used(name: str, settings: Accuracy) -> Finding:
    if settings.is_engine:
        message = f"{name} answered without calling any of the wheel's ops, which proves nothing."
        hint = "Name a backend or a server that uses them, or give `hf` a patch."
    else:
        message = f"After {settings.patch} the model calls none of the wheel's ops."
        hint = "Make the patch swap the model's layers in place."
    return make_finding("kernels-not-used", message, name, hint=hint)
