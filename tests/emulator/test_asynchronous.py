"""Tensor cores, copies, mbarriers and clusters, against what an SM90 gave."""

import sys

import numpy as np
import pytest

from isa.asynchronous import RISKY, ROWS, TABLE
from workshop import ROOT

pytestmark = pytest.mark.compiles


def table(text):
    return {name: rest for name, *rest in (line.split("\t") for line in text.splitlines())}


def bound(name):
    """Inputs lie between -1 and 1. wgmma keeps fewer digits of a sum of 8-bit floats."""
    types = [each for each in name.partition(",")[0].split(".") if each in ("f16", "f32")]
    if types[0] == "f16":
        return 2**-8
    return 2**-10 if name.startswith("wgmma") and ".e" in name else 2**-20


def test_every_form_agrees_and_only_the_faults_are_findings(shop):
    env = {"PYTHONPATH": f"{ROOT / 'harness'}:{ROOT / 'tests'}"}
    run = shop.execute("sm90", sys.executable, "-m", "isa.asynchronous", env=env)
    real, ours = table(TABLE.read_text()), table(run.stdout)
    assert list(real) == list(ROWS)
    assert {name: row[0] for name, row in ours.items()} == {
        name: row[0] for name, row in real.items()
    }
    for name in (each for each in real if real[each][1]):
        wanted, found = (np.array(each[name][1].split(), float) for each in (real, ours))
        assert np.abs(wanted - found).max() <= bound(name), name
    assert all(real[name][0].startswith("error") for name in RISKY)
    codes = {each.code for each in run.report.cells[0].findings}
    assert codes == {"illegal-address", "misaligned-address", "kernel-trap"}
