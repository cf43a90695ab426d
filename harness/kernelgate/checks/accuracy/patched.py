"""A Hugging Face model with the project's ops patched in, beside its reference."""

import math
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kernelgate.checks.accuracy import answers, runs
from kernelgate.checks.accuracy.departures import Compared, Phase, compare_ops, phases
from kernelgate.checks.common import devices, emulated
from kernelgate.checks.common.context import Context
from kernelgate.config.accuracy import HEADLINE, Accuracy, Case
from kernelgate.probes.client import Probed, run_probe
from kernelgate.probes.messages import (
    ACCURACY,
    AccuracyAnswer,
    AccuracyRequest,
    CaseAnswer,
    Measured,
)
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import Finding, Variant, status_of, unchecked
from kernelgate.support.files import cache_dir, digest, file_digest, make_dir, scratch_dir
from kernelgate.support.text import count, listing
from kernelgate.virtual.host.record import Record

_PROBES = Path(__file__).parents[2] / "probes"


def evaluate(context: Context, settings: Accuracy) -> Iterator[runs.Run]:
    env = runs.variables(context, settings.requires, settings.env)
    with scratch_dir() as scratch:
        with devices.on_a_gpu(context, env, settings.timeout) as (variables, virtual):
            request = AccuracyRequest(
                model=runs.request_for(context),
                settings=replace(settings, variants=()),
                capability=context.target.capability,
                virtual=bool(virtual),
                cache=cache_dir("references"),
                code=[file_digest(_PROBES / f"{n}.py") for n in ("accuracy", "gsm8k", "logits")],
                reference_code=_code_of(context, settings.reference),
                examples=scratch,
            )
            probed = run_probe(
                ACCURACY, request, variables, context.log, settings.timeout, context.say
            )
        record, answer = virtual or Record(), probed.answer
        findings, variants = runs.obstacles(record), []
        spoilt, explained = any(f.unchecked for f in findings), status_of(findings) != "pass"
        for case in () if spoilt else settings.cases:
            own = answer.cases.get(case.name, CaseAnswer())
            variant, found = _variant(context, settings, case, answer, own, record.is_emulated)
            if own.scores is None and not explained:
                name = "" if answer.case is None else case.name
                end = _ending(probed, case, own)
                found.append(runs.failure(context, settings, name, record, end))
                variant = variant or Variant(case.name, "error", "was not measured")
            findings += found
            variants += [replace(variant, status=status_of(found))] if variant else []
    evidence: Evidence = (
        "gpu" if answer.gpu else emulated.evidence_of([record]) if virtual else "host"
    )
    measured = any(variant.metrics for variant in variants)
    yield runs.Run(
        evidence, findings, variants if measured else [], answer.built_in, answer.gpu, record
    )


def _ending(probed: Probed[AccuracyAnswer], case: Case, own: CaseAnswer) -> runs.Ending:
    if own.failure:
        return runs.Ending(own.stage, own.failure.error, own.in_subject)
    end = runs.ending(probed)
    # When the process ends, the dtypes that it had not reached are not to blame.
    return end if probed.answer.case in (None, case.name) else replace(end, in_subject=False)


def _code_of(context: Context, function: str) -> str:
    """A hash of the Python in the package that holds it."""
    top, files = re.split("[.:]", function)[0], []
    for root in (context.installed.package.root, context.matrix.project) if function else ():
        files += [*root.glob(f"{top}.py"), *sorted(root.glob(f"{top}/**/*.py"))]
    return digest(list(map(file_digest, files)))


