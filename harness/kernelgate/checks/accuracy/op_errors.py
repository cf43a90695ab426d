"""Judges what the probe measured: the logits in each phase, and each op in each layer."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelgate.checks.accuracy.tolerances import kl_limit
from kernelgate.probes.accuracy.error_stats import ErrorStats, Measure, worst
from kernelgate.probes.ipc.messages import CallSite
from kernelgate.report.model import Departure

# If a layer's output differs by more than this share, the patch may well have changed what the
# layer is meant to compute.
_ANOTHER_JOB = 0.25
# The cap on reported figures, since JSON has no infinity.
_HUGE = 1e30


@dataclass(frozen=True)
class Phase:
    name: str
    kl: float
    noise: float
    limit: float
    tokens: int

    @property
    def departs(self) -> bool:
        return not self.kl <= self.limit

    @property
    def complaint(self) -> str:
        if not math.isfinite(self.kl):
            return f"NaN or infinity in {self.name}"
        return f"a mean KL of {self}"

    def __str__(self) -> str:
        return f"{self.kl:.1e} in {self.name} (limit {self.limit:.1e})"


def phases(
    kl: list[list[float]], noise: list[list[float]], steps: list[int], routes: bool
) -> list[Phase]:
    """Returns the mean KL, the noise and the limit for prefill and for decode.

    `kl` and `noise` have one list for each question, with a value for each token. `steps` says how
    many of each question's last tokens were decoded.

    In a mixture of experts (`routes`), rounding alone now and then picks another expert, which
    changes the rest of that question. So `kl` and `noise` each lose their worst quarter of the
    questions.
    """

    def tokens(questions: list[list[float]], name: str) -> list[float]:
        cuts = [len(each) - count for each, count in zip(questions, steps, strict=True)]
        pairs = zip(questions, cuts, strict=True)
        parts = [part for q, cut in pairs if (part := q[:cut] if name == "prefill" else q[cut:])]
        if routes and len(parts) > 1 and math.isfinite(sum(map(sum, parts))):
            parts = sorted(parts, key=statistics.fmean)[: -math.ceil(len(parts) / 4)]
        return [value for part in parts for value in part]

    everywhere, found = [*tokens(noise, "prefill"), *tokens(noise, "decode")], []
    for name in ("prefill", "decode"):
        if mine := tokens(kl, name):
            own = tokens(noise, name)
            mean, limit = sum(mine) / len(mine), kl_limit(own, everywhere)
            found.append(Phase(name, mean, statistics.fmean(own), limit, len(mine)))
    return found


@dataclass(frozen=True)
class Compared:
    departure: Departure
    measure: Measure
    # The number of layers in which the op departs, and the number in which it was compared.
    layers: tuple[int, int]

    @property
    def departs(self) -> bool:
        return self.departure.departs

    def __str__(self) -> str:
        at, (wrong, every) = self.departure, self.layers
        what = f"the layer that calls {at.op}" if at.whole_layer else at.op
        others = f", and it departs in {wrong - 1} more of its {every} layers" if wrong > 1 else ""
        return (
            f"{what} is the first to depart from its reference: in {at.layer or 'the model'}, "
            f"during {at.phase}, it gives {self.measure}{others}"
        )


def compare_ops(
    rows: Sequence[tuple[CallSite, list[ErrorStats]]], dtype: str, logits_depart: bool
) -> list[Compared]:
    """Compares each op with its reference.

    The op that departs first leads the result. `rows` must be in the order of the calls.
    """
    pooled: dict[tuple[str, int], ErrorStats] = defaultdict(ErrorStats)
    for (op, *_), outputs in rows:
        for index, stats in enumerate(outputs):
            pooled[op, index] += stats
    places: dict[tuple[str, bool], list[tuple[int, str, str, Measure]]] = defaultdict(list)
    for order, ((op, layer, phase, whole), outputs) in enumerate(rows):
        found = [m for i, stats in enumerate(outputs) for m in stats.measures(dtype, pooled[op, i])]
        if found:
            places[op, whole].append((order, layer, phase, worst(found)))
    ranked = []
    for (op, whole), measured in places.items():
        over = [each for each in measured if each[3].excess > 1]
        another_job = whole and any(
            measure.kind != "not finite" and abs(measure.value) > _ANOTHER_JOB
            for *_, measure in over
        )
        # The fp32 logits would show any real fault that a layer's output shows.
        if over and whole and not logits_depart and (another_job or dtype == "fp32"):
            continue
        order, layer, phase, measure = over[0] if over else max(measured, key=lambda e: e[3].excess)
        departure = Departure(
            op=op,
            layer=layer,
            phase=phase,
            kind=measure.kind,
            value=min(measure.value, _HUGE),
            noise=min(measure.noise, _HUGE),
            limit=min(measure.limit, _HUGE),
            departs=bool(over),
            whole_layer=whole,
        )
        layers = len({each[1] for each in over}), len({each[1] for each in measured})
        ranked.append(((not over, another_job, order), Compared(departure, measure, layers)))
    ranked.sort(key=lambda each: each[0])
    # If an op plainly departs, a layer whose job the patch may have changed is no evidence.
    plain = any(each.departs and not doubtful for (_, doubtful, _), each in ranked)
    return [each for (_, doubtful, _), each in ranked if not (doubtful and plain)]
