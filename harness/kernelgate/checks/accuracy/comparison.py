"""Makes the findings and figures of a model's comparison with its reference: logits and ops."""

import math
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelgate.checks.accuracy.op_errors import Compared, Phase, compare_ops, phases
from kernelgate.checks.framework.context import Context
from kernelgate.config.accuracy import Case
from kernelgate.probes.ipc.messages import Measured, Reference
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Departure, Finding
from kernelgate.support.files import make_dir
from kernelgate.support.text import count, listing

# Words for a finding: what departs from its reference, and what to suspect besides its ops.
_PATCH = "patched model", "the patch, its fallbacks"
_ENGINE = "engine", "its attention backend, its other kernels"


class Judged(NamedTuple):
    """The result of a comparison. `metrics` is empty if nothing could be compared."""

    summary: str
    findings: list[Finding]
    metrics: dict[str, float]
    ops: tuple[Departure, ...]


def judge(
    context: Context,
    case: Case,
    reference: Reference,
    measured: Measured,
    routes: bool,
    is_emulated: bool,
    is_engine: bool = False,
) -> Judged:
    if not all(math.isfinite(value) for question in reference.noise for value in question):
        message = f"The reference model itself overflows in {case.name}."
        finding = unchecked("could-not-check", message, "Choose another dtype.", case.name)
        return Judged("the reference overflows", [finding], {}, ())
    both = phases(measured.kl, reference.noise, reference.steps, routes)
    drops = [phase for phase in both if phase.departs]
    compared = compare_ops(measured.op_stats, case.dtype, logits_depart=bool(drops))
    findings = [*_not_compared(case, measured, compared), *_not_compared_in_fp32(case, measured)]
    if drops or any(each.departs for each in compared):
        findings.append(_drop(context, case, drops, compared, measured, is_emulated, is_engine))
    elif case.kv_cache_dtype != "auto" and both[0].kl < both[0].noise / 10 and not is_engine:
        message = f"In {case.name} the model is too exact to have rounded its cache."
        hint = "Make the patch follow its kv_cache_dtype argument."
        findings.append(make_finding("kernels-not-used", message, case.name, hint=hint))
    metrics = {"questions": float(len(measured.kl)), "tokens": sum(p.tokens for p in both)}
    for phase, prefix in zip(both, ("", "decode_"), strict=False):
        values = {"kl": phase.kl, "noise": phase.noise, "kl_limit": phase.limit}
        metrics |= {prefix + name: value for name, value in values.items() if math.isfinite(value)}
    kl = f"KL {' and '.join(map(str, both))}, over {count(int(metrics['tokens']), 'token')}"
    ops = tuple(each.departure for each in compared)
    return Judged(f"{kl}; {_describe_ops(compared)}", findings, metrics, ops)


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
        yield make_finding("op-not-compared", message, hint=hint, items=rest)


def _not_compared_in_fp32(case: Case, measured: Measured) -> Iterator[Finding]:
    refusals = {
        site.op: stats.fp32_refusal
        for site, outputs in measured.op_stats
        for stats in outputs
        if stats.fp32_refusal
    }
    for op, why in refusals.items():
        message = (
            f"In {case.name}, {op} was not compared with its reference in fp32: {why.rstrip('.')}. "
            "So its limit allows for no rounding by the reference."
        )
        hint = "If the op departs by little, make its reference take fp32 inputs too."
        yield make_finding("op-not-compared", message, op, hint=hint, level="note")


def _drop(
    context: Context,
    case: Case,
    drops: Sequence[Phase],
    compared: Sequence[Compared],
    measured: Measured,
    is_emulated: bool,
    is_engine: bool,
) -> Finding:
    logits = " and ".join(phase.complaint for phase in drops)
    departing = [each for each in compared if each.departs]
    if not departing:
        what, others = _ENGINE if is_engine else _PATCH
        message = f"In {case.name} the {what} departs from its reference, with {logits}."
        agreed = "Each op that was compared agrees with its reference. " if compared else ""
        hint = f"{agreed}Check {others}, and {listing(sorted(measured.calls)) or 'the ops'}."
        return make_finding("accuracy-drop", message, case.name, hint=hint)
    first, names = departing[0], tuple(each.departure.op for each in departing)
    message = f"In {case.name}, {first}. " + (
        f"The logits have {logits}." if drops else "The logits do not show it."
    )
    if len(names) > 1:
        message += f" Later: {listing(names[1:])}."
    saved = Path("reproducers", f"{context.target}-{re.sub(r'[^A-Za-z0-9]+', '-', case.name)}.pt")
    hint = f"Correct {names[0]}."
    if example := measured.examples.get(names[0]):
        make_dir(context.out / saved.parent, "Name a writable folder with --out.")
        shutil.copy(example, context.out / saved)
        start = f"kernelgate exec --target {context.target} -- " if is_emulated else ""
        hint += f" With the wheel installed: {start}python -m kernelgate.probes.replay {saved}"
    reproducer = str(saved) if example else ""
    return make_finding(
        "accuracy-drop", message, case.name, hint=hint, items=names, reproducer=reproducer
    )
