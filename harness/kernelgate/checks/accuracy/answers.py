"""Scores a model's generated answers, and gates each score against an expected one or a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kernelgate.checks.accuracy.scores import (
    ALPHA,
    fewest_losses,
    highest_failing,
    interval,
    paired_chance,
)
from kernelgate.config.accuracy import HEADLINE
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Finding, Score, Severity
from kernelgate.support.text import count

# vLLM's own relative tolerance. It applies to a metric that does not mark each answer right or
# wrong, and so has no exact binomial test.
_RELATIVE_TOLERANCE = 0.08


@dataclass(frozen=True)
class Gate:
    # The expected scores, by task and metric.
    expected: Mapping[tuple[str, str], float]
    # The allowed drop, in points (`tolerance`) or as a share of the expected score (`relative`).
    # Either one replaces the exact binomial test.
    tolerance: float | None = None
    relative: float | None = None
    is_only_gate: bool = True


def grade(
    name: str, model: str, measured: Sequence[Score], gate: Gate, built_in: bool = False
) -> tuple[tuple[Score, ...], list[Finding]]:
    """Returns the scores with their confidence intervals, and the findings of the gate.

    `built_in` says that kernelgate's own word problems stood in for gsm8k.
    """
    scores, findings = [], []
    for each in measured:
        # Only the name is kept, since a model's folder may lie elsewhere on the next machine.
        score = replace(each, model=Path(model).name)
        if score.right:
            low, high = interval(score.right.count("1"), score.questions)
            score = replace(score, low=low, high=high)
        expected = gate.expected.get((score.task, score.metric))
        if expected is not None and score.task == "gsm8k" and built_in:
            message = f"{name}: the expected score is gsm8k's, and these were other questions."
            findings.append(unchecked("could-not-check", message, "Set KERNELGATE_GSM8K.", name))
        elif expected is not None:
            score, found = _against(name, replace(score, expected=expected), expected, gate)
            findings += found
        scores.append(score)
    have = [(score.task, score.metric) for score in scores]
    for task, metric in (key for key in gate.expected if scores and key not in have):
        message = f"{name}: {task} has no metric {metric!r}."
        hint = f"Use one of: {', '.join(m for t, m in have if t == task)}."
        findings.append(unchecked("could-not-check", message, hint, name))
    can_fail = any(score.smallest_drop is not None for score in scores)
    if scores and not can_fail and (gate.is_only_gate or gate.expected):
        why = "No score on so few questions would fail" if gate.expected else "No score is expected"
        findings.append(cannot_fail(name, why, "warning"))
    return tuple(scores), list(dict.fromkeys(findings))


class Paired(NamedTuple):
    """Scores beside those of another run. `changes` is empty if the two share no questions."""

    scores: tuple[Score, ...]
    changes: str
    drops: list[Finding]


def pair(
    name: str, scores: Sequence[Score], others: Sequence[Score], whose: str, hint: str
) -> Paired:
    """Compares two runs' answers question by question, with McNemar's exact test."""
    marks = {(each.task, each.metric, each.sample): each.right for each in others}
    graded, changes, drops = [], "", []
    for score in scores:
        theirs = marks.get((score.task, score.metric, score.sample), "")
        if theirs and len(theirs) == len(score.right):
            both = list(zip(theirs, score.right, strict=True))
            lost, gained = both.count(("1", "0")), both.count(("0", "1"))
            changes = f"{lost} lost and {gained} gained"
            if (needed := fewest_losses(gained)) <= theirs.count("1"):
                least = (needed - gained) / score.questions
                score = replace(score, smallest_drop=min(least, score.smallest_drop or least))
            if (chance := paired_chance(lost, gained)) <= ALPHA:
                message = (
                    f"{name}: {describe([score])}. Against {whose} that is {changes}, "
                    f"which chance would give with p = {chance:.1g}."
                )
                items = (identity(score),)
                drops.append(make_finding("accuracy-drop", message, name, hint=hint, items=items))
        graded.append(score)
    return Paired(tuple(graded), changes, drops)


def exact_matches(scores: Sequence[Score], reference: Sequence[Score]) -> dict[str, float]:
    """Returns a variant's metrics for the headline score of each side that has one."""
    sides = {"exact_match": scores, "reference_exact_match": reference}
    return {name: s.value for name, each in sides.items() for s in each if s.metric == HEADLINE}


def cannot_fail(name: str, why: str, severity: Severity) -> Finding:
    message = f"{name}: the gate on generated answers cannot fail. {why}."
    hint = "Give it `expected` or a baseline, and enough questions that the model gets right."
    return make_finding("gate-cannot-fail", message, name, hint=hint, level=severity)


def _against(name: str, score: Score, expected: float, gate: Gate) -> tuple[Score, list[Finding]]:
    share = gate.relative if score.right or gate.relative is not None else _RELATIVE_TOLERANCE
    tolerance = gate.tolerance
    if tolerance is None and share is not None:
        tolerance = share * abs(expected)
    if score.right:
        failing = highest_failing(score.questions, expected, tolerance)
        if failing is None:
            return score, []
        least = expected - failing / score.questions
        fails = score.right.count("1") <= failing
    else:
        least = tolerance or 0
        fails = not abs(score.value - expected) <= least
    score = replace(score, smallest_drop=least)
    message = f"{name}: {describe([score])}."
    hint = "Find what changed. If the new score is right, change the expected one."
    finding = make_finding("accuracy-drop", message, name, hint=hint, items=(identity(score),))
    return score, [finding] if fails else []


def identity(score: Score) -> str:
    """Returns the text by which a baseline recognises an accuracy drop.

    The text includes the score, so a drop in the baseline accepts the same score and no lower one.
    """
    return f"{score.task} {score.metric} {score.value:.4g}"


def describe(scores: Sequence[Score], reference: float | None = None) -> str:
    """Describes the scores that have an expected value.

    If none has, the scores of the headline metric are described, or else the first score.
    """
    shown = [score for score in scores if score.expected is not None]
    shown = shown or [score for score in scores if score.metric == HEADLINE] or list(scores[:1])
    return "; ".join(_describe(score, reference) for score in shown)


def _describe(score: Score, reference: float | None) -> str:
    def figure(value: float) -> str:
        return f"{value:.1%}" if score.right else f"{value:.4g}"

    is_headline = (score.task, score.metric) == ("gsm8k", HEADLINE)
    name = "exact match" if is_headline else f"{score.task} {score.metric}"
    parts = [f"{name} {figure(score.value)} on {count(score.questions, 'question')}"]
    if score.low is not None and score.high is not None:
        parts[0] += f" (95% interval {figure(score.low)} to {figure(score.high)})"
    if reference is not None and is_headline:
        parts.append(f"reference {figure(reference)}")
    if score.expected is not None:
        parts.append(f"expected {figure(score.expected)}")
    if (drop := score.smallest_drop) is not None:
        size = f"{drop * 100:.1f} points" if score.right else f"{drop:.4g}"
        parts.append(f"a drop of {size} would show")
    return ", ".join(parts)
