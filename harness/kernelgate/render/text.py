"""The wording that all renderers share."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernelgate.binary.names import shorten
from kernelgate.report import evidence
from kernelgate.report.model import SEVERITIES, Cell, Finding, Report, Status
from kernelgate.support.text import count, listing, without_colour

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")


def one_line(text: str) -> str:
    """Replaces control characters with spaces, so that a name or log line cannot steer a viewer."""
    return _CONTROL.sub(" ", text)


def printable(text: str) -> str:
    """Applies `one_line` to each line of `text`, after removing terminal colour codes."""
    return "\n".join(map(one_line, without_colour(text).expandtabs().split("\n")))


def title(report: Report) -> str:
    return f"kernelgate: {report.origin.subject}" if report.origin.subject else "kernelgate"


def parts(report: Report) -> list[tuple[str, Report]]:
    """Returns the name and the part of the report for each environment.

    The name is empty if there is only the default environment.
    """
    names = report.environments
    return [("" if names == ("default",) else name, report.within(name)) for name in names]


def column(cell: Cell) -> str:
    return cell.target if cell.environment == "default" else f"{cell.target} in {cell.environment}"


def provenance(report: Report) -> str:
    origin = report.origin
    known = {
        "sources ": origin.source_hash[:8],
        "torch ": origin.torch,
        "": origin.toolchain,
        "Python ": origin.python,
        "host ": origin.host,
        "GPU ": origin.gpu,
    }
    return "; ".join(label + value for label, value in known.items() if value)


def word(status: Status) -> str:
    return {"fail": "FAIL", "error": "could not check"}.get(status, status)


def kind(finding: Finding) -> str:
    return "known" if finding.known else "unchecked" if finding.unchecked else finding.severity


def label(cell: Cell) -> str:
    """Returns a cell's label in the grid, such as `pass (static), 2 warnings`."""
    if cell.summary == "missing":
        return "MISSING"
    text = word(cell.status)
    if cell.evidence and cell.status != "error":
        text += f" ({cell.evidence})"
    warnings = sum(f.severity == "warning" and not f.unchecked for f in cell.findings)
    if cell.status == "pass" and any(
        f.original_severity == "error" and f.known for f in cell.findings
    ):
        text = text.replace("pass", "no new failure")
    known = sum(bool(finding.known) for finding in cell.findings)
    text += f", {count(warnings, 'warning')}" if warnings else ""
    return text + (f", {known} known" if known else "")


def count_line(cell: Cell) -> str:
    """Returns a line such as `12 tests: 9 passed, 1 failed, 0 skipped, 2 not judged`.

    The line is empty if the cell has no tests.
    """
    if not (counts := cell.test_counts):
        return ""
    each = (f"{number:,} {name.replace('_', ' ')}" for name, number in vars(counts).items())
    carried = sum(test.carried for test in cell.tests)
    earlier = f"; {carried:,} carried over, and not run" if carried else ""
    return f"{count(len(cell.tests), 'test')}: {', '.join(each)}{earlier}"


def named_tests(finding: Finding, most: int = 3) -> str:
    """Returns a line that names the finding's tests, such as `Test: a.py::test_b`.

    The line is empty if the finding has no tests, or its message already names them.
    """
    if not finding.tests or finding.tests == finding.items:
        return ""
    return f"{'Tests' if finding.tests[1:] else 'Test'}: {listing(finding.tests, most)}"


def legend(report: Report) -> str:
    used = {cell.evidence for cell in report.cells}
    fast = any(f.code == "device-code-not-built" for c in report.cells for f in c.findings)
    depth = "Device code was not built. " if fast or report.origin.mode == "fast" else ""
    return evidence.legend(used) + depth + evidence.overall_caveat(used)


def verdict(report: Report) -> str:
    def targets(*statuses: str) -> str:
        return ", ".join(dict.fromkeys(column(c) for c in report.cells if c.status in statuses))

    if report.exit_code == 1:
        return f"Failed on {targets('fail')}."
    if report.exit_code == 3:
        return f"Nothing failed, but not all could be checked on {targets('error', 'blocked')}."
    counts = Counter(cell.status for cell in report.cells)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"Nothing failed: {counts['pass']} of {len(report.cells)} cells passed{skipped}."


