"""Which kernels and source lines ran on each target, over all its checks."""

import itertools
import posixpath
from collections.abc import Iterator, Sequence

from kernelgate.binary.names import shorten
from kernelgate.report.coverage import join_coverage
from kernelgate.report.model import Coverage, Report, SourceCoverage

Rows = list[tuple[str, ...]]
_MAX_ROWS, _MAX_RUNS = 200, 12
_PROOFS = {True: "compared with an SM90", False: "not compared with hardware", None: ""}


def by_target(report: Report) -> dict[str, Coverage]:
    """Returns the merged coverage of each target on which any kernel ran."""
    own = {
        t: [c.coverage for c in report.cells if c.target == t and c.coverage]
        for t in report.targets
    }
    return {target: join_coverage(parts) for target, parts in own.items() if parts}


def _runs(lines: Sequence[int]) -> str:
    """Formats line numbers as ranges, such as `3, 7-9`."""
    grouped = itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    runs = [[line for _, line in group] for _, group in grouped]
    shown = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MAX_RUNS]]
    return ", ".join(shown) + (", …" if runs[_MAX_RUNS:] else "")


def _describe(file: SourceCoverage | None) -> str:
    if file is None:
        return ""
    missed = f"; not {_runs(file.missed)}" if file.ran and file.missed else ""
    return f"{len(file.ran):,} of {len(file.ran) + len(file.missed):,}{missed}"


def tables(report: Report, only_lines: bool = False) -> Iterator[tuple[tuple[str, ...], Rows]]:
    """Yields the header and rows of each coverage table: lines, launches and instructions."""
    targets = by_target(report)
    files = [{each.file: each for each in own.files} for own in targets.values()]
    lines: Rows = [
        (name, *(_describe(own.get(name)) for own in files))
        for name in sorted({name for own in files for name in own})
    ]
    launches: Rows = [
        (shorten(name), *(f"{own.kernels.get(name, 0):,}" for own in targets.values()))
        for name in sorted({name for own in targets.values() for name in own.kernels})
    ]
    instructions: Rows = [
        (name, *(_PROOFS[own.instructions.get(name)] for own in targets.values()))
        for name in sorted({name for own in targets.values() for name in own.instructions})
    ]
    titles = "lines that ran", "launches that ran", "tensor-core and asynchronous instructions"
    for title, rows in zip(titles, (lines, launches, instructions), strict=True):
        more = [(f"and {len(rows) - _MAX_ROWS:,} more in report.json", *[""] * len(targets))]
        if rows and (rows is lines or not only_lines):
            yield (title, *targets), rows[:_MAX_ROWS] + (more if rows[_MAX_ROWS:] else [])


def to_lcov(report: Report) -> dict[str, str]:
    """Returns the text of an lcov file for each target.

    Paths start from the repository's root, and a line that ran has a count of one.
    """
    texts = {}
    for target, own in by_target(report).items():
        lines = []
        for each in own.files:
            path = posixpath.normpath(posixpath.join(report.origin.folder, each.file))
            counts = sorted([*((n, 1) for n in each.ran), *((n, 0) for n in each.missed)])
            lines += [f"TN:{target}", f"SF:{' '.join(path.splitlines())}"]
            lines += [f"DA:{line},{count}" for line, count in counts]
            lines += [f"LF:{len(counts)}", f"LH:{len(each.ran)}", "end_of_record"]
        if lines:
            texts[target] = "\n".join([*lines, ""])
    return texts
