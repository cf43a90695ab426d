"""Finds the image that the driver would choose for each kernel of a library, on each target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary.cubin import Code
from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import Container, Entry, linked_at_load
from kernelgate.binary.kernels import read_quickly
from kernelgate.binary.min_versions import driver_for_ptx
from kernelgate.binary.names import stable_name
from kernelgate.binary.package import Binary
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.report.model import STATES, Kernel, Placement
from kernelgate.support.parallel import cores, parallel_map

MAX_DEVICE_BYTES = 64 * 2**30

# A worker process pays for itself only if it has at least this many bytes to unpack.
_BYTES_A_WORKER = 32 * 2**20
# Placements are interned, since thousands of kernels share a few hundred of them.
_placement = lru_cache(maxsize=8192)(Placement)
_ABSENT, _UNKNOWN = Placement("absent"), Placement("unknown")


@dataclass(frozen=True)
class TranslationUnit:
    """One fatbin container and its kernels, which as a rule come from one source file."""

    container: Container
    source: str
    kernels: tuple[Kernel, ...]
    # Whether the unit is built only for `a` or `f` archs, though no instruction in it needs one.
    needlessly_specific: bool
    # The targets for which the unit has only images that kernelgate cannot read.
    unknown_on: tuple[str, ...]


class _Job(NamedTuple):
    file: Path
    label: str
    container: Container
    targets: Sequence[Target]
    source: str
    driver: int | None
    # The targets for which the driver loads the container.
    loading: Sequence[Target]


def read_units(
    sources: Mapping[Binary, Mapping[int, str]],
    targets: Sequence[Target],
    driver: int | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> dict[Binary, list[TranslationUnit]]:
    """Reads the translation units of each library, unpacking only the images that are needed.

    `sources` maps each library to the known source files of its containers, by their offset.
    """
    owners = [(b, *each) for b in sources for each in _loaded(b, targets).items()]
    jobs = [
        _Job(b.file, b.elf.label, c, targets, sources[b].get(c.offset, ""), driver, loading)
        for b, c, loading in owners
    ]
    total = sum(entry.unpacked_size for job in jobs for entry in _wanted(job.container, targets))
    if total > MAX_DEVICE_BYTES:
        raise InputError(
            f"The device code unpacks to over {MAX_DEVICE_BYTES >> 30} GiB, which is kernelgate's "
            "limit. Check fewer targets or libraries at a time."
        )
    workers = min(cores(), total // _BYTES_A_WORKER)
    units: dict[Binary, list[TranslationUnit]] = {binary: [] for binary in sources}
    read = parallel_map(_read_unit, jobs, workers, meanwhile)
    for (binary, *_), unit in zip(owners, read, strict=True):
        units[binary].append(unit)
    return units


def _loaded(binary: Binary, targets: Sequence[Target]) -> dict[Container, list[Target]]:
    """Returns the containers that the driver loads, each with the targets for which it does."""
    found = {container: list(targets) for container in binary.containers}
    for target in targets:
        for container in linked_at_load(binary.elf, target):
            found.setdefault(container, []).append(target)
    return found


def _wanted(container: Container, targets: Sequence[Target]) -> list[Entry]:
    """Returns the images of a container to unpack: those that the targets choose.

    If no target chooses any, the cheapest image is unpacked to get the kernels' names.
    """
    chosen = list(dict.fromkeys(filter(None, map(container.choose, targets))))
    readable = [
        (e.image.ptx, e.unpacked_size, n) for n, e in enumerate(container.entries) if e.image
    ]
    return chosen or [container.entries[n] for *_, n in sorted(readable)[:1]]


def _read_unit(job: _Job) -> TranslationUnit:
    file, label, container, targets, source, driver, loading = job
    elf = Elf(file, label)
    codes = {entry: read_quickly(elf, container, entry) for entry in _wanted(container, targets)}
    placed = {entry: _placements(entry, code, driver) for entry, code in codes.items() if code}
    opaque = any(entry.image is None for entry in container.entries)
    columns, unknown_on = [], []
    for target in targets:
        entry = container.choose(target) if target in loading else None
        unknown = entry not in placed if entry else opaque
        if unknown:
            unknown_on.append(str(target))
        found = placed.get(entry, {}) if entry else {}
        columns.append((str(target), found, _UNKNOWN if unknown else _ABSENT))
    source = source or next((code.source for code in codes.values() if code and code.source), "")
    kernels = tuple(
        Kernel(
            stable_name(name), source, {t: found.get(name, other) for t, found, other in columns}
        )
        for name in dict.fromkeys(name for found in placed.values() for name in found)
    )
    cubins = [code for entry, code in codes.items() if code and entry.image and not entry.image.ptx]
    specific = all(image.suffix for image in container.images)
    portable = bool(cubins) and all(code.portable for code in cubins)
    return TranslationUnit(container, source, kernels, specific and portable, tuple(unknown_on))


def _placements(entry: Entry, code: Code, driver: int | None) -> dict[str, Placement]:
    image, ptx = str(entry.image), bool(entry.image and entry.image.ptx)
    need = driver_for_ptx(entry.ptx_version)
    needs = need.shown if ptx and driver and need.is_met_by((driver,)) is False else ""
    return {
        kernel.name: _placement(
            "hollow" if kernel.hollow else "ptx" if ptx else "native",
            image,
            kernel.registers,
            kernel.shared_memory,
            needs,
        )
        for kernel in code.kernels
    }


def distinct_kernels(units: Sequence[TranslationUnit]) -> tuple[Kernel, ...]:
    """Merges the kernels of several translation units by name.

    A template that several files instantiate is one kernel, with the best of its images for each
    target.
    """
    merged: dict[str, Kernel] = {}
    for kernel in (kernel for unit in units for kernel in unit.kernels):
        first = merged.setdefault(kernel.name, kernel)
        if first is not kernel:
            on = {
                target: min(placement, kernel.on[target], key=_rank)
                for target, placement in first.on.items()
            }
            merged[kernel.name] = replace(first, on=on)
    return tuple(merged.values())


def _rank(placement: Placement) -> tuple[int, bool]:
    return STATES.index(placement.state), not placement.runs
