"""The recording of aten's ops holds cases that any torch can repeat, and their answers compare."""

import pytest

from host import compare, recordings

TENSOR = {"dtype": "float32", "shape": [2, 3], "strides": [3, 1], "values": [0, 9.0, 1.0]}
GOOD, REFUSED = {"gives": [TENSOR]}, {"raises": "RuntimeError"}


@pytest.mark.parametrize(
    ("real", "virtual", "difference"),
    [
        (GOOD, GOOD, None),
        (REFUSED, REFUSED, None),
        (REFUSED, GOOD, compare.ACCEPTED),
        (GOOD, REFUSED, "refused here alone"),
        (REFUSED, {"raises": "IndexError"}, "another exception"),
        (GOOD, {"gives": [TENSOR | {"strides": [1, 2]}]}, "other strides"),
        (GOOD, {"gives": [TENSOR | {"dtype": "float16"}]}, "another result"),
        (GOOD, {"gives": [TENSOR | {"values": [0, 9.0, 1.01]}]}, "other values"),
    ],
)
def test_each_kind_of_difference_is_told_apart(real, virtual, difference):
    assert compare.aten_difference({"op": "add", "dtype": "float32"}, real, virtual) == difference


@pytest.mark.emulates
def test_elementwise_ops_on_floats_get_the_recorded_answers():
    recording = recordings.load("aten")
    ops = "add.Tensor", "exp", "sigmoid", "where.self", "silu"
    cases = enumerate(recording["cases"])
    chosen = [at for at, case in cases if case["op"] in ops and case["dtype"] == "float32"]
    assert len(chosen) >= 30
    assert compare.differences("aten", recording, chosen) == []
