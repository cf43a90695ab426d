"""Compares a model's generated answers with the baseline's, question by question."""

from dataclasses import replace

from kernelgate.checks.accuracy import answers
from kernelgate.report.model import Cell, Finding, Report, Variant


def paired(cell: Cell, baseline: Report) -> Cell:
    before = {
        variant.name: variant
        for old in baseline.cells
        if (old.target, old.check) == (cell.target, cell.check)
        for variant in old.variants
    }
    findings, variants = list(cell.findings), []
    for variant in cell.variants:
        if variant.scores and variant.name in before:
            variant, findings = _compare(variant, before[variant.name], findings)
        variants.append(variant)
    return replace(cell, variants=tuple(variants), findings=tuple(findings))


def _compare(now: Variant, was: Variant, findings: list[Finding]) -> tuple[Variant, list[Finding]]:
    models = {score.model for score in now.scores}
    earlier = [score for score in was.scores if score.model in models]
    hint = "Find what changed. If the new answers are right, renew the baseline."
    scores, changes, drops = answers.pair(now.name, now.scores, earlier, "the baseline", hint)
    said = f"; {changes} since the baseline" if changes else ""
    own = [f for f in findings if (f.code, f.subject) == ("gate-cannot-fail", now.name)]
    if any(score.smallest_drop is not None for score in scores):
        findings = [finding for finding in findings if finding not in own]
    else:
        why = "The baseline got too few right" if said else "The baseline has other questions"
        # Where logits and ops are compared too, answers are a lesser gate, and this is a note.
        finding = answers.cannot_fail(now.name, why, "warning" if own else "note")
        findings = [*(each for each in findings if each not in own), finding]
    reference = now.metrics.get("reference_exact_match")
    before, after = (answers.describe(each, reference) for each in (now.scores, scores))
    summary = now.summary.replace(before, after) + said
    status = "fail" if drops else now.status
    return replace(now, scores=scores, summary=summary, status=status), [*findings, *drops]
