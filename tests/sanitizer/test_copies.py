"""A copy carries unwritten bytes along, and only a use of them is a fault."""

import re

import pytest

from hardware.sanitizer import FOLDER

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("copies")]
SOURCE = (FOLDER / "copies.cu").read_text()
COPIES = re.findall(r'^  (?:BY_KERNEL\(|copy_and_use\(")(\w+)', SOURCE, re.M)
# Each case, and the kernel that is to blame for it.
CASES = {
    **{f"{name}{end}": "uses" for name in COPIES for end in ("", "_over_zeros")},
    **{name: name for name in re.findall(r'^  (?:COMPUTING\(|run\(")(\w+)', SOURCE, re.M)},
    "to_managed_memory": "uses",
}


@pytest.fixture(scope="module")
def program(module_shop):
    return module_shop.program(SOURCE, ["compute_90a"], "-lineinfo")


def test_no_copy_is_a_fault(shop, program):
    run = shop.execute("sm90", program, 0)
    run.assert_clean()
    assert run.stdout == "".join(f"{name}\tcudaSuccess\n" for name in CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_use_is_the_fault_of_the_kernel_that_makes_it(shop, program, name):
    finding = shop.execute("sm90", program, 1, name).only("sm90", "launch", "uninitialised-read")
    assert finding.subject == CASES[name]
    if CASES[name] == "uses":
        assert "thread (0, 0, 0) of block (0, 0, 0) reads 4 bytes at offset 12" in finding.message
    if name == "copies_a_page":
        assert "copied to the host with no written byte in it" in finding.message
