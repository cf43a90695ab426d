"""The one place where a cell gets its status. docs/verdict.md has the truth table."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from kernelgate.report.codes import RUN_CODES, make_finding
from kernelgate.report.model import (
    SEVERITIES,
    Allowance,
    Cell,
    DoubtCause,
    Finding,
    Status,
    TestCounts,
    TestResult,
    status_of,
)
from kernelgate.support.text import count, listing
from kernelgate.verdict import allowances, fingerprints

IN_BASELINE = "the baseline has it too"
_EMULATION_OFF = "emulation is off"
_BY_KERNELS: tuple[DoubtCause, ...] = ("unrun-kernel", "cpu-stood-in")
_ACCEPTED_WITHOUT_EMULATION: tuple[DoubtCause, ...] = (
    *_BY_KERNELS,
    "cpu-lacks",
    "rounding",
    "memory",
    "too-large",
)
# The causes of an unjudged test that no other finding reports. The cause `None` stands for a test
# that passed in the baseline, and is now skipped.
_UNEXPLAINED: tuple[DoubtCause | None, ...] = ("cpu-lacks", "rounding", "memory", "too-large", None)


@dataclass(frozen=True)
class Accepted:
    """What the user has accepted: the allowances, and the fingerprints of the baseline."""

    allow: Sequence[Allowance] = ()
    known: Collection[str] = frozenset()

    def finding(self, cell: Cell, finding: Finding) -> str:
        """Returns why the finding is accepted, or an empty text."""
        if finding.code in RUN_CODES and not allowances.is_confined_to_tests(finding):
            return ""
        if allowance := allowances.for_finding(self.allow, cell, finding):
            return f"allowed: {allowance.reason}"
        return IN_BASELINE if fingerprints.is_known(cell, finding, self.known) else ""

    def test(self, cell: Cell, code: str, test: TestResult) -> str:
        """Returns why the test's own failure, or its lack of a judgement, is accepted."""
        if allowance := allowances.for_test(self.allow, cell, code, test.name):
            return f"allowed: {allowance.reason}"
        return IN_BASELINE if test.in_baseline == "same" else ""


def as_found(cell: Cell) -> Cell:
    """Returns the cell as its check found it: undoes `decide`, and drops a review's findings."""
    findings = (
        replace(
            finding,
            severity=finding.original_severity or finding.severity,
            unchecked=finding.unchecked or finding.was_unchecked,
            known="",
            original_severity=None,
            was_unchecked=False,
        )
        for finding in cell.findings
        if not finding.from_review
    )
    return replace(cell, findings=tuple(findings))


def decide(cell: Cell, accepted: Accepted) -> Cell:
    """Decides the status of a cell as its check found it, and the outcome of each of its tests."""
    if cell.evidence is None:
        return cell
    reasons = [
        accepted.finding(cell, each) if each.severity != "note" or _is_unrun(each) else ""
        for each in cell.findings
    ]
    judge = _TestJudge(cell, accepted, list(zip(cell.findings, reasons, strict=True)))
    tests = tuple(map(judge.settle, cell.tests))
    findings = [
        _as_note(each, why) if why and each.severity != "note" else each
        for each, why in zip(cell.findings, reasons, strict=True)
    ]
    findings += [*_failures(tests, judge), *_doubts(tests)]
    causes = status_of(each for each in findings if not each.may_follow)
    findings = [_as_note(each) if _follows(each, causes) else each for each in findings]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    counts = Counter(test.outcome.replace(" ", "_") for test in tests)
    return replace(
        cell,
        status=status_of(findings),
        findings=tuple(findings),
        tests=tests,
        test_counts=TestCounts(**counts) if tests else None,
    )


def _is_unrun(finding: Finding) -> bool:
    return finding.code == "not-emulated"


def _as_note(finding: Finding, known: str = "") -> Finding:
    return replace(
        finding,
        severity="note",
        unchecked=False,
        known=known,
        original_severity=finding.severity,
        was_unchecked=finding.unchecked,
    )


