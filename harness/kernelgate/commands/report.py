"""`report`: merges the reports of the parts of a matrix that ran separately."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelgate.checks.selection import shards
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.report.codes import make_finding
from kernelgate.report.evidence import on_real_gpu
from kernelgate.report.model import (
    Cell,
    Comparison,
    Inventory,
    Origin,
    Policy,
    Reached,
    Report,
    status_of,
)
from kernelgate.report.storage import read_report
from kernelgate.verdict.cells import as_found
from kernelgate.verdict.gate import apply_policy

# Where parts share a cell, a failure is never hidden, and a cell that ran beats one that did not.
_STATUS_ORDER = ("skipped", "blocked", "error", "pass", "fail")


def merge(folders: Sequence[Path], out: Path, expected: Sequence[Target] = ()) -> Report:
    """Merges the reports in `folders` into one, and gives it its verdict.

    A folder with no report is a part that died, and fails as a missing cell does.
    """
    parts, dead = dict[Path, Report](), []
    for folder in folders:
        below = sorted(file.parent for file in folder.glob("*/report.json"))
        # A folder that is also the output holds the last merge, beside the parts.
        if folder.is_file() or (
            (folder / "report.json").is_file() and not (below and folder == out)
        ):
            below = [folder]
        parts |= {each: _rebased(read_report(each), each, out) for each in below}
        dead += [] if below else [folder]
    if not parts and not expected:
        raise InputError(f"No report.json in {', '.join(map(str, folders))}. Run a target first.")
    _refuse_mixed_sources(parts)
    reports = list(parts.values())
    policy = _policy(reports, expected)

    chosen: dict[tuple[str, str, str], Cell] = {}
    for cell in _with_shards_joined([cell for report in reports for cell in report.cells]):
        key = cell.environment, cell.target, cell.check
        chosen[key] = max(cell, chosen.get(key, cell), key=_rank)
    names = dict.fromkeys([*policy.environments, *(key[0] for key in chosen)]) or ["default"]
    checks = dict.fromkeys(key[2] for key in chosen) or ["build"]
    cells = [
        chosen.get((environment, target, check)) or _missing(environment, target, check)
        for environment in names
        for target in policy.targets
        for check in checks
    ]
    if not any(finding.code == "missing-cell" for cell in cells for finding in cell.findings):
        cells += [_missing(next(iter(names)), str(each), next(iter(checks))) for each in dead]
    inventories = sorted(
        (i for r in reports for i in r.inventories), key=lambda i: i.ops is not None
    )
    every = sorted((each for r in reports for each in r.libraries), key=lambda e: bool(e.kernels))
    libraries = {(each.environment, each.path, each.targets): each for each in every}
    return apply_policy(
        Report(
            origin=_origin(reports),
            policy=policy,
            cells=tuple(cells),
            comparison=_comparison(reports),
            inventories=_reaching_all(inventories),
            libraries=tuple(libraries.values()),
        )
    )


def _with_shards_joined(cells: Sequence[Cell]) -> Iterator[Cell]:
    groups: dict[object, dict[int, Cell]] = {}
    for cell in cells:
        if not cell.shard:
            yield cell
            continue
        key = cell.environment, cell.target, cell.check, cell.shard.count
        own = groups.setdefault(key, {})
        own[cell.shard.number] = max(cell, own.get(cell.shard.number, cell), key=_rank)
    for own in groups.values():
        yield shards.join([as_found(own[number]) for number in sorted(own)])


def _reaching_all(inventories: Sequence[Inventory]) -> tuple[Inventory, ...]:
    """Returns the last inventory of each target, with all that any part has reached."""
    found: dict[tuple[str, str], Inventory] = {}
    for each in inventories:
        before = found.get(key := (each.environment, each.target), each)
        parts = [one.reached for one in (before, each) if one.reached]
        ops = tuple(sorted({name for part in parts for name in part.ops}))
        kernels = tuple(sorted({name for part in parts for name in part.kernels}))
        known = {name: value for name, value in vars(each).items() if value is not None}
        reached = Reached(ops, kernels) if parts else None
        found[key] = replace(replace(before, **known), reached=reached)
    return tuple(found.values())


def _rank(cell: Cell) -> tuple[bool, int, bool, bool]:
    missing = any(finding.code == "missing-cell" for finding in cell.findings)
    # A part that had no GPU is no failure beside one that had.
    own = [finding for finding in cell.findings if finding.code != "gpu-required"]
    status = status_of(own) if len(own) < len(cell.findings) else cell.status
    return (
        not missing,
        _STATUS_ORDER.index(status),
        on_real_gpu(cell.evidence),
        cell.evidence == "emulated",
    )


def _rebased(report: Report, part: Path, out: Path) -> Report:
    folder = part.parent if part.is_file() else part

    def moved(path: str) -> str:
        return path and os.path.relpath(folder / path, out)

    def rebased(cell: Cell) -> Cell:
        findings = (replace(each, reproducer=moved(each.reproducer)) for each in cell.findings)
        return replace(cell, log=moved(cell.log), findings=tuple(findings))

    return replace(report, cells=tuple(map(rebased, report.cells)))


def _refuse_mixed_sources(parts: dict[Path, Report]) -> None:
    hashes = {report.origin.source_hash: folder for folder, report in parts.items()}
    if len(hashes) > 1:
        first, second = (f"{folder} ({key[:8]})" for key, folder in list(hashes.items())[:2])
        raise InputError(
            f"{first} and {second} come from different sources, and cannot be merged. "
            "Run every target again on the same sources."
        )
    torches: dict[tuple[str, ...], set[str]] = {}
    for report in filter(lambda each: each.origin.torch, parts.values()):
        torches.setdefault(report.environments, set()).add(report.origin.torch.partition("+")[0])
    if mixed := next((sorted(each) for each in torches.values() if len(each) > 1), None):
        raise InputError(
            f"The parts were checked on different torches ({', '.join(mixed)}), and cannot be "
            "merged. Give each torch an [[environment]], or report its parts by themselves."
        )


def _policy(reports: list[Report], expected: Sequence[Target]) -> Policy:
    targets = [*map(str, expected), *(t for r in reports for t in (*r.policy.targets, *r.targets))]
    return Policy(
        targets=tuple(dict.fromkeys(targets)),
        require=tuple(dict.fromkeys(name for r in reports for name in r.policy.require)),
        allow=tuple(dict.fromkeys(each for r in reports for each in r.policy.allow)),
        launches=any(report.policy.launches for report in reports),
        on_gpu=tuple(dict.fromkeys(each for r in reports for each in r.policy.on_gpu)),
        environments=tuple(dict.fromkeys(e for r in reports for e in r.policy.environments)),
    )


def _comparison(reports: list[Report]) -> Comparison | None:
    parts = [report.comparison for report in reports if report.comparison]
    if not parts:
        return None
    without = [t for report in reports if not report.comparison for t in report.targets]
    return Comparison(
        baseline=", ".join(dict.fromkeys(part.baseline for part in parts)),
        changes=tuple(dict.fromkeys(change for part in parts for change in part.changes)),
        known=tuple(sorted({each for part in parts for each in part.known})),
        not_compared=tuple(dict.fromkeys([*without, *(t for p in parts for t in p.not_compared)])),
        statuses=tuple(dict.fromkeys(each for part in parts for each in part.statuses)),
    )


def _origin(reports: list[Report]) -> Origin:
    """Merges the reports' origins.

    The parts may come from several machines, so each field that describes a machine lists all its
    values.
    """
    listed: dict[str, Any] = {
        name: ", ".join(dict.fromkeys(filter(None, (getattr(r.origin, name) for r in reports))))
        for name in ("python", "torch", "toolchain", "host", "gpu")
    }
    return replace(reports[0].origin, **listed) if reports else Origin()


def _missing(environment: str, target: str, check: str) -> Cell:
    finding = make_finding(
        "missing-cell",
        f"No part has this result for {target}: its run died, or never started.",
        hint="Run that target, and merge again.",
    )
    return Cell(
        environment=environment,
        target=target,
        check=check,
        status="fail",
        summary="missing",
        findings=(finding,),
    )
