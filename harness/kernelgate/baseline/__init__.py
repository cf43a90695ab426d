"""Compares a report with an earlier one."""

from dataclasses import replace

from kernelgate.baseline.changes import list_changes
from kernelgate.baseline.pair import Pair, Side
from kernelgate.baseline.regressions import dropped_sources, lost_kernels, raised_floors
from kernelgate.builder.sources import Sources
from kernelgate.checks.source_search import SourceSearch
from kernelgate.gate import fingerprints
from kernelgate.results import Cell, Change, Comparison, Finding, Report, Severity

# A warning in the baseline does not excuse an error now.
_EXCUSES: dict[Severity, tuple[Severity, ...]] = {
    "error": ("error", "warning"),
    "warning": ("warning",),
    "note": (),
}


def compare(report: Report, baseline: Report, name: str, sources: Sources | None = None) -> Report:
    """Adds the changes and the regressions. `sources` is the project, where it was built here."""
    before = {inventory.target: inventory for inventory in baseline.inventories}
    search = SourceSearch(sources) if sources else None
    changes: list[Change] = []
    added: dict[tuple[str, str], list[Finding]] = {}
    for now in report.inventories:
        if now.target in before:
            pair = Pair(Side(baseline, before[now.target]), Side(report, now), now.target)
            changes += list_changes(pair)
            added[now.target, "build"] = list(dropped_sources(pair, search))
            added[now.target, "symbols"] = list(raised_floors(pair))
            added[now.target, "images"] = list(lost_kernels(pair))
    known = {
        fingerprint
        for cell in baseline.cells
        for finding in cell.findings
        if cell.target in report.targets and not finding.unchecked
        for severity in _EXCUSES[finding.original_severity or finding.severity]
        for fingerprint in fingerprints(cell, replace(finding, severity=severity))
    }
    cells = tuple(_with(cell, added.get((cell.target, cell.check), [])) for cell in report.cells)
    absent = tuple(target for target in report.targets if target not in before)
    comparison = Comparison(name, tuple(changes), tuple(sorted(known)), absent)
    return replace(report, cells=cells, comparison=comparison)


def _with(cell: Cell, findings: list[Finding]) -> Cell:
    """A cell that had nothing to check has something, once the baseline shows what is gone."""
    if not findings or not (cell.evidence or cell.status == "skipped"):
        return cell
    return replace(cell, findings=(*cell.findings, *findings), evidence=cell.evidence or "static")
