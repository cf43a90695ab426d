"""Views of the kernels: coverage by source file, and single kernels by name."""

from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from kernelgate.binary.names import demangle
from kernelgate.results import STATES, Placement, Report


def coverage(report: Report) -> dict[tuple[str, str], list[str]]:
    """Library and source file -> what each target gets of its kernels."""
    files: dict[tuple[str, str], dict[str, list[str]]] = {}
    for library in report.libraries:
        for source, group in groupby(library.kernels or (), attrgetter("source")):
            row, kernels = files.setdefault((library.path, source or "(unknown)"), {}), list(group)
            for target in library.targets:
                row.setdefault(target, []).extend(
                    k.on[target].state for k in kernels if target in k.on
                )

    def cell(states: list[str]) -> str:
        counts = (f"{states.count(state):,} {state}" for state in STATES if state in states)
        return ", ".join(counts) or "not built"

    targets = report.targets
    return {key: [cell(files[key].get(target, [])) for target in targets] for key in sorted(files)}


@dataclass
class Match:
    name: str
    library: str
    source: str
    on: dict[str, Placement] = field(default_factory=dict)


def find_kernels(report: Report, part: str) -> list[Match]:
    """By a part of the readable or the mangled name, whatever its case and spacing."""

    def plain(text: str) -> str:
        return text.lower().replace(" ", "")

    matches: dict[tuple[str, str], Match] = {}
    for library in report.libraries:
        for kernel in library.kernels or ():
            readable = demangle(kernel.name)
            if plain(part) in plain(readable) or part in kernel.name:
                new = Match(readable, library.path, kernel.source)
                match = matches.setdefault((library.path, kernel.name), new)
                match.on |= {t: p for t, p in kernel.on.items() if t in library.targets}
    return sorted(matches.values(), key=lambda match: (match.library, match.name))


def describe_placement(placement: Placement | None) -> str:
    if placement is None:
        return "not built"
    text = f"{placement.state} {placement.image}".strip()
    if placement.state == "native":
        text += f", {placement.registers} regs, {placement.shared_memory or 0:,} B shared"
    return text
