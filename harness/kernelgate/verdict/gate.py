"""Gives a whole report its verdict. Doing so a second time changes nothing."""

from collections.abc import Iterator
from dataclasses import replace

from kernelgate.checks import CHECKS
from kernelgate.report.codes import REGISTRY, RUN_CODES, make_finding
from kernelgate.report.evidence import on_real_gpu
from kernelgate.report.model import Cell, Change, Comparison, Finding, Report
from kernelgate.verdict.allowances import is_used
from kernelgate.verdict.cells import Accepted, as_found, decide

_WORDS = {"error": "could not check"}


def apply_policy(report: Report) -> Report:
    comparison = report.comparison
    accepted = Accepted(report.policy.allow, frozenset(comparison.known if comparison else ()))
    cells = tuple(decide(_reviewed(report, cell), accepted) for cell in report.cells)
    report = replace(report, cells=cells)
    if comparison:
        others = (each for each in comparison.changes if each.what != "status")
        comparison = replace(comparison, changes=(*_new_statuses(report, comparison), *others))
    return replace(report, findings=tuple(_stale_allowances(report)), comparison=comparison)


def _reviewed(report: Report, cell: Cell) -> Cell:
    """Adds the findings that take the other targets, or the matrix's demands, into account."""
    if cell.evidence is None:
        return cell
    check, added = CHECKS.get(cell.check), list[Finding]()
    if check and check.review:
        added += check.review(report, cell)
    must_use_gpu = check and check.can_use_gpu and cell.target in report.policy.on_gpu
    used_none = check and check.may_use_no_gpu and cell.evidence == "host"
    if must_use_gpu and not used_none and not on_real_gpu(cell.evidence):
        message = f"{cell.target} must run on a real GPU, and this had evidence `{cell.evidence}`."
        added.append(make_finding("gpu-required", message))
    reviewed = (replace(each, from_review=True) for each in added)
    return replace(cell, findings=(*as_found(cell).findings, *reviewed))


def _new_statuses(report: Report, comparison: Comparison) -> Iterator[Change]:
    """Yields a change for each cell whose status is not the baseline's."""
    before = {(e.environment, e.target, e.check): e.status for e in comparison.statuses}
    for cell in report.cells:
        was, now = before.get((cell.environment, cell.target, cell.check)), cell.status
        # The baseline's own errors are accepted, so a cell with only those has not changed.
        if now == "pass" and was in ("fail", "error") and any(f.known for f in cell.findings):
            continue
        is_new = any(f.severity == "error" and f.code not in RUN_CODES for f in cell.findings)
        if was and was != now and "skipped" not in (was, now):
            detail = f"from {_WORDS.get(was, was)} to {_WORDS.get(now, now)}"
        elif is_new or (was != now and now in ("fail", "error")):
            detail = "has a new failure" if now == "fail" else "could not be checked"
        else:
            continue
        if cell.target not in comparison.not_compared:
            detail = f"{cell.check} {detail}"
            yield Change(cell.target, "status", detail=detail, environment=cell.environment)


def _stale_allowances(report: Report) -> Iterator[Finding]:
    """Yields a finding for each allowance that has no subject, or matches nothing.

    An allowance is said to match nothing only once every cell that it could match has run, and
    never for one command or file, or for the tests that arguments or a shard have chosen.
    """
    whole = (cell for cell in report.cells if not cell.arguments and not cell.shard)
    ran = {(cell.target, cell.check) for cell in whole if cell.status in ("pass", "fail")}
    for allowance in report.policy.allow:
        if not allowance.subject:
            message = f"The [[allow]] for {allowance.code} has no subject, so it accepts nothing."
            yield make_finding("stale-allowance", message, hint="Name the kernel or the test.")
            continue
        checks = REGISTRY[allowance.code].checks if allowance.code in REGISTRY else []
        checks = [check for check in checks if CHECKS[check].is_awaited(report.policy)] or checks
        if any(CHECKS[check].takes_arguments for check in checks):
            # The other checks that run kernels give the findings of the launch check too.
            checks = [*checks, *report.policy.kernel_checks]
        # What a review finds on one target depends on the others.
        alone = not any(CHECKS[check].review for check in checks)
        targets = (alone and allowance.targets) or report.policy.targets
        all_ran = all((target, check) in ran for target in targets for check in checks)
        is_whole = all_ran and report.origin.has_wheels
        if is_whole and not any(is_used(allowance, cell) for cell in report.cells):
            message = f"The [[allow]] for {allowance.code} on {allowance.subject} matches nothing."
            yield make_finding("stale-allowance", message, allowance.subject)
