"""The table of docs/verdict.md, on hand-made cells. test_cells.py has really compiled cases."""

from dataclasses import replace

import pytest

from kernelgate.report.codes import make_finding
from kernelgate.report.model import Allowance, Cell, TestResult
from kernelgate.verdict.cells import Accepted, as_found, decide

NAME = "test_it.py::test_one"
RACE = make_finding("data-race", "It races.", "racy", tests=(NAME,))
UNRUN = make_finding("not-emulated", "It has no PTX.", "opaque", tests=(NAME,), level="unchecked")
PASSED = TestResult(NAME, "passed")
FAILED = TestResult(NAME, "failed", message="assert 1 == 2")
SKIPPED = TestResult(NAME, "skipped", message="no GPU")
READ_UNRUN = TestResult(NAME, "not judged", "unrun-kernel", "It read uncomputed values.")
ROUNDED = TestResult(NAME, "not judged", "rounding", "It differs in the last bits.")
# A test, the findings that name it, the allowances, and then the test's outcome and the status.
TABLE = {
    "clean": (PASSED, [], [], "passed", "pass"),
    "a fault": (PASSED, [RACE], [], "failed", "fail"),
    "an allowed fault": (PASSED, [RACE], [("data-race", "racy")], "passed", "pass"),
    "another kernel's allowance": (PASSED, [RACE], [("data-race", "other")], "failed", "fail"),
    "a failure": (FAILED, [], [], "failed", "fail"),
    "an allowed failure": (FAILED, [], [("command-failed", "test_one")], "failed", "pass"),
    "a failure after an allowed fault": (FAILED, [RACE], [("data-race", "racy")], "failed", "fail"),
    "a fault in an allowed failure": (FAILED, [RACE], [("command-failed", "test_one")], "failed", "fail"),
    "a failure beside an unrun kernel": (FAILED, [UNRUN], [], "failed", "fail"),
    "an unrun kernel": (PASSED, [UNRUN], [], "passed", "error"),
    "an allowed unrun kernel": (PASSED, [UNRUN], [("not-emulated", "opaque")], "passed", "pass"),
    "an allowance with no subject": (PASSED, [UNRUN], [("not-emulated", "")], "passed", "error"),
    "uncomputed values": (READ_UNRUN, [UNRUN], [], "not judged", "error"),
    "values of an allowed kernel": (READ_UNRUN, [UNRUN], [("not-emulated", "opaque")], "not judged", "pass"),
    "values in an allowed test": (READ_UNRUN, [UNRUN], [("not-judged", "test_one")], "not judged", "pass"),
    "a fault in an allowed test": (READ_UNRUN, [UNRUN, RACE], [("not-judged", "test_one")], "failed", "fail"),
    "rounding beside an allowed kernel": (ROUNDED, [UNRUN], [("not-emulated", "opaque")], "not judged", "error"),
    "a skip": (SKIPPED, [], [], "skipped", "pass"),
    "a skip that used to pass": (replace(SKIPPED, in_baseline="passed"), [], [], "skipped", "error"),
    "the baseline's failure": (replace(FAILED, in_baseline="same"), [], [], "failed", "pass"),
    "a new fault in the baseline's failure": (replace(FAILED, in_baseline="same"), [RACE], [], "failed", "fail"),
}  # fmt: skip


def cell_of(test, findings=(), **more):
    place = {"target": "sm90", "check": "launch", "status": "pass", "evidence": "emulated"}
    return Cell(**place, findings=tuple(findings), tests=(test,), **more)


@pytest.mark.parametrize("row", TABLE)
def test_each_row_gives_its_outcome_and_status_also_when_it_is_decided_again(row):
    test, findings, allowed, outcome, status = TABLE[row]
    accepted = Accepted([Allowance(code=c, subject=s, reason="meant") for c, s in allowed])
    decided = decide(cell_of(test, findings), accepted)
    assert (decided.tests[0].outcome, decided.status) == (outcome, status)
    assert decide(as_found(decided), accepted) == decided


@pytest.mark.parametrize(
    ("test", "status"),
    [(READ_UNRUN, "pass"), (ROUNDED, "pass"), (FAILED, "fail")],
    ids=["uncomputed", "rounding", "failed"],
)
def test_without_emulation_only_a_lack_of_values_is_accepted(test, status):
    assert decide(cell_of(test, emulation_off=True), Accepted()).status == status
