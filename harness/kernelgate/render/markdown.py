"""Renders the report as Markdown, for report.md and GitHub's job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from kernelgate.binary.names import shorten
from kernelgate.render import accuracy, tables, text
from kernelgate.render.coverage import tables as coverage_tables
from kernelgate.render.kernels import coverage
from kernelgate.report.model import Report

_MAX_ITEMS = 50
# Matches what must be escaped. An underscore inside a word, as most names have, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def escape(value: str) -> str:
    plain = text.one_line(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", plain)


def to_markdown(report: Report) -> str:
    return "\n\n".join(blocks(report)) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(map(escape, row)) for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {line} |" for line in lines)


def blocks(report: Report, for_summary: bool = False) -> Iterator[str]:
    """Yields the report's Markdown blocks.

    With `for_summary`, the links to logs and the tables of kernels are left out: a job's summary
    has no logs to link to.
    """
    yield f"# {escape(text.title(report))}"
    yield f"**{escape(text.verdict(report))}**"
    parts = text.parts(report)
    for name, part in parts:
        labels = {(cell.target, cell.check): text.label(cell) for cell in part.cells}
        yield _table(
            [name or "check", *part.targets],
            ([check, *(labels.get((t, check), "") for t in part.targets)] for check in part.checks),
        )
    yield escape(text.legend(report))
    yield "\n".join(f"- **{escape(name)}**: {escape(said)}" for name, said in text.details(report))
    if shown := text.findings(report):
        yield "## Findings"
        yield "\n".join(_finding(each, not for_summary) for each in shown)
    for name, part in parts:
        yield from _tables(part, f" ({escape(name)})" if name else "", not for_summary)
    yield f"From: {escape(text.provenance(report))}"


def _tables(report: Report, suffix: str, with_kernels: bool) -> Iterator[str]:
    if report.comparison:
        yield f"## Since {escape(report.comparison.baseline)}{suffix}"
        yield "\n".join(f"- {escape(line)}" for line in text.changes(report, _MAX_ITEMS, 120))
    for name, rows in accuracy.op_tables(report):
        yield f"## Accuracy by op: {escape(name)}{suffix}"
        yield _table(accuracy.OP_HEADER, rows)
    for targets, floors in tables.floor_rows(report):
        yield f"## Minimum versions on {escape(targets)}{suffix}"
        yield _table(tables.FLOOR_HEADER, floors)
    if with_kernels and (files := coverage(report)):
        yield f"## Kernels by source file{suffix}"
        yield _table(
            ["library", "file", *report.targets], ([*key, *row] for key, row in files.items())
        )
    if ran := list(coverage_tables(report, only_lines=not with_kernels)):
        yield f"## Coverage of device code{suffix}"
        yield from (_table(*each) for each in ran)
    if platforms := list(tables.platform_tables(report)):
        yield f"## Platforms{suffix}"
        yield from (_table(*each) for each in platforms)
    if ops := tables.op_rows(report):
        yield f"## Ops by target{suffix}"
        yield _table(["op", *report.targets], ops)


def _finding(shown: text.Shown, with_log: bool) -> str:
    finding = shown.finding
    lines = [f"- **{escape(shown.heading)}**: {escape(finding.message)}"]
    if finding.known:
        lines.append(f"  - Known, {escape(finding.known)}")
    elif finding.hint:
        lines.append(f"  - Fix: {escape(finding.hint)}")
    if tests := text.named_tests(finding, _MAX_ITEMS):
        lines.append(f"  - {escape(tests)}")
    if finding.file:
        lines.append(
            f"  - At {escape(finding.file)}" + (f":{finding.line}" if finding.line else "")
        )
    if with_log and shown.log and finding.severity != "note":
        lines.append(f"  - [Log]({quote(shown.log, errors='replace')})")
    if with_log and finding.reproducer:
        lines.append(f"  - [Reproducer]({quote(finding.reproducer, errors='replace')})")
    if finding.items:
        rest = len(finding.items) - _MAX_ITEMS
        items = ", ".join(escape(shorten(item)) for item in finding.items[:_MAX_ITEMS])
        lines.append(
            f"  - All: {items}" + (f", and {rest:,} more in report.json" if rest > 0 else "")
        )
    if finding.traceback:
        lines.append("  - Traceback:")
        lines += (f"    - {escape(line.strip())}" for line in finding.traceback.splitlines()[1:])
    return "\n".join(lines)
