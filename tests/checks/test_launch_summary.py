"""The one line in which a cell sums up a command's launches."""

from collections import Counter

import pytest

from kernelgate.checks.sessions.launch_findings import summary
from kernelgate.virtual.host.record import Gap, Record


@pytest.mark.parametrize(
    ("own", "gaps", "expected"),
    [
        (10, [], "10 launches, all launchable; 7 of them ran"),
        (4, [], "4 launches, all launchable; 7 of the command's 10 ran"),
        (10, [Gap("cuUnknown")], "10 launches, not all judged; 7 of them ran"),
    ],
)
def test_it_claims_no_more_than_was_seen(own, gaps, expected):
    not_run = Counter({("a.so", "other", None): 3})
    record = Record(total=10, ran=Counter({("a.so", "kernel"): 7}), not_run=not_run, gaps=gaps)
    assert summary(record, own) == expected
