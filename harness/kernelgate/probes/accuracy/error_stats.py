"""Error statistics: how far an op's outputs lie from their reference, and how far they may.

`docs/accuracy.md` gives the reasons for the limits.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

# The relative error of one rounding. The figure for fp32 leaves room for long sums and fast math.
ROUNDING = {"fp32": 1e-5, "fp16": 2**-12, "bf16": 2**-9}
# A kernel may round several times where its reference rounds once.
_ROUNDINGS = 3


@dataclass(frozen=True)
class ErrorStats:
    """Sums over the rows of one output, each row scaled to about the same size.

    `exact` is the reference in fp32, and `noise` comes from the reference in the run's dtype.
    """

    rows: int = 0
    # The sums of squares of `exact`, of the op's difference from it, and of the reference's.
    size: float = 0
    error: float = 0
    noise: float = 0
    # The sum of |exact|, and the sums of the op's and the reference's differences from `exact`,
    # each signed so that away from zero is positive.
    mass: float = 0
    drift: float = 0
    noise_drift: float = 0
    # `size`, times the square of one rounding of an output that has under 16 bits.
    coarse: float = 0
    # In an integer output: the rows that differ, and those that differ when the inputs are merely
    # rounded.
    wrong: int = 0
    unsure: int = 0
    # The number of values that are NaN or infinite where the reference's are not.
    broken: int = 0
    # Why the reference could not be run in fp32. If so, `exact` is in the run's dtype, and there is
    # no noise to measure.
    fp32_refusal: str = ""

    def __add__(self, other: "ErrorStats") -> "ErrorStats":
        numbers = vars(self).keys() - {"fp32_refusal"}
        sums = {name: getattr(self, name) + getattr(other, name) for name in numbers}
        return ErrorStats(**sums, fp32_refusal=self.fp32_refusal or other.fp32_refusal)

    def _relative(self, squares: float) -> float:
        return math.sqrt(squares / self.size) if self.size else math.inf if squares else 0.0

    def measures(self, dtype: str, pooled: "ErrorStats | None" = None) -> list["Measure"]:
        """Returns the measures of this output's error, each with its limit.

        `pooled` sums all the op's layers, which is steadier where noise comes in bursts.
        """
        if self.broken:
            return [Measure("not finite", self.broken, 0, 0)]
        rows, pooled = max(self.rows, 1), pooled or self
        if self.wrong or self.unsure:
            unsure = max(self.unsure / rows, pooled.unsure / max(pooled.rows, 1))
            return [Measure("mismatch", self.wrong / rows, unsure, _ROUNDINGS * unsure + 2 / rows)]
        noise = max(self._relative(self.noise), pooled._relative(pooled.noise))
        unit = max(noise, ROUNDING[dtype])
        limit = max(_ROUNDINGS * unit, self._relative(self.coarse))
        found = [Measure("error", self._relative(self.error), noise, limit)]
        if self.mass:
            own, chance = abs(self.noise_drift) / self.mass, math.sqrt(self.error) / self.mass
            room = unit * (0.6 + 4 / math.sqrt(rows)) + 2 * own + 5 * chance
            found.append(Measure("gain", self.drift / self.mass, own, room))
        return found


@dataclass(frozen=True)
class Measure:
    kind: str
    value: float
    noise: float
    limit: float

    @property
    def excess(self) -> float:
        """Returns the value as a multiple of its limit. Over 1, the op departs."""
        return abs(self.value) / self.limit if self.limit else math.inf

    def __str__(self) -> str:
        if self.kind == "not finite":
            return f"{self.value:,.0f} values that are NaN or infinite"
        size, limit = (f"{abs(each) * 100:.2g}%" for each in (self.value, self.limit))
        size = size if abs(self.value) < 0.995 else f"{abs(self.value):.0%}"
        said = {
            "error": f"an error of {size}",
            "gain": f"results {size} too {'large' if self.value > 0 else 'small'}",
            "mismatch": f"other integers in {size} of its rows",
        }
        return f"{said[self.kind]} (limit {limit})"


def worst(measures: Iterable[Measure]) -> Measure:
    """Returns the measure that is furthest over its limit, or the gain that explains it.

    A gain over its limit says more than the error that it causes, if it explains most of that
    error.
    """
    found = list(measures)
    top = max(found, key=lambda each: each.excess)
    gains = [m for m in found if m.kind == "gain" and m.excess > 1 and top.kind == "error"]
    return next((gain for gain in gains if abs(gain.value) > 0.9 * top.value), top)
