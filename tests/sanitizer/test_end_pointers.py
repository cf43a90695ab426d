"""A pointer to the start of one storage may be meant as the end of the storage before it."""

import numpy as np
import pytest

from emulated import HEAD, attempt

pytestmark = pytest.mark.compiles
# `first`, `second` and `far` each point to the start of a storage that directly follows another.
KERNEL = (
    HEAD
    + """.global .u32 variable;
.entry kernel(.param .u64 first, .param .u64 second, .param .u64 lowest,
              .param .align 8 .b8 padding[488], .param .u64 far) {{
  .reg .b64 a, b, c; .reg .b32 r;
  ld.param.u64 a, [first]; ld.param.u64 b, [second]; ld.param.u64 c, [far];
  {loads}
  ret;
}}"""
)


def parameters_at_fault(*addresses):
    """Loads from each address, and returns the offset of the parameter that each finding names."""
    loads = "\n".join(f"ld.volatile.global.u32 r, [{each}];" for each in addresses)
    lowest, first, second, far = np.zeros((4, 32), np.uint32)
    padding = np.void(bytes(488))
    ended = attempt(KERNEL.format(loads=loads), "kernel", 1, 1, first, second, lowest, padding, far)
    assert ended.how == "done", ended.description
    return [each.parameter for each in ended.result.findings[: ended.result.finding_count]]


def test_reading_on_both_sides_of_a_pointer_is_a_fault():
    assert parameters_at_fault("a+-4", "a") == [0]


@pytest.mark.parametrize("other", ["b", "variable", "c"])
def test_an_end_pointer_is_no_fault_whatever_else_is_read(other):
    assert parameters_at_fault("a+-4", other) == []


def test_an_end_pointer_hides_no_fault_of_another_pointer():
    assert parameters_at_fault("a+-4", "b+-4", "b") == [8]
