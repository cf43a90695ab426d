"""A branch on an unwritten or racing value is a fault only if it can change something."""

import re

import pytest

from hardware.sanitizer import FOLDER, twins

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("choices")]
SOURCE = twins((FOLDER / "choices.cu").read_text())
NAMES = re.findall(r"^KERNEL\((\w+)\)", SOURCE, re.M)
LOAD = SOURCE.splitlines().index("  return tile[T];") + 1
# What each value reaches, if that is no result.
USES = {"chooses_an_address": "an address"}
USES |= {name: "a branch" for name in NAMES if name.startswith("decides_")}

# The block is narrower than one warp, so each of the other warps loads the same row again.
IN_PLACE = """
    import torch, triton, triton.language as tl
    from triton.language.extra.libdevice import tanh

    @triton.jit
    def cap(row):
        at = tl.arange(0, 32)
        tl.store(row + at, tl.sin(tanh(tl.load(row + at))))

    row = torch.linspace(-3, 3, 32, device="cuda")
    expected = row.tanh().sin()
    cap[(1,)](row, num_warps=8)
    torch.testing.assert_close(row, expected)
"""

RACES = """
KERNEL(keeps_one_racing_value) {
  float* row = (float*)in;
  if (T < 32) row[T] = T;
  float sine = sinf(row[T % 32 + in[64]]);
  asm volatile("" ::"f"(sine));
  if (T == 37 && bad) *out = 1000 * sine;
}
"""


@pytest.fixture(scope="module")
def program(module_shop):
    return module_shop.program(SOURCE, ["compute_90"], "-lineinfo")


@pytest.fixture(scope="module")
def faulty(module_shop, program):
    return module_shop.execute("sm90", program, 1).findings("sm90", "launch")


def test_a_choice_that_is_dropped_is_no_fault(shop, program):
    run = shop.execute("sm90", program, 0)
    run.assert_clean()
    assert run.stdout == "".join(f"{name}\tcudaSuccess\n" for name in NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_choice_that_is_kept_is_a_fault_of_its_load(faulty, name):
    (finding,) = (each for each in faulty if each.subject == name)
    assert (finding.code, finding.line) == ("uninitialised-read", LOAD)
    assert "thread (100, 0, 0)" in finding.message
    assert f"reaches {USES.get(name, 'a result')}" in finding.message


def test_tritons_spare_warps_may_branch_on_a_racing_value(shop):
    shop.python("sm90", IN_PLACE).assert_clean()


def test_a_racing_value_that_is_kept_names_its_own_writer(shop):
    program = shop.program(twins(RACES), ["compute_90"], "-lineinfo")
    seeded = {"KERNELGATE_SEED": "0"}
    shop.execute("sm90", program, 0, env=seeded).assert_clean()
    finding = shop.execute("sm90", program, 1, env=seeded).only("sm90", "launch", "data-race")
    assert "thread (37, 0, 0) of block (0, 0, 0) reads 4 bytes at offset 20" in finding.message
    assert "which thread (5, 0, 0)" in finding.message
