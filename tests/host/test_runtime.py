"""The runtime, the driver and NVML on the virtual GPU, against a real SM90's answers."""

import pytest

from host import compare, recordings, runtime_cases


def assert_agreement(recording, chosen, share):
    found = compare.differences("runtime", recording, chosen)
    count = sum(len(recording["answers"][at]["calls"]) for at in chosen)
    assert [row for row in found if row[0] in (compare.ACCEPTED, "a crash")] == []
    assert len(found) <= share * count, found
    return count


@pytest.mark.emulates
def test_two_cases_of_each_kind_get_their_answers():
    assert_agreement(recordings.load("runtime"), range(2 * runtime_cases.KIND_COUNT), 0.01)


@pytest.mark.compiles
@pytest.mark.slow
def test_the_whole_recording_gets_its_answers():
    recording = recordings.load("runtime")
    assert assert_agreement(recording, range(len(recording["cases"])), 0.005) >= 10000


@pytest.mark.parametrize(
    ("real", "virtual", "difference"),
    [
        ([0, 7], [0, 7], None),
        ([1], [0], compare.ACCEPTED),
        ([0], [1], "refused here alone"),
        ([0, 7], [0, 8], "another answer"),
        ([1], [400], "another answer"),
        ([0], None, "a crash"),
    ],
)
def test_each_kind_of_difference_is_told_apart(real, virtual, difference):
    assert compare.runtime_difference("0 cuInit 0", real, virtual) == difference
