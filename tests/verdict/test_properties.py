"""Seeded mixes of troubles, allowances and baselines, in each way to run a test suite."""

from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from troubles import Suite, allow, outcomes

pytestmark = pytest.mark.compiles
# Each trouble has its source in test number n, and an allowance that names nothing else.
LAUNCHES = {
    "race": ("assert gpu.run_races_{n}(1) == 42", allow("data-race", "races_{n}")),
    "refusal": ("gpu.run_crowded_{n}(1)", allow("launch-limit", "crowded_{n}")),
    "unrun": ("gpu.run_lacked_{n}(0)", allow("not-emulated", "lacked_{n}")),
}
ENDINGS = {
    "wrong": ("assert gpu.run_doubles(1) == 7", allow("command-failed", "test_{n}")),
    "crash": ("os.abort()", allow("command-failed", "test_{n}")),
    "unknown": ("assert gpu.run_lacked_{n}(1) == 42", allow("not-emulated", "lacked_{n}")),
    "skip": ("pytest.skip()", allow("not-judged", "test_{n}")),
}
FAULTS = {"race", "refusal", "wrong", "crash"}


@dataclass(frozen=True)
class Trouble:
    test: int
    kind: str
    accepted_by: str | None


@st.composite
def suites(draw):
    """Returns how many tests there are, and their troubles. Only the last test may crash."""
    size, troubles = draw(st.integers(1, 4)), []
    # Most troubles are accepted, so that an example often turns on a single one.
    ways = st.sampled_from(["allowance", "baseline", "allowance", "baseline", None])
    for n in range(size):
        endings = [None, *(kind for kind in ENDINGS if kind != "crash" or n == size - 1)]
        ending = draw(st.sampled_from(endings))
        # Accepting a test accepts its unrun kernel, and `unknown` launches the same kernel.
        kinds = [k for k in LAUNCHES if k != "unrun" or ending not in ("unknown", "skip")]
        launches = draw(st.lists(st.sampled_from(kinds), max_size=2, unique=True))
        troubles += [Trouble(n, kind, draw(ways)) for kind in [*launches, ending] if kind]
    return size, troubles


def source_of(size, troubles):
    lines = []
    for n in range(size):
        lines += [f"def test_{n}():", "    assert gpu.run_doubles(1) == 42"]
        lines += [
            f"    {(LAUNCHES | ENDINGS)[t.kind][0].format(n=n)}" for t in troubles if t.test == n
        ]
    return "\n".join(lines)


def check(suite, way, size, troubles):
    old = [each for each in troubles if each.accepted_by == "baseline"]
    baseline = suite.test(source_of(size, old), way=way) if old else None
    allowed = [each for each in troubles if each.accepted_by == "allowance"]
    allowances = "".join((LAUNCHES | ENDINGS)[t.kind][1].format(n=t.test) for t in allowed)
    run = suite.test(source_of(size, troubles), way=way, allow=allowances, baseline=baseline)

    unaccepted = {each.kind for each in troubles if not each.accepted_by}
    # A skip is a trouble only where the baseline passed that test, or no other test is left.
    is_all_skipped = sum(each.kind == "skip" for each in troubles) == size
    is_unchecked = is_all_skipped or unaccepted - (set() if baseline else {"skip"})
    expected = 1 if unaccepted & FAULTS else 3 if is_unchecked else 0
    assert run.code == expected, run.stdout + run.stderr
    for n, outcome in enumerate(outcomes(run).values()):
        own = [each for each in troubles if each.test == n]
        is_clean = all(t.kind == "unrun" or (t.kind in LAUNCHES and t.accepted_by) for t in own)
        assert (outcome == "passed") == is_clean, (n, run.stdout)


@pytest.mark.parametrize(("way", "examples"), [("exec", 30), ("pytest", 15), ("run", 6)])
def test_exit_0_means_all_is_checked_or_accepted_and_exit_1_a_fault(shop, way, examples):
    suite = Suite(shop)

    @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=HealthCheck)
    @given(suites())
    def holds(example):
        check(suite, way, *example)

    holds()
