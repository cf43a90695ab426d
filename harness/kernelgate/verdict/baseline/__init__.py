"""Compares a report with an earlier one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kernelgate.builder.sources import Sources
from kernelgate.checks.subject.source_search import SourceSearch
from kernelgate.config.environments import is_release
from kernelgate.report.model import (
    Allowance,
    Cell,
    Change,
    Comparison,
    EarlierStatus,
    Finding,
    Report,
)
from kernelgate.verdict import fingerprints
from kernelgate.verdict.baseline.answers import paired
from kernelgate.verdict.baseline.cells import beside, cell_changes
from kernelgate.verdict.baseline.changes import list_changes
from kernelgate.verdict.baseline.pair import Pair, Side
from kernelgate.verdict.baseline.regressions import (
    dropped_overrides,
    dropped_sources,
    lost_kernels,
    raised_floors,
)
from kernelgate.verdict.cells import Accepted, decide


def compare(report: Report, baseline: Report, name: str, sources: Sources | None = None) -> Report:
    """Returns the report with its changes and regressions since the baseline added.

    `sources` is the project's source tree, if the project was built here.
    """
    (environment,) = report.environments
    baseline = _like(baseline, environment)
    before = {inventory.target: inventory for inventory in baseline.inventories}
    search = SourceSearch(sources) if sources else None
    changes: list[Change] = []
    added: dict[tuple[str, str], list[Finding]] = {}
    for now in report.inventories:
        if now.target in before:
            pair = Pair(Side(baseline, before[now.target]), Side(report, now), now.target)
            changes += [replace(each, environment=environment) for each in list_changes(pair)]
            added[now.target, "build"] = list(dropped_sources(pair, search))
            added[now.target, "symbols"] = list(raised_floors(pair))
            added[now.target, "images"] = list(lost_kernels(pair))
            added[now.target, "platforms"] = list(dropped_overrides(pair))
    old_cells = {(c.target, c.check): c for c in baseline.cells if c.target in report.targets}
    cells = []
    for cell in report.cells:
        if old := old_cells.get((cell.target, cell.check)):
            changes += [replace(each, environment=environment) for each in cell_changes(cell, old)]
            cell = beside(cell, old)
        cells.append(_with(paired(cell, baseline), added.get((cell.target, cell.check), [])))
    known = {each for old in old_cells.values() for each in fingerprints.of_baseline(old)}
    # A report with no wheel has no inventory, and its cells are all that there is to compare.
    present = before if report.origin.has_wheels else baseline.targets
    comparison = Comparison(
        name,
        tuple(changes),
        tuple(sorted(known)),
        not_compared=tuple(target for target in report.targets if target not in present),
        statuses=tuple(EarlierStatus(environment, *key, c.status) for key, c in old_cells.items()),
    )
    return replace(report, cells=tuple(cells), comparison=comparison)


def early_verdict(
    allow: Sequence[Allowance], baseline: Report | None, environment: str = "default"
) -> Callable[[Cell], Cell]:
    """Returns a function that decides a cell during the run, as the final verdict will."""
    old_cells = (
        {(c.target, c.check): c for c in _like(baseline, environment).cells} if baseline else {}
    )
    known = frozenset(each for old in old_cells.values() for each in fingerprints.of_baseline(old))

    def decided(cell: Cell) -> Cell:
        old, cell = old_cells.get((cell.target, cell.check)), replace(cell, environment=environment)
        return decide(beside(cell, old) if old else cell, Accepted(allow, known))

    return decided


def cells_of(baseline: Report, check: str, environment: str = "default") -> dict[str, Cell]:
    """Returns the baseline's cells of one check, by target."""
    return {c.target: c for c in _like(baseline, environment).cells if c.check == check}


def _like(baseline: Report, environment: str) -> Report:
    """Returns the part of the baseline that is for `environment`.

    If either side has only the default environment, the baseline's first environment of the same
    kind (release or not) stands in.
    """
    names = [name for name in baseline.environments if is_release(name) == is_release(environment)]
    if environment not in names and names and "default" in (environment, names[0]):
        return baseline.within(names[0]).named(environment)
    return baseline.within(environment)


def _with(cell: Cell, findings: list[Finding]) -> Cell:
    """Adds the findings of the comparison to a cell.

    A skipped cell gets them too, with `static` evidence: it had nothing to check, but the baseline
    shows what is gone.
    """
    if not findings or not (cell.evidence or cell.status == "skipped"):
        return cell
    return replace(cell, findings=(*cell.findings, *findings), evidence=cell.evidence or "static")
