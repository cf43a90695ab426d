"""Prints a short form of the report on the terminal. report.html and report.md have it all."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelgate.render import tables, text
from kernelgate.render.kernels import describe_placement, find_kernels, tell_apart
from kernelgate.report.evidence import on_real_gpu
from kernelgate.report.model import Cell, Report

_COLOURS = {"pass": "green", "fail": "bold red", "error": "yellow", "blocked": "yellow"}
_SEVERITIES = {"error": "bold red", "warning": "yellow", "note": "dim"}
# How many findings of one code to show, by severity.
_MOST = {"error": 8, "warning": 3, "note": 1}
_MAX_OPS = 12
_MAX_KERNELS = 20


def plain(value: str, style: str = "") -> Text:
    return Text(text.one_line(value), style)


def styled_label(cell: Cell) -> Text:
    style = _COLOURS.get(cell.status, "dim")
    return plain(text.label(cell), f"{style} reverse" if on_real_gpu(cell.evidence) else style)


def table(header: Sequence[str], rows: Iterable[Sequence[Text]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        made.add_column(plain(name), overflow="fold")
    for row in rows:
        made.add_row(*row)
    return made


def print_report(report: Report, console: Console, out: Path) -> None:
    console.print(plain(text.title(report), "bold"))
    parts = text.parts(report)
    gap = [""] if parts[1:] else []
    for name, part in parts:
        labels = {(cell.target, cell.check): styled_label(cell) for cell in part.cells}
        rows = (
            [plain(check), *(labels.get((target, check), Text()) for target in part.targets)]
            for check in part.checks
        )
        console.print(table([name or "check", *part.targets], rows), *gap)
    console.print(plain(text.legend(report), "dim"), end="\n\n")
    for name, said in text.details(report):
        console.print(plain(f"{name}: ", "bold") + plain(said), soft_wrap=True)
    _print_floors(parts[0][1], console)
    _print_ops(parts[0][1], console)
    for header, lines in tables.platform_tables(parts[0][1]):
        console.print("", table(header, (list(map(plain, line)) for line in lines)))
    for name, part in parts if report.comparison else ():
        since = f"Since {report.comparison and report.comparison.baseline}"
        console.print(Text("\n") + plain(f"{since} ({name}):" if name else f"{since}:", "bold"))
        for line in text.changes(part, most=2, width=40):
            console.print(plain(f"  {line}"), soft_wrap=True)
    _print_findings(report, console, out)
    style = {0: "bold green", 1: "bold red"}.get(report.exit_code, "bold yellow")
    where = plain(f" The whole report: {out / 'report.html'}", "not bold default")
    console.print(Text("\n") + plain(text.verdict(report), style) + where, soft_wrap=True)


def _print_floors(report: Report, console: Console) -> None:
    """Prints the minimum versions, unless the report is of a local build.

    The minimum versions of a local build mostly come from this machine, and not from a wheel that
    ships.
    """
    for floors, targets in (
        tables.floor_tables(report).items() if report.origin.mode not in ("full", "fast") else ()
    ):
        name = "needs" if tuple(targets) == report.targets else f"needs on {', '.join(targets)}"
        parts = (
            f"{f.name} {f.needs}" + (f" (claims {f.claims})" if f.claims else "") for f in floors
        )
        console.print(plain(f"{name}: ", "bold") + plain("; ".join(parts)), soft_wrap=True)


def print_kernels(report: Report, console: Console, part: str) -> None:
    matches = find_kernels(report, part)
    console.print(
        Text("\n") + plain(f"Kernels with {part!r} in their name: {len(matches):,}", "bold")
    )
    shown = matches[:_MAX_KERNELS]
    for match, name in zip(shown, tell_apart([each.name for each in shown]), strict=True):
        console.print(plain(name, "bold"), soft_wrap=True)
        console.print(
            plain(f"  in {', '.join(filter(None, [match.library, match.source]))}", "dim")
        )
        row = (f"{t}: {describe_placement(match.on.get(t))}" for t in report.targets)
        console.print(plain("  " + " | ".join(row)), soft_wrap=True)
    if rest := matches[_MAX_KERNELS:]:
        console.print(plain(f"and {len(rest):,} more. Give a longer part of the name."))


def _print_ops(report: Report, console: Console) -> None:
    """Prints the table of ops. A long table shrinks to the ops that differ between targets."""
    ops = tables.op_table(report)
    if len(ops) > _MAX_OPS:
        ops = {name: row for name, row in ops.items() if len(set(row) - {"not loaded"}) > 1}
    if ops:
        rows = [list(map(plain, [name, *row])) for name, row in ops.items()]
        console.print("", table(["op", *report.targets], rows[:_MAX_OPS]))
        if rows[_MAX_OPS:]:
            console.print(plain(f"and {len(rows) - _MAX_OPS} more that differ", "dim"))


def _print_findings(report: Report, console: Console, out: Path) -> None:
    seen: Counter[tuple[str, str]] = Counter()
    hidden: Counter[str] = Counter()
    said: set[str] = set()

    def once(line: str, style: str = "") -> None:
        if line not in said:
            console.print(plain(line, style), soft_wrap=True)
        said.add(line)

    for number, shown in enumerate(_across_libraries(text.findings(report))):
        finding = shown.finding
        seen[finding.code, finding.severity] += 1
        if seen[finding.code, finding.severity] > _MOST[finding.severity]:
            hidden[finding.code] += 1
            continue
        if number == 0:
            console.print()
        heading = plain(f"{shown.heading}: ", _SEVERITIES[finding.severity])
        known = f" ({finding.known})" if finding.known else ""
        console.print(heading + plain(finding.message + known), soft_wrap=True)
        if tests := text.named_tests(finding):
            console.print(plain(f"  {tests}"), soft_wrap=True)
        for line in finding.traceback.splitlines():
            console.print(plain(f"  {line}", "dim"), soft_wrap=True)
        if finding.hint and finding.severity != "note":
            once(f"  Fix: {finding.hint}")
        if shown.log and (finding.severity == "error" or finding.unchecked):
            once(f"  Log: {out / shown.log}", "dim")
    if hidden:
        more = ", ".join(f"{number} more {code}" for code, number in hidden.items())
        console.print(plain(f"Not shown: {more}.", "dim"))


def _across_libraries(findings: Sequence[text.Shown]) -> Iterator[text.Shown]:
    places: dict[object, list[text.Shown]] = {}
    for shown in findings:
        places.setdefault((shown.check, shown.targets), []).append(shown)
    merged = {
        (id(group[0]), each[0].check): text.as_one(group)
        for each in places.values()
        for group in text.alike(shown.finding for shown in each)
    }
    for shown in findings:
        if finding := merged.get((id(shown.finding), shown.check)):
            yield replace(shown, finding=finding)
