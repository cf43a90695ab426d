"""accuracy: does the model still give the same answers on gsm8k?"""

import importlib.util
import math
import re
from collections.abc import Iterator
from typing import Any

from kernelgate.checks import devices, launch_findings, loading
from kernelgate.checks.base import NotRunError, Outcome, Subject, count, listing
from kernelgate.checks.imports import NEEDS_GPU
from kernelgate.errors import CannotCheckError
from kernelgate.files import cache_dir
from kernelgate.matrix import Accuracy
from kernelgate.probes.client import run_probe
from kernelgate.process import describe_exit, last_line
from kernelgate.questions import built_in_questions, named_questions
from kernelgate.results import Finding, Variant, status_of, unchecked
from kernelgate.virtual.record import Record

# In fp32, another summation order gives a mean KL near 1e-11, and a wrong eps 1e-7.
FP32_LIMIT = 1e-9
# In 16 bits rounding alone gives far more, so the limit is a multiple of the unpatched model's.
NOISE_FACTOR = 1.5

_NO_CPU_PATH = re.compile(
    r"arguments from the 'CPU' backend|is_cuda|(be|on)( an?| the)? (CUDA|GPU)", re.I
)


def run(subject: Subject) -> Outcome:
    settings = subject.matrix.accuracy
    if settings is None:
        raise NotRunError("no [accuracy] in the matrix")
    if subject.environment.layers is None:
        raise NotRunError("--no-deps does not import the package")
    ops = [op.name for op in subject.loaded_ops]
    if absent := [
        name for name in ("lm_eval", "transformers") if not importlib.util.find_spec(name)
    ]:
        raise CannotCheckError(f"{absent[0]} is absent. Run: pip install 'lm-eval[hf]'")
    request = loading.package_setup(subject) | {
        "settings": vars(settings),
        "capability": subject.target.capability,
        "project": subject.matrix.project,
        "data": named_questions(),
        "built_in": built_in_questions(),
        "cache": cache_dir("answers"),
        "ops": ops,
    }
    env = subject.installed.variables(subject.matrix.recipe(subject.target).env)
    with devices.on_a_gpu(subject, env) as (variables, record):
        request["virtual"] = bool(record)
        status, answer, output = run_probe(
            "accuracy", request, variables, subject.log, settings.timeout, subject.say
        )
    gpu = answer.get("gpu", "")
    subject.gpu = subject.gpu or gpu
    obstacles = devices.relative(subject, _obstacles(record)) if record else []
    # Values that a missing kernel has spoilt show neither a pass nor a drop.
    spoilt = any(finding.unchecked for finding in obstacles)
    judged = [] if spoilt else [_judge(each, settings) for each in answer.get("measured", ())]
    findings = [*obstacles, *(finding for _, found in judged for finding in found)]
    if not answer.get("done") and status_of(obstacles) == "pass":
        findings.append(_failure(subject, settings, status, answer, output))
    if judged:
        findings += _caveats(answer)
    data = "built-in problems, not gsm8k" if answer.get("built_in") else "gsm8k"
    path = "this GPU's dispatch path, with " * bool(record)
    where = f"CUDA kernels on {gpu}" if gpu else f"{path}CPU implementations; no kernel ran"
    variants = [variant for variant, _ in judged]
    summary = f"{data}; {where}" if judged else "nothing was measured"
    return Outcome("gpu" if gpu else "virtual" if record else "host", summary, findings, variants)


def _obstacles(record: Record) -> list[Finding]:
    """What the virtual GPU refused, or could not do."""
    findings = launch_findings.obstacles(record)
    if names := sorted(record.uncomputed):
        message = f"Accuracy needs a GPU: {listing(names)} has no CPU implementation."
        findings.append(unchecked("needs-gpu", message, "Give it one, or run on a GPU."))
    if record.out_of_memory:
        message = "The model needs more memory than the virtual GPU has."
        findings.append(unchecked("could-not-check", message, "Raise KERNELGATE_VIRTUAL_GIB."))
    return findings


