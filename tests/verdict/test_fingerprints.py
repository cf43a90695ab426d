"""A baseline knows a finding whose library has moved, and stored fingerprints go on matching."""

import pytest

from kernelgate.report.codes import make_finding
from kernelgate.report.model import Cell
from kernelgate.verdict import fingerprints


def cell_with(code, library):
    finding = make_finding(code, "", "fill", library)
    return Cell(
        target="sm90", check="launch", status="fail", evidence="emulated", findings=(finding,)
    )


def is_known(cell, known):
    return fingerprints.is_known(cell, cell.findings[0], known)


@pytest.mark.parametrize(
    ("code", "was", "now", "is_same"),
    [
        ("data-race", "/one/ops.so", "/other/ops.so", True),
        ("data-race", "/one/ops.so", "/one/other.so", False),
        ("data-race", "one/ops.so", "other/ops.so", False),
        ("not-emulated", "/one/ops.so", "/other/other.so", True),
        ("not-emulated", "one/ops.so", "other/other.so", True),
    ],
)
def test_which_part_of_a_librarys_path_counts(code, was, now, is_same):
    known = set(fingerprints.of_baseline(cell_with(code, was)))
    assert is_known(cell_with(code, now), known) == is_same


@pytest.mark.parametrize(
    ("code", "stored"),
    [
        ("data-race", "ebe1cd3aefff9434"),
        ("data-race", "8550e9507b97bbf5"),
        ("not-emulated", "bb6289ba06cc2b6a"),
    ],
)
def test_a_fingerprint_in_a_stored_report_still_matches(code, stored):
    assert is_known(cell_with(code, "/one/ops.so"), {stored})
