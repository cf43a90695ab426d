import io
from pathlib import Path

from markdown_it import MarkdownIt
from rich.console import Console

from kernelgate.render.markdown import to_markdown
from kernelgate.render.terminal import print_report
from kernelgate.results import Cell, Finding, Inventory, Op, Origin, Report

NAME = "<script>f<T*>(a*, b*)|[bold]`x`__y__ ![i](http://h) &amp;"
REPORT = Report(
    origin=Origin(NAME),
    cells=(
        Cell(
            target="sm90",
            check="ops",
            status="fail",
            evidence="host",
            summary=NAME,
            findings=(
                Finding("op-missing", "error", f"{NAME}\n# \x1b[2J", hint=NAME, items=(NAME,)),
            ),
        ),
    ),
    inventories=(Inventory(target="sm90", ops=(Op(NAME),)),),
)


def test_markdown():
    blocks = MarkdownIt("commonmark").enable("table").parse(to_markdown(REPORT))
    inlines = [child for block in blocks for child in block.children or ()]
    assert {child.type for child in inlines} == {"text", "strong_open", "strong_close"}
    assert sum(NAME in child.content for child in inlines) == 6


def test_terminal():
    console = Console(file=io.StringIO(), width=200)
    print_report(REPORT, console, Path("out"))
    shown = console.file.getvalue()
    assert (shown.count(NAME), "\x1b" in shown) == (5, False)
    assert "No kernel ran on a GPU" in shown