@dataclass(frozen=True)
class Shown:
    """A finding, once for all the targets that have it word for word."""

    finding: Finding
    check: str
    targets: tuple[str, ...]
    log: str

    @property
    def heading(self) -> str:
        finding = self.finding
        where = "; ".join(filter(None, [", ".join(self.targets), self.check, finding.library]))
        return f"{kind(finding)} {finding.code} ({where})".removesuffix(" ()")


def findings(report: Report) -> list[Shown]:
    groups: dict[tuple[str, Finding], list[Cell]] = {}
    for cell in report.cells:
        for finding in cell.findings:
            # A missing target is missing from every row.
            check = "" if finding.code == "missing-cell" else cell.check
            groups.setdefault((check, finding), []).append(cell)
    shown = [
        Shown(finding, check, tuple(dict.fromkeys(map(column, cells))), cells[0].log)
        for (check, finding), cells in groups.items()
    ]
    shown += [Shown(finding, "", (), "") for finding in report.findings]
    return sorted(
        shown, key=lambda s: (SEVERITIES.index(s.finding.severity), not s.finding.unchecked)
    )


def alike(found: Iterable[Finding]) -> list[list[Finding]]:
    """Groups the findings that have the same wording.

    One cause often gives the same words for each of a wheel's libraries.
    """
    groups: dict[object, list[Finding]] = {}
    for each in found:
        words = kind(each), each.code, each.message, each.hint, each.known
        groups.setdefault(words, []).append(each)
    return list(groups.values())


def as_one(group: Sequence[Finding]) -> Finding:
    first = group[0]
    others = {each.library for each in group} - {first.library}
    items = tuple(dict.fromkeys(item for each in group for item in each.items))
    library = first.library + (f" and {len(others)} more" if others else "")
    tests = tuple(dict.fromkeys(test for each in group for test in each.tests))
    return replace(first, library=library, items=items, tests=tests) if group[1:] else first


def details(report: Report) -> Iterator[tuple[str, str]]:
    """Yields a heading and a line on what each cell did, once for all targets that did the same."""
    lines: dict[tuple[str, str], list[str]] = {}
    for check in report.checks:
        for cell in report.cells:
            if cell.check == check and cell.summary not in ("", "missing", "not asked for"):
                # The variants of `platforms` are shown in a table of their own.
                variants = () if check == "platforms" else cell.variants
                texts = (
                    cell.summary,
                    f"arguments: {shlex.join(cell.arguments)}" if cell.arguments else "",
                    count_line(cell),
                    *(f"{v.name}: {v.summary}" for v in variants),
                )
                for text in filter(None, texts):
                    lines.setdefault((check, text), []).append(column(cell))
    for (check, text), targets in lines.items():
        everywhere = set(targets) == set(map(column, report.cells))
        yield (check if everywhere else f"{check} on {', '.join(targets)}"), text


def changes(report: Report, most: int, width: int) -> Iterator[str]:
    """Yields a line for each change since the baseline, once for all targets that share it."""
    if report.comparison is None:
        return
    lines: dict[str, list[str]] = {}
    for change in report.comparison.changes:
        sides = {"lost": change.lost, "gained": change.gained}
        listed = (
            f"{len(names):,} {verb} ({', '.join(shorten(name, width) for name in names[:most])}"
            f"{', …' if len(names) > most else ''})"
            for verb, names in sides.items()
            if names
        )
        said = "; ".join(filter(None, [change.detail, *listed]))
        lines.setdefault(f"{change.what}: {said}", []).append(change.target)
    yield from (f"{', '.join(targets)}: {line}" for line, targets in lines.items())
    if absent := report.comparison.not_compared:
        yield f"{', '.join(absent)}: not in the baseline, so not compared"
    elif not lines:
        yield "no change"