def _judge(measured: dict[str, Any], settings: Accuracy) -> tuple[Variant, list[Finding]]:
    dtype, kl = measured["dtype"], measured["kl"]
    limit = max(FP32_LIMIT, NOISE_FACTOR * measured["noise"])
    findings = []
    if not math.isfinite(measured["noise"]):
        message = f"The unpatched model itself overflows in {dtype}."
        findings.append(unchecked("could-not-check", message, "Choose another dtype.", dtype))
    elif not measured["calls"]:
        message = f"After {settings.patch} the model calls none of the wheel's ops."
        hint = "Make the patch swap the model's layers in place."
        findings.append(Finding("kernels-not-used", "error", message, dtype, hint=hint))
    elif not kl <= limit:
        size = f"a mean KL of {kl:.1e}, over the limit of {limit:.1e}"
        message = (
            f"In {dtype} the patched model departs from the unpatched one, with "
            f"{size if math.isfinite(kl) else 'NaN or infinite logits'}."
        )
        hint = f"Test the ops that it called: {listing(sorted(measured['calls']))}."
        findings.append(Finding("accuracy-drop", "error", message, dtype, hint=hint))
    names = ("kl", "noise", "exact_match", "reference_exact_match", "questions", "tokens")
    metrics = {name: measured[name] for name in names} | {"kl_limit": limit}
    summary = (
        f"KL {kl:.1e} (limit {limit:.1e}) over {count(measured['tokens'], 'token')}; exact match "
        f"{measured['exact_match']:.0%}, unpatched {measured['reference_exact_match']:.0%}, "
        f"on {count(measured['questions'], 'question')}, {settings.shots}-shot"
    )
    finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
    return Variant(dtype, status_of(findings), summary, finite), findings


def _caveats(answer: dict[str, Any]) -> Iterator[Finding]:
    if not answer["gpu"]:
        message = "No kernel ran: with no such GPU here, this tested the CPU implementations."
        hint = "Run on a GPU of that capability to test what the kernels compute."
        yield Finding("no-kernel-ran", "note", message, hint=hint)
    if answer["built_in"]:
        message = "This is not gsm8k: the hub did not have it, so built-in word problems stood in."
        hint = "Point KERNELGATE_GSM8K at a folder with test.jsonl and train.jsonl."
        yield Finding("not-gsm8k", "note", message, hint=hint)


def _failure(
    subject: Subject, settings: Accuracy, status: int | None, answer: dict[str, Any], output: str
) -> Finding:
    stage = answer.get("stage", "starting")
    if status is None:
        message = f"Stopped after {settings.timeout} s, at: {stage}."
        return unchecked("timeout", message, "Lower [accuracy] limit, or raise its timeout.")
    error = answer.get("error") or f"the process {describe_exit(status)}: {last_line(output)}"
    # The kernel kills for lack of memory with signal 9.
    if not answer.get("in_subject") or status == -9 or "OutOfMemoryError" in error:
        hint = "Check the model's name, the network and the memory. The log has the details."
        return unchecked("could-not-check", f"Failed at: {stage}. {error}", hint)
    absent = answer.get("absent_module", "").partition(".")[0]
    if absent and absent not in (
        *subject.installed.package.top_level,
        re.split("[.:]", settings.patch)[0],
    ):
        return unchecked(
            "could-not-check", f"The patch imports {absent}, which is absent.", "Install it."
        )
    if (
        not answer["gpu"]
        and not answer["virtual"]
        and (_NO_CPU_PATH.search(error) or NEEDS_GPU.search(error))
    ):
        message = f"The patched model needs a GPU: {error[:200]}"
        return unchecked("needs-gpu", message, "Give the op a CPU implementation, or run on a GPU.")
    hint = "Check [accuracy] patch. The log has the traceback."
    return Finding("accuracy-error", "error", f"The patched model fails: {error}", hint=hint)
