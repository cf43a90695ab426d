"""report.md."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from urllib.parse import quote

from kernelgate.binary.names import shorten
from kernelgate.render import text
from kernelgate.render.kernels import coverage
from kernelgate.results import Report

_MOST_ITEMS = 50
# An underscore inside a word is no markup, and most names here have one.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def escape(value: str) -> str:
    plain = text.one_line(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", plain)


def to_markdown(report: Report) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(map(escape, row)) for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {line} |" for line in lines)


def _blocks(report: Report) -> Iterator[str]:
    yield f"# {escape(text.title(report))}"
    yield f"**{escape(text.verdict(report))}**"
    labels = {(cell.target, cell.check): text.label(cell) for cell in report.cells}
    yield _table(
        ["check", *report.targets],
        ([check, *(labels.get((t, check), "") for t in report.targets)] for check in report.checks),
    )
    yield escape(text.legend(report))
    yield "\n".join(f"- **{escape(name)}**: {escape(said)}" for name, said in text.details(report))
    if shown := text.findings(report):
        yield "## Findings"
        yield "\n".join(map(_finding, shown))
    if report.comparison:
        yield f"## Since {escape(report.comparison.baseline)}"
        yield "\n".join(f"- {escape(line)}" for line in text.changes(report, _MOST_ITEMS, 120))
    for floors, targets in text.floor_tables(report).items():
        yield f"## Floors on {escape(', '.join(targets))}"
        yield _table(["", "needs", "claims", "set by"], map(astuple, floors))
    if files := coverage(report):
        yield "## Kernels by source file"
        yield _table(
            ["library", "file", *report.targets], ([*key, *row] for key, row in files.items())
        )
    if ops := text.op_table(report):
        yield "## Ops by target"
        yield _table(["op", *report.targets], ([name, *row] for name, row in ops.items()))
    yield f"From: {escape(text.provenance(report))}"


def _finding(shown: text.Shown) -> str:
    finding = shown.finding
    lines = [f"- **{escape(shown.heading)}**: {escape(finding.message)}"]
    if finding.known:
        lines.append(f"  - Known, {escape(finding.known)}")
    elif finding.hint:
        lines.append(f"  - Fix: {escape(finding.hint)}")
    if finding.file:
        lines.append(
            f"  - At {escape(finding.file)}" + (f":{finding.line}" if finding.line else "")
        )
    if shown.log and finding.severity != "note":
        lines.append(f"  - [Log]({quote(shown.log, errors='replace')})")
    if finding.items:
        rest = len(finding.items) - _MOST_ITEMS
        items = ", ".join(escape(shorten(item)) for item in finding.items[:_MOST_ITEMS])
        lines.append(f"  - All: {items}" + (f", and {rest:,} more in report.json" * (rest > 0)))
    return "\n".join(lines)
