"""Each form of each instruction, and seeded random kernels, beside what a real SM90 GPU gave."""

import functools
import re

import numpy as np
import pytest

from emulated import launch
from isa import forms, random_kernels, record
from isa.candidates import FAMILIES
from isa.record import differing, recorded
from kernelgate.emulator.compiled import PtxFile
from workshop import toolkit

pytestmark = pytest.mark.emulates


@pytest.mark.parametrize("family", [each.__name__ for each in FAMILIES])
def test_exact_forms_agree_bit_for_bit(family):
    assert differing((row for row in recorded("exact") if row["family"] == family), launch) == []


def test_they_agree_where_a_warp_computes_one_value_for_all_its_lanes():
    assert (
        differing((row for row in recorded("exact") if row["family"] != "warps"), launch, True)
        == []
    )


@pytest.mark.compiles
def test_the_recording_has_every_form_that_ptxas_takes():
    candidates = list(dict.fromkeys(form for family in FAMILIES for form in family()))
    known = {row["form"] for name in ("exact", "approximate") for row in recorded(name)}
    assert record.accepted([f for f in candidates if f not in known], toolkit() / "bin/ptxas") == []
    assert known <= set(candidates)


def as_numbers(data, kind):
    name = kind.partition("x")[0]
    if name == "bf16":
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(float).ravel()
    return data.view(name.replace("f", "float")).astype(float).ravel()


def bound(form, kind, real):
    """The ISA's bound on the error. Ours is allowed as much again, since the GPU is the reference."""
    opcode, (exponent, mantissa) = form.partition(".")[0], forms.FLOATS[kind.partition("x")[0]]
    if opcode in ("sin", "cos"):
        angles = forms.sample(np.array(forms.column("angle", 0), np.uint32)).view(np.float32)
        return np.where(
            abs(angles) <= np.pi, 2**-20.5, np.where(abs(angles) <= 100 * np.pi, 2**-14.7, 2)
        )
    relative = 2.0**-mantissa * (2 if mantissa > 10 else 1)
    relative = {("tanh", 23): 2**-11, ("tanh", 10): 2**-9}.get((opcode, mantissa), relative)
    relative = 2**-19 if re.search(r"ftz\.f64", form) else relative
    smallest = 2.0 ** (2 - 2 ** (exponent - 1) - mantissa)
    return np.maximum(abs(real) * relative, 2**-22 if opcode == "lg2" else 2 * smallest)


@pytest.mark.parametrize("row", recorded("approximate"), ids=lambda row: row["form"].split()[0])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_approximate_forms_are_within_the_bound(row):
    form = row["form"]
    (kind,), ((output,),) = forms.operands(form, ">"), forms.results([form], launch)
    real = as_numbers(np.frombuffer(bytes.fromhex(row["results"]), np.uint8), kind)
    ours = as_numbers(forms.sample(output).copy(), kind)
    same = (ours == real) | (np.isnan(ours) & np.isnan(real))
    close = np.isfinite(real) & (abs(ours - real) <= bound(form, kind, real))
    assert list(zip(ours[~same & ~close], real[~same & ~close], strict=True)) == []


@pytest.mark.compiles
@pytest.mark.parametrize("part", range(4))
def test_random_kernels_agree(part):
    rows = recorded("random")[part::4]
    ptx = PtxFile(
        record.random_ptx(toolkit() / "bin/nvcc", [int(row["seed"]) for row in rows]).encode()
    )
    run = functools.partial(random_kernels.results, ptx, launch=launch)
    assert [row for row in rows if forms.fingerprint(run(int(row["seed"]))) != row["sha256"]] == []
