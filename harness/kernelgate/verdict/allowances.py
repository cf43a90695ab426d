"""Matches findings and tests against the `[[allow]]` entries of the matrix file."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from kernelgate.report.codes import NOT_RUN_CODES, RUN_CODES
from kernelgate.report.model import Allowance, Cell, Finding


def for_finding(allowances: Iterable[Allowance], cell: Cell, finding: Finding) -> Allowance | None:
    """Returns the allowance that accepts a finding, by naming it or each of its tests."""
    own = [each for each in allowances if _applies(each, cell)]
    if direct := next((each for each in own if _names_finding(each, finding)), None):
        return direct
    if not is_confined_to_tests(finding):
        return None
    codes = NOT_RUN_CODES if finding.code == "not-emulated" else ("not-judged",)
    own = [each for each in own if _matches(finding.library, each.library)]
    by_test = [_naming_test(own, codes, test) for test in finding.tests]
    return by_test[0] if all(by_test) else None


def for_test(allowances: Iterable[Allowance], cell: Cell, code: str, test: str) -> Allowance | None:
    """Returns the allowance that accepts a test's `command-failed` or `not-judged`."""
    own = [each for each in allowances if _applies(each, cell) and each.library == "*"]
    return _naming_test(own, (code,), test)


def is_used(allowance: Allowance, cell: Cell) -> bool:
    """Returns whether the allowance names anything in the cell, even if another names it too."""
    return _applies(allowance, cell) and any(
        _names_finding(allowance, finding)
        or (
            allowance.code in (finding.code, "not-judged" if finding.was_unchecked else "")
            and any(_names_test(allowance, test) for test in finding.tests)
        )
        for finding in cell.findings
    )


def is_confined_to_tests(finding: Finding) -> bool:
    """Returns whether the finding is of something unchecked that arose only inside tests."""
    is_unchecked = finding.unchecked or finding.code == "not-emulated"
    return is_unchecked and bool(finding.tests) and not finding.outside_tests


def _applies(allowance: Allowance, cell: Cell) -> bool:
    return bool(allowance.subject) and (not allowance.targets or cell.target in allowance.targets)


def _names_finding(allowance: Allowance, finding: Finding) -> bool:
    if finding.code in NOT_RUN_CODES:
        is_of_kind = allowance.code in (finding.code, "not-judged")
    else:
        is_of_kind = allowance.code == finding.code and not finding.unchecked
    pattern = allowance.subject
    return (
        is_of_kind
        and finding.code not in RUN_CODES
        and _matches(finding.library, allowance.library)
        and (
            _matches(finding.subject, pattern)
            or _matches(finding.file, pattern)
            or all(_matches(item, pattern) for item in finding.items or [finding.subject])
        )
    )


def _naming_test(
    allowances: Iterable[Allowance], codes: Iterable[str], test: str
) -> Allowance | None:
    return next((a for a in allowances if a.code in codes and _names_test(a, test)), None)


def _names_test(allowance: Allowance, test: str) -> bool:
    """Returns whether the allowance's subject matches a test.

    The subject may match the test's file, or its node id or own name, with or without its
    parameters.
    """
    path, bracket, parameters = test.partition("[")
    file, name = path.partition("::")[0], path.rpartition("::")[2]
    names = test, path, file, name, name + bracket + parameters
    return any(_matches(each, allowance.subject) for each in names)


def _matches(text: str, pattern: str) -> bool:
    return text == pattern or fnmatchcase(text, pattern)
