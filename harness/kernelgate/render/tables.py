"""The tables of minimum versions, platforms and ops, as rows of text."""

from collections.abc import Iterator
from dataclasses import astuple

from kernelgate.report.model import Floor, Op, Report

FLOOR_HEADER = ("of", "needs", "claims", "set by")


def floor_tables(report: Report) -> dict[tuple[Floor, ...], list[str]]:
    """Returns each distinct set of minimum versions, with the targets that have it."""
    tables: dict[tuple[Floor, ...], list[str]] = {}
    for inventory in report.inventories:
        if inventory.floors:
            tables.setdefault(inventory.floors, []).append(inventory.target)
    return tables


def floor_rows(report: Report) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    for floors, targets in floor_tables(report).items():
        yield ", ".join(targets), list(map(astuple, floors))


def platform_tables(report: Report) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Yields the header and rows of each table of platforms against values.

    Targets with the same results share one table.
    """
    tables: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for cell in report.cells:
        if cell.check == "platforms" and cell.variants:
            marks = {"fail": "FAIL: "}
            said = tuple((v.name, marks.get(v.status, "") + v.summary) for v in cell.variants)
            tables.setdefault(said, []).append(cell.target)
    for said, targets in tables.items():
        rows: dict[str, dict[str, str]] = {}
        for name, summary in said:
            platform, _, value = name.partition(": ")
            rows.setdefault(platform, {})[value] = summary
        values = list(dict.fromkeys(v for row in rows.values() for v in row if v)) or [""]
        lines = [
            [name, *(row.get(v) or row.get("", "") for v in values)] for name, row in rows.items()
        ]
        yield [f"platform on {', '.join(targets)}", *values], lines


def op_table(report: Report) -> dict[str, list[str]]:
    """Returns each op's state on each target. The result is empty if no libraries loaded."""
    tables = {
        i.target: {op.name: op for op in i.ops} for i in report.inventories if i.ops is not None
    }
    return {
        name: [
            _op_state(tables[target].get(name)) if target in tables else "not loaded"
            for target in report.targets
        ]
        for name in sorted({name for ops in tables.values() for name in ops})
    }


def op_rows(report: Report) -> list[list[str]]:
    return [[name, *row] for name, row in op_table(report).items()]


def _op_state(op: Op | None) -> str:
    if op is None:
        return "absent"
    if op.kind == "function":
        return "function"
    keys = ("any device" if key.startswith("Composite") else key for key in op.impls)
    return (", ".join(dict.fromkeys(keys)) or "no impl") if op.schema else "no schema"