def _variant(
    context: Context,
    settings: Accuracy,
    case: Case,
    answer: AccuracyAnswer,
    own: CaseAnswer,
    is_emulated: bool,
) -> tuple[Variant | None, list[Finding]]:
    reference, measured = own.reference, own.measured
    if reference is None or measured is None:
        return None, []
    if not all(math.isfinite(value) for question in reference.noise for value in question):
        message = f"The reference model itself overflows in {case.name}."
        finding = unchecked("could-not-check", message, "Choose another dtype.", case.name)
        return Variant(case.name, "error", "the reference overflows"), [finding]
    both = phases(measured.kl, reference.noise, reference.steps, answer.routes)
    drops = [phase for phase in both if phase.departs]
    compared = compare_ops(measured.tallies, case.dtype, logits_depart=bool(drops))
    findings = list(_not_compared(case, measured, compared))
    if not measured.calls:
        findings.append(runs.not_used(case.name, settings))
    elif drops or any(each.departs for each in compared):
        findings.append(_drop(context, case, drops, compared, measured, is_emulated))
    elif case.kv_cache_dtype != "auto" and both[0].kl < both[0].noise / 10:
        message = f"In {case.name} the model is too exact to have rounded its cache."
        hint = "Make the patch follow its kv_cache_dtype argument."
        findings.append(Finding("kernels-not-used", "error", message, case.name, hint=hint))

    expected = {("gsm8k", metric): value for metric, value in settings.expected.items()}
    gate = answers.Gate(expected, settings.tolerance, is_only_gate=False)
    scores, found = answers.grade(
        case.name, settings.model, own.scores or (), gate, answer.built_in
    )
    metrics = {"questions": float(len(measured.kl)), "tokens": sum(p.tokens for p in both)}
    for phase, prefix in zip(both, ("", "decode_"), strict=False):
        values = {"kl": phase.kl, "noise": phase.noise, "kl_limit": phase.limit}
        metrics |= {prefix + name: value for name, value in values.items() if math.isfinite(value)}
    sides = {"exact_match": scores, "reference_exact_match": reference.scores}
    metrics |= {name: s.value for name, each in sides.items() for s in each if s.metric == HEADLINE}
    said = [
        f"KL {' and '.join(map(str, both))}, over {count(int(metrics['tokens']), 'token')}",
        _describe_ops(compared),
        answers.describe(scores, metrics.get("reference_exact_match")),
    ]
    ops = tuple(each.departure for each in compared)
    summary = "; ".join(filter(None, said))
    variant = Variant(case.name, "pass", summary, metrics, "", measured.calls, ops, scores)
    return variant, findings + found


def _describe_ops(compared: Sequence[Compared]) -> str:
    departing = sum(each.departs for each in compared)
    if departing or not compared:
        return f"{departing} of {count(len(compared), 'op')} off" if departing else "no op compared"
    return f"{count(len(compared), 'op')} within limits"


def _not_compared(case: Case, measured: Measured, done: Sequence[Compared]) -> Iterator[Finding]:
    for op, why in measured.refusals.items():
        message = f"The reference of {op} could not be used in {case.name}: {why}"
        hint = "It takes the op's arguments, and returns or writes what the op does."
        yield unchecked("op-not-compared", message, hint, op)
    covered = {op for each in done for op in each.departure.op.split(", ")}
    if rest := tuple(op for op in measured.calls if op not in {*covered, *measured.refusals}):
        message = f"Only the logits judge {listing(rest)}: there is no reference to compare with."
        hint = "Name one in [accuracy] op-references."
        yield Finding("op-not-compared", "note", message, hint=hint, items=rest)


def _drop(
    context: Context,
    case: Case,
    drops: Sequence[Phase],
    compared: Sequence[Compared],
    measured: Measured,
    is_emulated: bool,
) -> Finding:
    logits = " and ".join(phase.complaint for phase in drops)
    departing = [each for each in compared if each.departs]
    if not departing:
        message = f"In {case.name} the patched model departs from its reference, with {logits}."
        agreed = "Each op that was compared agrees with its reference. " if compared else ""
        hint = f"{agreed}Check the patch, its fallbacks, and {listing(sorted(measured.calls))}."
        return Finding("accuracy-drop", "error", message, case.name, hint=hint)
    first, names = departing[0], tuple(each.departure.op for each in departing)
    message = f"In {case.name}, {first}. " + (
        f"The logits have {logits}." if drops else "The logits do not show it."
    )
    if names[1:]:
        message += f" Later: {listing(names[1:])}."
    saved = Path("reproducers", f"{context.target}-{re.sub(r'[^A-Za-z0-9]+', '-', case.name)}.pt")
    hint = f"Correct {names[0]}."
    if example := measured.examples.get(names[0]):
        make_dir(context.out / saved.parent, "Name a writable folder with --out.")
        shutil.copy(example, context.out / saved)
        start = f"kernelgate exec --target {context.target} -- " if is_emulated else ""
        hint += f" With the wheel installed: {start}python -m kernelgate.probes.replay {saved}"
    reproducer = str(saved) if example else ""
    return Finding(
        "accuracy-drop", "error", message, case.name, hint=hint, items=names, reproducer=reproducer
    )
