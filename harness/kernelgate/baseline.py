"""What was lost and gained since an earlier report, and which losses are regressions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from kernelgate import versions
from kernelgate.binary.names import base_name, demangle, stable_path
from kernelgate.builder.command import SOURCE_SUFFIXES
from kernelgate.builder.sources import Sources
from kernelgate.checks.base import count
from kernelgate.checks.images import by_template, describe
from kernelgate.checks.source_search import SourceSearch
from kernelgate.gate import fingerprints
from kernelgate.results import (
    Cell,
    Change,
    Comparison,
    Finding,
    Floor,
    Inventory,
    Kernel,
    Report,
    State,
)
from kernelgate.targets import Image, Target

_Found = Iterator[tuple[str, Finding]]


def compare(report: Report, baseline: Report, name: str, sources: Sources | None = None) -> Report:
    """`sources` is the project as it is now: a file that was deleted was not dropped by mistake."""
    before = {inventory.target: inventory for inventory in baseline.inventories}
    search = SourceSearch(sources) if sources else None
    changes: list[Change] = []
    added: dict[tuple[str, str], list[Finding]] = {}
    for now in report.inventories:
        if now.target in before:
            pair = _Pair(_Side(baseline, before[now.target]), _Side(report, now), now.target)
            changes += pair.changes()
            for check, finding in [*pair.lost_kernels(), *pair.dropped(search), *pair.floors()]:
                added.setdefault((now.target, check), []).append(finding)
    known = {
        fingerprint
        for cell in baseline.cells
        for finding in cell.findings
        if cell.target in report.targets and not finding.unchecked
        for severity in _covered(finding)
        for fingerprint in fingerprints(cell, replace(finding, severity=severity))
    }
    cells = tuple(_with(cell, added.get((cell.target, cell.check), [])) for cell in report.cells)
    absent = tuple(target for target in report.targets if target not in before)
    comparison = Comparison(name, tuple(changes), tuple(sorted(known)), absent)
    return replace(report, cells=cells, comparison=comparison)


def _with(cell: Cell, findings: list[Finding]) -> Cell:
    """A cell that had nothing to check has something, once the baseline shows what is gone."""
    if not findings or not (cell.evidence or cell.status == "skipped"):
        return cell
    return replace(cell, findings=(*cell.findings, *findings), evidence=cell.evidence or "static")


def _covered(finding: Finding) -> tuple[Any, ...]:
    """A warning in the baseline does not excuse an error now."""
    severity = finding.original_severity or finding.severity
    return {"error": ("error", "warning"), "warning": ("warning",), "note": ()}[severity]


class _Side:
    """One target in one report."""

    def __init__(self, report: Report, inventory: Inventory) -> None:
        self.inventory = inventory
        self.libraries = {
            stable_path(library.path): library
            for library in report.libraries
            if inventory.target in library.targets
        }
        self.kernels = {
            (path, kernel.name): kernel
            for path, library in self.libraries.items()
            for kernel in library.kernels or ()
            if inventory.target in kernel.on
        }
        self.running = {key for key, k in self.kernels.items() if k.on[inventory.target].runs}
        self.read_kernels = any(each.kernels is not None for each in self.libraries.values())
        self.sources = {name for name in inventory.sources or () if name.endswith(SOURCE_SUFFIXES)}


@dataclass(frozen=True)
class _Pair:
    """Only like is compared with like: what either side did not look at is left out."""

    old: _Side
    new: _Side
    target: str

    def _both(self, field: str) -> bool:
        return all(getattr(side.inventory, field) is not None for side in (self.old, self.new))

    @property
    def _same_build(self) -> bool:
        """A wheel for many GPUs holds files and impls that a build for one rightly leaves out."""
        if self.new.inventory.sources is None or self.old.inventory.sources is not None:
            return True
        images = [Image.parse(name) for each in self.old.libraries.values() for name in each.images]
        known = list(filter(None, images))
        return len({i.arch for i in known}) == 1 and any(map(Target.parse(self.target).runs, known))

    def changes(self) -> Iterator[Change]:
        def differ(what: Any, old: Iterable[str], new: Iterable[str]) -> Iterator[Change]:
            lost, gained = set(old) - set(new), set(new) - set(old)
            show = demangle if what == "kernels" else str
            if lost or gained:
                names = [tuple(sorted(map(show, each))) for each in (lost, gained)]
                yield Change(self.target, what, lost=names[0], gained=names[1])

        old, new = self.old.inventory, self.new.inventory
        if self.old.read_kernels and self.new.read_kernels:
            yield from differ("kernels", *({n for _, n in s.running} for s in (self.old, self.new)))
        if old.ops is not None and new.ops is not None and self._same_build:
            names = [{op.name for op in ops} for ops in (old.ops, new.ops)]
            yield from differ("ops", *names)
            on_gpu = ({op.name for op in ops if op.runs_on_gpu} for ops in (old.ops, new.ops))
            yield from differ("GPU impls", *(each & names[0] & names[1] for each in on_gpu))
        elif old.schemas is not None and new.schemas is not None:
            yield from differ("op schemas", old.schemas, new.schemas)
        if self._both("sources"):
            yield from differ("sources", self.old.sources, self.new.sources)
        yield from differ("libraries", list(self.old.libraries), list(self.new.libraries))
        for was, floor in self._moved_floors():
            yield Change(self.target, "floor", detail=f"{floor.name} {was.needs} to {floor.needs}")
        # Two builds of the same sources differ by a few bytes.
        if abs(new.size - old.size) > max(old.size // 1000, 1024):
            yield Change(self.target, "size", detail=f"{_bytes(old.size)} to {_bytes(new.size)}")

    def _moved_floors(self) -> Iterator[tuple[Floor, Floor]]:
        old = {floor.name: floor for floor in self.old.inventory.floors or ()}
        for floor in self.new.inventory.floors or ():
            if floor.name in old and old[floor.name].needs != floor.needs:
                yield old[floor.name], floor

    def floors(self) -> _Found:
        """A warning, since a newer build machine raises floors too. --glibc and --driver gate."""

        def height(floor: Floor) -> tuple[bool, versions.Version]:
            return floor.needs == "one release", versions.parse(floor.needs)

        for was, floor in self._moved_floors():
            if height(floor) > height(was):
                message = (
                    f"The {floor.name} floor rose from {was.needs} to {floor.needs}: {floor.cause}."
                )
                hint = "Check that this is meant: users below the new floor cannot load it."
                subject = f"{floor.name} {floor.needs}"
                yield "symbols", Finding("floor-raised", "warning", message, subject, hint=hint)

    def lost_kernels(self) -> _Found:
        """Those that ran, still exist, and no longer run. A kernel may have changed library."""
        ran = {name for _, name in self.old.running}
        runs = {name for _, name in self.new.running}
        if ran and self.new.read_kernels and not self.new.kernels:
            message = (
                f"The baseline ran {count(len(ran), 'kernel')} here. This wheel has none at all."
            )
            hint = "Check that it was built with CUDA."
            yield "images", Finding("no-image", "error", message, self.target, hint=hint)
        lost: dict[tuple[str, State], list[Kernel]] = {}
        for key, kernel in self.new.kernels.items():
            path, name = key
            state = kernel.on[self.target].state
            moved = key not in self.old.kernels and name in ran and name not in runs
            if state in ("absent", "hollow") and (key in self.old.running or moved):
                lost.setdefault((path, state), []).append(kernel)
        for (path, state), kernels in lost.items():
            hollow = state == "hollow"
            now = (
                "its body is compiled out, or only traps"
                if hollow
                else "it has no image for this GPU"
            )
            for (source, function), names in by_template(kernels).items():
                yield (
                    "images",
                    Finding(
                        "hollow-kernel" if hollow else "no-image",
                        "error",
                        f"{describe(source, function, names)} ran in the baseline; now {now}.",
                        subject=function,
                        library=self.new.libraries[path].path,
                        hint="Widen its #if __CUDA_ARCH__ again."
                        if hollow
                        else "Put this GPU back in that file's arch list.",
                        file=source,
                        items=tuple(names),
                    ),
                )

    def _gone_sources(self, search: SourceSearch) -> set[str]:
        """A wheel lists no sources, but its lost kernels lead to the files that define them."""
        if self._both("sources"):
            return self.old.sources - self.new.sources
        if not self.new.read_kernels:
            return set()
        lost = {name for _, name in self.old.running} - {name for _, name in self.new.kernels}
        gone = set()
        for function in {base_name(demangle(name)) for name in lost}:
            files = {place.file for place in search.definitions(function)}
            if len(files) == 1:
                gone |= files - self.new.sources
        return gone

    def dropped(self, search: SourceSearch | None) -> _Found:
        if search is None or not self._same_build:
            return
        hint = "Check the arch filter that selects it. If this is meant, add an [[allow]]."
        gone = sorted(self._gone_sources(search))
        for name in gone:
            if name in search.files:
                message = f"The baseline built {name}, which is in the tree and no longer built."
                yield (
                    "build",
                    Finding("source-dropped", "error", message, name, hint=hint, file=name),
                )
        # A library can go while its sources stay in another. A new one may be the same, renamed.
        no_new_library = self.new.libraries.keys() <= self.old.libraries.keys()
        if self._both("sources") and not gone and no_new_library:
            for path in sorted(self.old.libraries.keys() - self.new.libraries.keys()):
                name = self.old.libraries[path].path
                message = f"The baseline built {name}, which is no longer in the wheel."
                yield "build", Finding("source-dropped", "error", message, name, name, hint)


def _bytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 10**6 else f"{size / 1e3:,.1f} kB"
