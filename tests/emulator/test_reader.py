"""Damaged and oversized PTX is refused in words, whatever is wrong with it."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emulated import HEAD
from isa import forms
from isa.candidates import FAMILIES
from kernelgate.emulator.errors import BadPtxError, LackingError, NotEmulatedError, TooLargeError
from readers import SAMPLE_PTX, translate_ptx

WORDS = re.findall(r"\s+|[\w%$]+|.", SAMPLE_PTX)
FORMS = [form for family in FAMILIES for form in family()]
ODD = st.sampled_from(
    [*set(WORDS), "", "-1", "99999999999999999999", "0f", "\0", "é", '"', "/*", "_", "|"]
)


def kernel(body):
    return f"{HEAD}.entry k(.param .u64 p) {{ .reg .b32 %r<4>; .reg .pred %p; {body} }}".encode()


def refusal(data):
    with pytest.raises(NotEmulatedError) as raised:
        translate_ptx(data)
    return raised.value


def survives(text):
    """Any other exception fails the test."""
    try:
        return translate_ptx(text.encode())
    except NotEmulatedError as error:
        message = str(error)
    assert 0 < len(message) < 400
    assert "\n" not in message
    return None


def test_the_sample_is_sound():
    assert len(translate_ptx(SAMPLE_PTX.encode())) == 1


def test_a_register_may_be_read_that_nothing_writes():
    assert translate_ptx(kernel(".reg .b64 %both; mov.u32 %r1, %tid.x; mov.b64 %both, {%r1, %r2};"))


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(WORDS) - 1), ODD), min_size=1, max_size=3))
def test_any_word_may_be_replaced(changes):
    survives("".join(dict(changes).get(at, word) for at, word in enumerate(WORDS)))


@settings(max_examples=400)
@given(st.sampled_from(FORMS), st.sampled_from(FORMS))
def test_any_instruction_may_have_anothers_operands(first, second):
    survives(forms.write([f"{first.partition(' ')[0]} {second.partition(' ')[2]}"])[0])


def test_it_may_end_anywhere():
    for end in range(0, len(SAMPLE_PTX) - 2, 7):
        assert not survives(SAMPLE_PTX[:end])


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (b"\x7fELF\2\1", BadPtxError, "damaged"),
        (kernel("bra nowhere;"), BadPtxError, "this label is not defined, at 'nowhere'"),
        (kernel("add.u32 %r1, %r9, 1;"), NotEmulatedError, "%r9"),
        (kernel("add.u32 %r1, %r2;"), BadPtxError, "these operands do not fit, at 'add.u32'"),
        (kernel("add.u32.new %r1, %r2, 1;"), LackingError, "the emulator lacks add.u32.new"),
        (kernel("").replace(b"8.7", b"10.0"), LackingError, "PTX 10.0"),
        (kernel(".local .b8 x[99999999];"), TooLargeError, "bytes of local memory"),
        (kernel(".shared .b8 x[9999999][9999999];"), TooLargeError, "bytes in one variable"),
        (kernel("{" * 9999 + "}" * 9999), TooLargeError, "nested braces"),
        (kernel("mov.u32 %r1, " + "(" * 9999 + "1" + ")" * 9999 + ";"), BadPtxError, "brackets"),
        (kernel("trap;" * 600_000), TooLargeError, "the emulator's limit is 500,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, kind, words):
    error = refusal(data)
    assert isinstance(error, kind)
    assert words in str(error)


def test_a_file_past_the_limit_is_not_read():
    assert "536,870,913 bytes of PTX" in str(refusal(bytes(2**29 + 1)))
