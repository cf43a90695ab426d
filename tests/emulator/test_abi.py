"""The structs that C and LLVM share come from one description."""

import pytest

import abi_headers
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.structs import U8, U32, U64, Field, Struct


@pytest.mark.parametrize("name", abi.HEADERS)
def test_the_header_is_current(name):
    assert (abi_headers.FOLDER / name).read_text() == abi_headers.header(name), abi_headers.__doc__


def test_each_struct_is_in_a_header():
    described = {
        each.__name__ for each in Struct.__subclasses__() if each.__module__ == abi.__name__
    }
    assert "Access" in described
    assert described <= set(" ".join(abi.HEADERS.values()).split())


def test_fields_are_laid_out_as_in_c():
    class Padded(Struct):
        flag = Field(U8)
        wide = Field(U64, 2)
        narrow = Field(U32, overlays=True)
        last = Field(U8)

    assert [each.offset for each in Padded.FIELDS.values()] == [0, 8, 8, 24]
    assert Padded.SIZE == 32


def test_a_constant_has_the_order_of_the_description_whatever_the_order_of_its_arguments():
    assert abi.Root(ways=2**32 - 2, offset=8).as_llvm() == ("{i32, i32}", "{i32 8, i32 -2}")


@pytest.mark.parametrize(
    ("values", "wrong"), [({"offset": 8}, "ways"), ({"offset": 8, "ways": 1, "size": 4}, "size")]
)
def test_a_constant_needs_each_field_and_no_other(values, wrong):
    with pytest.raises(TypeError, match=f"missing or unknown: {wrong}"):
        abi.Root(**values)
