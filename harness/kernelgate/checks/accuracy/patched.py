"""Compares a Hugging Face model, with the project's ops patched in, with its reference."""

from collections.abc import Iterator
from dataclasses import replace

from kernelgate.checks.accuracy import answers, comparison, runs
from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions import devices, emulated
from kernelgate.config.accuracy import Accuracy, Case
from kernelgate.probes.ipc.client import Probed, run_probe
from kernelgate.probes.ipc.messages import ACCURACY, AccuracyAnswer, AccuracyRequest, CaseAnswer
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import Finding, Variant, status_of
from kernelgate.support.files import scratch_dir
from kernelgate.virtual.host.record import Record


def evaluate(context: Context, settings: Accuracy) -> Iterator[runs.Run]:
    env = runs.variables(context, settings.requires, settings.env)
    with scratch_dir() as scratch:
        with devices.on_a_gpu(context, env, settings.timeout) as (variables, virtual):
            request = AccuracyRequest(
                model=runs.request_for(context),
                settings=replace(settings, variants=()),
                capability=context.target.capability,
                virtual=bool(virtual),
                cache=runs.reference_cache(context, settings),
                examples=scratch,
            )
            probed = run_probe(
                ACCURACY, request, variables, context.log, settings.timeout, context.say
            )
        record, answer = virtual or Record(), probed.answer
        findings, variants = runs.obstacles(record), []
        for case in () if runs.are_spoilt(findings) else settings.cases:
            own = answer.cases.get(case.name, CaseAnswer())
            variant, found = _variant(context, settings, case, answer, own, record.is_emulated)
            if own.scores is None:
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
    # If the probe's process ended early, the cases that it had not reached are not to blame.
    return end if probed.answer.case in (None, case.name) else replace(end, in_subject=False)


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
    judged = comparison.judge(context, case, reference, measured, answer.routes, is_emulated)
    if not judged.metrics:
        return Variant(case.name, "error", judged.summary), judged.findings
    findings = judged.findings if measured.calls else [runs.not_used(case.name, settings)]
    expected = {("gsm8k", metric): value for metric, value in settings.expected.items()}
    gate = answers.Gate(expected, settings.tolerance, is_only_gate=False)
    scores, found = answers.grade(
        case.name, settings.model, own.scores or (), gate, answer.built_in
    )
    metrics = judged.metrics | answers.exact_matches(scores, reference.scores)
    said = judged.summary, answers.describe(scores, metrics.get("reference_exact_match"))
    summary = "; ".join(filter(None, said))
    variant = Variant(
        case.name, "pass", summary, metrics, calls=measured.calls, ops=judged.ops, scores=scores
    )
    return variant, findings + found
