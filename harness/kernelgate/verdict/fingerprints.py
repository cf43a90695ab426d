"""Recognises the findings that the baseline has too, by their fingerprints."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from kernelgate.binary.names import stable_path
from kernelgate.report.codes import NOT_RUN_CODES
from kernelgate.report.model import Cell, Finding, Severity
from kernelgate.support.files import digest
from kernelgate.verdict.allowances import is_confined_to_tests

# The severities that a finding in the baseline accepts now. A warning does not accept an error.
_ACCEPTS: dict[Severity, tuple[Severity, ...]] = {
    "error": ("error", "warning"),
    "warning": ("warning",),
    "note": (),
}


def of_baseline(cell: Cell) -> Iterator[str]:
    """Yields the fingerprints of all the findings that a cell of the baseline accepts."""
    for stored in cell.findings:
        finding = replace(
            _portable(stored),
            severity=stored.original_severity or stored.severity,
            unchecked=stored.unchecked or stored.was_unchecked,
        )
        # Each test is compared by itself, in `baseline.cells`.
        if _can_be_known(finding) and not (finding.from_review and finding.tests):
            # A kernel that was not run matches whether it was a note or an unchecked warning.
            stored_as = "warning" if finding.code == "not-emulated" else finding.severity
            for severity in _ACCEPTS[stored_as]:
                for each in _fingerprints(cell, replace(finding, severity=severity)):
                    yield each
                    if finding.excerpts:
                        yield _refined(each, _source_text(finding))
                        places = range(1, _places(cell, finding) + 1)
                        yield from (_refined(each, number) for number in places)


def is_known(cell: Cell, finding: Finding, known: Collection[str]) -> bool:
    """Returns whether the baseline has the finding too.

    A fault at an additional line of the same kernel counts as new.
    """
    if not known or not _can_be_known(finding):
        return False
    if finding.code == "not-emulated":
        finding = replace(finding, severity="warning")

    def has(fingerprint: str) -> bool:
        if fingerprint not in known:
            return False
        if not finding.excerpts or _refined(fingerprint, 1) not in known:
            return True
        # Lines move and are edited, so it is enough that no more lines have the fault than before.
        refinements = _places(cell, finding), _source_text(finding)
        return any(_refined(fingerprint, each) in known for each in refinements)

    # A stored report's fingerprints may use the library's whole path, so both forms are tried.
    if any(all(map(has, _fingerprints(cell, each))) for each in (_portable(finding), finding)):
        return True
    # Some stored baselines do not say how their command failed.
    is_ending = finding.code == "command-failed"
    return is_ending and all(map(has, _fingerprints(cell, replace(finding, subject=""))))


def _portable(finding: Finding) -> Finding:
    """Returns the finding with only that part of its library's path that all machines share.

    A library outside the project, as in a JIT's cache, has another folder on each machine. A kernel
    that was not run is known by its name alone, since its library's file name may change too.
    """
    if finding.code == "not-emulated":
        return replace(finding, library="")
    if os.path.isabs(finding.library):
        return replace(finding, library=os.path.basename(finding.library))
    return finding


def _can_be_known(finding: Finding) -> bool:
    return not finding.unchecked or finding.code in NOT_RUN_CODES or is_confined_to_tests(finding)


def _fingerprints(cell: Cell, finding: Finding) -> set[str]:
    """Returns one fingerprint for each of the finding's items.

    A finding with several items is thus known to the baseline only while it gains no item.
    """
    library, subject = stable_path(finding.library), stable_path(finding.subject)
    # The items of these findings list a fault's consequences. The fault is the same when that list
    # grows.
    consequences = finding.code == "import-error" or (
        finding.code in ("no-image", "hollow-kernel") and subject == library
    )
    faults = (subject,) if consequences else finding.items or (subject,)
    where: tuple[str, ...] = cell.target, cell.check, finding.code, finding.severity, library
    if cell.environment != "default":
        where += (cell.environment,)
    return {digest(where, fault)[:16] for fault in faults}


def _refined(fingerprint: str, detail: object) -> str:
    return digest(fingerprint, detail)[:16]


def _source_text(finding: Finding) -> list[str]:
    return sorted(each.text for each in finding.excerpts)


def _places(cell: Cell, finding: Finding) -> int:
    """Counts the source lines at which the finding's kernel has a fault with this code."""
    alike = (f for f in cell.findings if (f.code, f.subject) == (finding.code, finding.subject))
    return len({(each.file, each.line) for each in alike})
