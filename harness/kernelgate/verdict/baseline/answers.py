"""Compares a model's generated answers with the baseline's, question by question."""

from dataclasses import replace

from kernelgate.checks.accuracy import answers
from kernelgate.checks.accuracy.scores import ALPHA, fewest_losses, paired_chance
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Cell, Finding, Report, Score, Variant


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
    old = {(s.task, s.metric, s.sample, s.model): s for s in was.scores if s.right}
    scores, drops, said = [], [], ""
    for score in now.scores:
        earlier = old.get((score.task, score.metric, score.sample, score.model))
        if earlier and len(earlier.right) == len(score.right):
            score, lost, gained = _pair(score, earlier)
            said = f"; {lost} lost and {gained} gained since the baseline"
            if (chance := paired_chance(lost, gained)) <= ALPHA:
                drops.append(_drop(now.name, score, f"{lost} lost and {gained} gained", chance))
        scores.append(score)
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
    return replace(now, scores=tuple(scores), summary=summary, status=status), [*findings, *drops]


def _pair(score: Score, earlier: Score) -> tuple[Score, int, int]:
    changes = list(zip(earlier.right, score.right, strict=True))
    lost, gained = changes.count(("1", "0")), changes.count(("0", "1"))
    if (needed := fewest_losses(gained)) <= earlier.right.count("1"):
        least = (needed - gained) / score.questions
        score = replace(score, smallest_drop=min(least, score.smallest_drop or least))
    return score, lost, gained


def _drop(name: str, score: Score, changes: str, chance: float) -> Finding:
    message = (
        f"{name}: {answers.describe([score])}. Against the baseline that is {changes}, "
        f"which chance would give with p = {chance:.1g}."
    )
    hint = "Find what changed. If the new answers are right, renew the baseline."
    items = (answers.identity(score),)
    return make_finding("accuracy-drop", message, name, hint=hint, items=items)
