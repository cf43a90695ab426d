"""Exact statistics of right and wrong answers. Every test is one-sided: only a drop counts."""

import bisect
import math
from collections.abc import Callable

# The significance level: how often a statistical test may fail a healthy run.
ALPHA = 0.01


def at_most(successes: int, trials: int, chance: float) -> float:
    """Returns the binomial CDF: the probability of at most `successes` in `trials`."""
    if successes < 0 or successes >= trials or chance in (0, 1):
        return float(successes >= trials * chance)
    hit, miss, whole = math.log(chance), math.log1p(-chance), math.lgamma(trials + 1)
    return sum(
        math.exp(
            whole - math.lgamma(k + 1) - math.lgamma(trials - k + 1) + k * hit + (trials - k) * miss
        )
        for k in range(successes + 1)
    )


def interval(right: int, asked: int) -> tuple[float, float]:
    """Returns the 95% Clopper-Pearson confidence interval for the share of right answers."""

    def where(successes: int, level: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(30):
            middle = (low + high) / 2
            above = at_most(successes, asked, middle) > level
            low, high = (middle, high) if above else (low, middle)
        return low

    return where(right - 1, 0.975) if right else 0.0, where(right, 0.025) if right < asked else 1.0


def highest_failing(asked: int, expected: float, tolerance: float | None) -> int | None:
    """Returns the most right answers that still fail against `expected`, or None if all pass."""

    def passes(right: int) -> bool:
        if tolerance is None:
            return at_most(right, asked, expected) > ALPHA
        return right / asked >= expected - tolerance - 1e-12

    failing = _first(passes, asked + 1) - 1
    return failing if failing >= 0 else None


def paired_chance(lost: int, gained: int) -> float:
    """Returns the one-sided p-value of McNemar's exact test.

    The p-value is the chance of so lopsided a split, if each changed answer is as likely to be
    gained as lost.
    """
    return at_most(gained, lost + gained, 0.5)


def fewest_losses(gained: int) -> int:
    """Returns how many answers must be lost, against `gained`, for McNemar's test to fail."""
    return _first(lambda lost: paired_chance(lost, gained) <= ALPHA, 4 * gained + 64)


def _first(holds: Callable[[int], bool], end: int) -> int:
    return bisect.bisect_left(range(end), True, key=holds)
