"""Views of the kernels: coverage by source file, and single kernels by name."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from operator import attrgetter
from typing import TypeVar

from kernelgate.binary.names import demangle_all
from kernelgate.report.model import STANDINGS, Placement, Report

MEANINGS: dict[str, str] = {
    "native": "has a cubin",
    "ptx": "is compiled at load",
    "too new": "has only PTX that the named driver cannot compile",
    "hollow": "has an empty body",
    "unknown": "cannot be read",
    "absent": "has no image",
}
_LONGEST_NAME, _START = 160, 90
_Key = TypeVar("_Key", bound=Hashable)


def _counted(report: Report, key: Callable[[str, str], _Key]) -> dict[_Key, list[Counter[str]]]:
    """Counts each target's kernels by state, in groups that `key(library, source)` names."""
    targets, groups = report.targets, dict[_Key, list[Counter[str]]]()
    for library in report.libraries:
        for source, group in groupby(library.kernels or (), attrgetter("source")):
            row = groups.setdefault(key(library.path, source), [Counter() for _ in targets])
            kernels = list(group)
            for counts, target in zip(row, targets, strict=True):
                if target in library.targets:
                    counts.update(k.on[target].standing for k in kernels if target in k.on)
    return groups


def describe_counts(counts: Counter[str]) -> str:
    return (
        ", ".join(f"{counts[state]:,} {state}" for state in STANDINGS if counts[state])
        or "not built"
    )


def coverage(report: Report) -> dict[tuple[str, str], list[str]]:
    """Describes each target's kernel counts, for each library and source file."""
    files = _counted(report, lambda library, source: (library, source or "(unknown)"))
    return {key: list(map(describe_counts, files[key])) for key in sorted(files)}


def by_library(report: Report) -> dict[str, list[Counter[str]]]:
    return _counted(report, lambda library, _: library)


@dataclass
class Match:
    name: str
    library: str
    source: str
    on: dict[str, Placement] = field(default_factory=dict)


def find_kernels(report: Report, part: str) -> list[Match]:
    """Returns the kernels whose demangled or mangled name contains `part`.

    Case and spacing are ignored in the demangled name.
    """

    def plain(text: str) -> str:
        return text.lower().replace(" ", "")

    matches: dict[tuple[str, str], Match] = {}
    for library in report.libraries:
        own = library.kernels or ()
        for kernel, readable in zip(own, demangle_all(k.name for k in own), strict=True):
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
    if placement.needs_driver:
        text += f", cannot run: needs driver {placement.needs_driver}"
    return text


def tell_apart(names: Sequence[str]) -> list[str]:
    """Shortens each long name to its start and the arguments that tell it from the others.

    `page.js` does the same for the rows that its search shows.
    """
    parts = [re.split(r"(?<=[,<(])", name) for name in names]
    shown = []
    for name, own in zip(names, parts, strict=True):
        forks = {
            next((at for at, (a, b) in enumerate(zip(own, other, strict=False)) if a != b), 0)
            for other in parts
        }
        forks |= {at - 1 for at in forks if own[at - 1].endswith("<")}
        starts = accumulate(map(len, own), initial=0)
        first = {at for at, start in enumerate(starts) if start < _START}
        kept = (part if at in forks or at in first else "…" for at, part in enumerate(own))
        shown.append(re.sub("…+", " … ", "".join(kept)) if len(name) > _LONGEST_NAME else name)
    return shown
