"""Views of the accuracy check: each op's error, and the KL against the reference's own noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kernelgate.report.model import Cell, Departure, Report, Variant

OP_HEADER = ("op", "calls", "result", "measured", "noise", "limit", "where")
_PHASES = {"": "prefill", "decode_": "decode"}


def _measured(report: Report) -> Iterator[tuple[Cell, Variant]]:
    return ((c, v) for c in report.cells if c.check == "accuracy" for v in c.variants)


def op_tables(report: Report) -> Iterator[tuple[str, list[list[str]]]]:
    """Yields a title for each target and variant, with a row for each op that the model called."""
    for cell, variant in _measured(report):
        rows = [_op_row(each, variant) for each in variant.ops]
        compared = {name for each in variant.ops for name in each.op.split(", ")}
        rows += [
            [name, _calls(number), "not compared", "", "", "", ""]
            for name, number in variant.calls.items()
            if name not in compared
        ]
        if rows:
            yield f"{cell.target} ({cell.evidence}), {variant.name}", rows


def _calls(number: int) -> str:
    return f"{number:,}" if number else "not counted"


def _op_row(op: Departure, variant: Variant) -> list[str]:
    def share(value: float) -> str:
        return f"{value:.0%}" if abs(value) >= 0.995 else f"{value * 100:.2g}%"

    figures = [f"{op.kind} {share(op.value)}", share(op.noise), share(op.limit)]
    return [
        op.op,
        ", ".join(_calls(variant.calls.get(name, 0)) for name in op.op.split(", ")),
        "DEPARTS" if op.departs else "within limit",
        *(["NaN or infinity", "", ""] if op.kind == "not finite" else figures),
        f"{op.layer or 'the model'}{' as a whole' if op.whole_layer else ''}, {op.phase}",
    ]


@dataclass(frozen=True)
class Point:
    """One phase's mean KL, with its noise and limit. `kl` is NaN if a logit was not finite."""

    name: str
    kl: float
    noise: float
    limit: float

    @property
    def is_over(self) -> bool:
        return not self.kl <= self.limit

    def __str__(self) -> str:
        kl = f"{self.kl:.1e}" if math.isfinite(self.kl) else "NaN or infinity"
        return f"{kl} {'over' if self.is_over else 'within'} {self.limit:.1e}"


@dataclass(frozen=True)
class Plot:
    """Points on a logarithmic axis of whole decades."""

    points: list[Point]
    decades: range

    def x(self, value: float) -> float:
        """Returns a value's position on the axis, from 0 to 100. Zero maps to 0, NaN to 100."""
        if not math.isfinite(value) or value <= 0:
            return 0 if value <= 0 else 100
        return round(100 * (math.log10(value) - self.decades[0]) / (len(self.decades) - 1), 2)


def plot(report: Report) -> Plot | None:
    points = [
        Point(
            f"{cell.target} ({cell.evidence}), {variant.name}, {phase}",
            variant.metrics.get(f"{prefix}kl", math.nan),
            variant.metrics.get(f"{prefix}noise", 0),
            variant.metrics[f"{prefix}kl_limit"],
        )
        for cell, variant in _measured(report)
        for prefix, phase in _PHASES.items()
        if f"{prefix}kl_limit" in variant.metrics
    ]
    logs = [math.log10(v) for p in points for v in (p.kl, p.noise, p.limit) if 0 < v < math.inf]
    if not logs:
        return None
    return Plot(points, range(math.ceil(min(logs)) - 1, math.floor(max(logs)) + 2))
