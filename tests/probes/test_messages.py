"""What passes between a probe and its caller."""

import math
import os

import msgspec
import pytest

from kernelgate.probes.ipc.messages import Failure, LoadAnswer, Loaded, decode, encode
from kernelgate.report.model import Op


def test_an_answer_keeps_its_types_and_a_name_that_is_not_utf8():
    loaded = Loaded((Op(name="a::b"),), (), (os.fsdecode(b"/caf\xe9.so"),))
    answer = LoadAnswer(results=[loaded, Failure(exit=-11)])
    assert decode(encode(answer), LoadAnswer) == answer


def test_a_measurement_may_be_nan_or_infinite():
    first, second = decode(encode([math.nan, math.inf]), list[float])
    assert (math.isnan(first), second) == (True, math.inf)


def test_a_field_of_the_wrong_type_is_refused_where_it_arrives():
    with pytest.raises(msgspec.ValidationError, match="stage"):
        decode('{"stage": 1}', LoadAnswer)
