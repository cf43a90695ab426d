"""Which sizes of a call change together, and what becomes of its index tensors."""

import pytest

from kernelgate.probes.vary.op_calls import ListGiven, NumberGiven, OpCall, TensorGiven, TextGiven
from kernelgate.probes.vary.sizes import MAX_ELEMENTS, Sizes


def call(*arguments):
    """A tuple is a tensor's shape, a list an index tensor's values, and a number itself."""

    def given(each):
        if isinstance(each, int):
            return NumberGiven(each)
        shape = each if isinstance(each, tuple) else (len(each),)
        dtype, values = ("float32", ()) if isinstance(each, tuple) else ("int64", tuple(each))
        return TensorGiven(dtype, shape, tuple(range(len(shape))), "cuda", values)

    return OpCall("tiny::op", tuple(map(given, arguments)))


def changed(original, size, new):
    sizes = Sizes(original)
    return sizes.call_with(sizes.original | {size: new})


@pytest.mark.parametrize(
    ("before", "size", "new", "after"),
    [
        ([(4, 64), (4, 64), (64,)], 64, 33, [(4, 33), (4, 33), (33,)]),
        ([(4, 64), (4, 64), (64,)], 4, 0, [(0, 64), (0, 64), (64,)]),
        ([(4, 64), (4, 128)], 64, 7, [(4, 7), (4, 14)]),
        ([(5, 3, 16), (5, 48), 240], 16, 1, [(5, 3, 1), (5, 3), 15]),
        ([(5, 96), 32], 96, 7, [(5, 224), 32]),
        ([(5, 1), (1,)], 5, 3, [(3, 1), (1,)]),
        ([(2, 16), [30, 99], (100, 16)], 100, 3, [(2, 16), [0, 1], (3, 16)]),
        ([(3, 16), [9, 9, -1], (100, 16)], 100, 3, [(3, 16), [2, 2, -1], (3, 16)]),
        ([(10, 16), [0, 4, 10], (2, 16)], 10, 7, [(7, 16), [0, 3, 7], (2, 16)]),
        ([(10, 16), [0, 4, 10], (2, 16)], 2, 1, [(10, 16), [0, 10], (1, 16)]),
        ([(11, 16), [0, 4, 11], 7, 1], 11, 33, [(33, 16), [0, 16, 33], 17, 1]),
        ([(2, 50, 8), (2, 7, 8), [40, 5]], 7, 31, [(2, 50, 8), (2, 31, 8), [0, 1]]),
    ],
)
def test_what_agreed_stays_in_agreement(before, size, new, after):
    assert changed(call(*before), size, new) == call(*after)


def test_no_more_is_appended_to_a_cache_than_it_holds():
    assert changed(call((2, 50, 8), (2, 7, 8), [40, 5]), 7, 127) is None


@pytest.mark.parametrize("rows", [0, 1])
def test_a_call_with_no_room_for_its_indices_is_left_out(rows):
    assert changed(call((2, 16), [30, 99], (100, 16)), 100, rows) is None


def test_each_free_size_is_tried_within_the_limit():
    sizes = Sizes(call((5, 4096 * 4)))
    made = [sizes.call_with(each) for each in sizes.variations()]
    rows = {each.tensors[0].shape[0] for each in made if each}
    assert {0, 1, 3, 4, 6, 31, 33, 257} <= rows
    assert max(each.elements for each in made if each) <= MAX_ELEMENTS


def test_what_cannot_be_made_again_says_why():
    assert "object" in OpCall("a::b", (ListGiven((TextGiven(""),)),)).obstacle
    assert "object" in OpCall("a::b(); c", ()).obstacle
    assert "addresses" in call([2**46]).obstacle
    assert not call((2, 3), 2**63 - 1).obstacle