def _follows(finding: Finding, causes: Status) -> bool:
    """Returns whether the findings that may have caused `finding` are at least as severe."""
    if not finding.may_follow or finding.severity == "note":
        return False
    return causes == "fail" or (causes == "error" and finding.unchecked)


class _TestJudge:
    """Settles each test by its own result, and by the findings that name it."""

    def __init__(
        self, cell: Cell, accepted: Accepted, findings: Sequence[tuple[Finding, str]]
    ) -> None:
        self._cell, self._accepted = cell, accepted
        # Each maps a test to one entry for each of its faults, or of its kernels that were not run.
        # An entry says why the finding is accepted, or is empty.
        self._faults: dict[str, list[str]] = {}
        self._unrun: dict[str, list[str]] = {}
        self._all_unrun = [why for each, why in findings if _is_unrun(each)]
        for finding, why in findings:
            if _is_unrun(finding) or finding.severity == "error":
                for test in finding.tests:
                    kind = self._unrun if _is_unrun(finding) else self._faults
                    kind.setdefault(test, []).append(why)

    def has_standing_fault(self, test: TestResult) -> bool:
        return not all(self._faults.get(test.name, ()))

    def settle(self, test: TestResult) -> TestResult:
        if self.has_standing_fault(test):
            return replace(test, outcome="failed", known="")
        known = ""
        if test.own == "failed":
            by_fault = self._faults.get(test.name, [""])[0] if test.cause == "finding" else ""
            known = by_fault or self._accepted.test(self._cell, "command-failed", test)
        elif _lacks_judgement(test):
            known = self._accepted.test(self._cell, "not-judged", test) or self._by_cause(test)
        return replace(test, outcome=test.own, known=known)

    def _by_cause(self, test: TestResult) -> str:
        if self._cell.emulation_off and test.cause in _ACCEPTED_WITHOUT_EMULATION:
            return _EMULATION_OFF
        # A test that launched no unrun kernel itself got its values from a fixture or an import.
        kernels = self._unrun.get(test.name, self._all_unrun) if test.cause in _BY_KERNELS else []
        is_loss = test.in_baseline == "passed" and IN_BASELINE in kernels
        return kernels[0] if kernels and all(kernels) and not is_loss else ""


def _lacks_judgement(test: TestResult) -> bool:
    return test.own == "not judged" or (test.own == "skipped" and test.in_baseline == "passed")


def _failures(tests: Sequence[TestResult], judge: _TestJudge) -> Iterator[Finding]:
    """Yields `command-failed` for the tests that failed by themselves."""
    groups: dict[tuple[str, bool], list[TestResult]] = {}
    for test in tests:
        is_explained = judge.has_standing_fault(test)
        if test.own == "failed" and not (test.cause == "finding" and is_explained):
            groups.setdefault((test.known, is_explained), []).append(test)
    for (known, is_explained), failed in groups.items():
        said = listing([f"{test.name} ({test.message})" for test in failed], 2)
        finding = _of_tests(
            "command-failed", f"{count(len(failed), 'test')} failed: {said}", failed
        )
        yield _as_note(finding, known) if known or is_explained else finding


def _doubts(tests: Sequence[TestResult]) -> Iterator[Finding]:
    """Yields `not-judged` for the tests that were not judged, one finding for each cause."""
    groups: dict[tuple[str, str | None], list[TestResult]] = {}
    for test in tests:
        if test.outcome != "failed" and _lacks_judgement(test):
            groups.setdefault((test.known, test.cause), []).append(test)
    for (known, cause), unjudged in groups.items():
        what = "could not be judged" if cause else "passed in the baseline, and skipped here"
        names = listing([test.name for test in unjudged], 3)
        why = unjudged[0].message.rstrip(".")
        message = f"{count(len(unjudged), 'test')} {what}: {names}. Reason: {why}."
        finding = _of_tests("not-judged", message, unjudged)
        finding = replace(finding, may_follow=cause not in _UNEXPLAINED)
        yield _as_note(finding, known) if known else finding


def _of_tests(code: str, message: str, tests: Sequence[TestResult]) -> Finding:
    names = tuple(test.name for test in tests)
    return make_finding(code, message, items=names, tests=names, from_review=True)
