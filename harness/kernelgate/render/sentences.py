"""Sums up each target's result in one plain sentence."""

import re
from collections.abc import Iterator, Sequence

from kernelgate.render import text
from kernelgate.report.evidence import NO_REAL_GPU, on_real_gpu
from kernelgate.report.model import Cell, Report
from kernelgate.support.text import count

_LONGEST = 300


def sentences(report: Report) -> Iterator[tuple[Cell, str]]:
    """Yields, for each target, the cell that matters most and a sentence on the result."""
    columns: dict[str, list[Cell]] = {}
    for cell in report.cells:
        columns.setdefault(text.column(cell), []).append(cell)
    for name, cells in columns.items():
        cell, said = _about(cells)
        yield cell, f"{name} {said}."


def _about(cells: Sequence[Cell]) -> tuple[Cell, str]:
    def having(*statuses: str) -> list[Cell]:
        return [cell for cell in cells if cell.status in statuses]

    if failed := having("fail"):
        if all(cell.summary == "missing" for cell in failed):
            return failed[0], f"has no result for {_names(failed)}: its run died or never started"
        return failed[0], f"fails {_names(failed)}: {_cause(failed[0])}"
    if unsure := having("error") + having("blocked"):
        return unsure[0], f"could not be checked for {_names(unsure)}: {_cause(unsure[0])}"
    if not (passed := having("pass")):
        skipped = next((c for c in cells if c.summary != "not asked for"), cells[0])
        return skipped, f"was not checked: {_cause(skipped)}"
    findings = [finding for cell in passed for finding in cell.findings]
    known = any(f.known and f.original_severity == "error" for f in findings)
    said = "has no new failure in" if known else "passes"
    said += f" {_names(passed)}" if len(passed) < 5 else f" {len(passed)} checks"
    if warnings := sum(finding.severity == "warning" for finding in findings):
        said += f" with {count(warnings, 'warning')}"
    if skipped_cells := having("skipped"):
        said += f" ({len(skipped_cells)} skipped)"
    if real := [cell for cell in passed if on_real_gpu(cell.evidence)]:
        return real[0], f"{said}, and {_names(real)} ran on a real GPU"
    if emulated := [cell for cell in passed if cell.evidence == "emulated"]:
        return emulated[0], f"{said}, with its kernels emulated, but {NO_REAL_GPU}"
    return passed[0], f"{said}, but {NO_REAL_GPU}"


def _names(cells: Sequence[Cell]) -> str:
    names = [cell.check for cell in cells]
    *first, last = [*names[:2], f"{len(names) - 2} more"] if names[4:] else names
    return f"{', '.join(first)} and {last}" if first else last


def _cause(cell: Cell) -> str:
    reasons = (f.message for f in cell.findings if f.severity == "error" or f.unchecked)
    first = re.split(r"\. (?=[A-Z])", text.one_line(next(reasons, cell.summary)))[0].rstrip(". ")
    # The first word loses its capital if it is a common word, but not if it is a name.
    first = re.sub(
        r"^(The|This|These|An?|It|Its|No|Nothing|In|With)\b", lambda m: m[0].lower(), first
    )
    return f"{first[:_LONGEST]}…" if len(first) > _LONGEST else first or "no reason was recorded"
