"""Reads the headers of the fatbin containers, in which a library registers its device code.

The format is undocumented and little endian. `.nv_fatbin` holds containers, with zeros between
some. A container starts with a u32 magic, a u16 version, a u16 header size and the u64 size of its
entries. An entry has these fields, by offset:

    0  u16  kind                    26  u16  major PTX version
    4  u32  header size             28  u32  arch
    8  u64  padded payload size     40  u64  flags
    16 u32  compressed size         56  u64  uncompressed size
    24 u16  minor PTX version
"""

import hashlib
import struct
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from kernelgate.binary.elf import Elf, Source
from kernelgate.cuda.targets import Image, Target
from kernelgate.errors import InputError

MAX_ENTRIES = 1_000_000
# This section holds the inputs of a device link, which run only as part of its result.
RELOCATABLE = "__nv_relfatbin"

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<IHHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000


@dataclass(frozen=True)
class Entry:
    # The entry's image, or None for code that the driver does not simply load, such as LTO code.
    image: Image | None
    offset: int
    size: int
    codec: str
    unpacked_size: int
    ptx_version: tuple[int, int]


@dataclass(frozen=True)
class Container:
    """One source file's images. The driver chooses an image in each container separately."""

    offset: int
    size: int
    entries: tuple[Entry, ...]

    @property
    def images(self) -> list[Image]:
        return [entry.image for entry in self.entries if entry.image]

    def choose(self, target: Target) -> Entry | None:
        image = target.choose(self.images)
        return next((entry for entry in self.entries if image and entry.image == image), None)

    def contents(self, elf: Elf) -> bytes:
        return elf.read(self.offset, self.size)

    def fingerprint(self, elf: Elf) -> str:
        """Returns the container's SHA-256, which is the same before and after linking."""
        return hashlib.sha256(self.contents(elf)).hexdigest()


def count_images(containers: Iterable[Container]) -> dict[str, int]:
    counts = Counter(entry.image for container in containers for entry in container.entries)
    known = sorted(filter(None, counts), key=lambda image: (image.ptx, image.arch, image.suffix))
    unknown = {"unknown": counts[None]} if None in counts else {}
    return {str(image): counts[image] for image in known} | unknown


def read_containers(elf: Elf, name: str = ".nv_fatbin") -> tuple[Container, ...]:
    """Returns the containers in the section `name`, by default those that are loaded."""
    section = elf.find(name)
    if section is None:
        return ()
    offset, end = section.offset, section.offset + section.size
    if end > elf.size:
        raise elf.corrupt("its device code lies past its end")
    containers, room = [], MAX_ENTRIES
    with elf.open() as file:
        while (offset := _skip_padding(file, offset, end)) < end:
            container = _read_container(elf, file, offset, end, room)
            containers.append(container)
            offset += container.size
            room -= len(container.entries) or 1
    if section.size and not containers:
        raise elf.corrupt("its device code is all zeros")
    return tuple(containers)


def linked_at_load(elf: Elf, target: Target) -> tuple[Container, ...]:
    """Returns the relocatable containers whose PTX the driver would link for `target`.

    A device link's result holds only cubins. If none of them runs, the driver links again, provided
    that each of the link's objects has an image that runs.
    """
    objects = read_containers(elf, RELOCATABLE)
    if not objects or all(container.choose(target) for container in read_containers(elf)):
        return ()
    chosen = {container: target.choose(container.images) for container in objects}
    from_ptx = tuple(container for container, image in chosen.items() if image and image.ptx)
    return from_ptx if all(chosen.values()) else ()


def read_fatbin(source: Source) -> Container | None:
    """Reads a lone container, as a program hands it to the driver.

    Returns None if `source` is not a fatbin.
    """
    if source.size < 4 or int.from_bytes(source.read(0, 4), "little") != _MAGIC:
        return None
    with source.open() as file:
        return _read_container(source, file, 0, source.size, MAX_ENTRIES)


def _skip_padding(file: BinaryIO, offset: int, end: int) -> int:
    step = 64
    while offset < end:
        file.seek(offset)
        data = file.read(min(step, end - offset))
        if rest := data.lstrip(b"\0"):
            return offset + len(data) - len(rest)
        offset, step = offset + len(data), 1 << 20
    return end


def _read_container(elf: Source, file: BinaryIO, start: int, limit: int, room: int) -> Container:
    def unpack(layout: struct.Struct, offset: int, end: int) -> tuple[int, ...]:
        if offset + layout.size > end:
            raise elf.corrupt("a fatbin header is cut short")
        if len(entries) >= room:
            raise InputError(
                f"{elf.label} has over {MAX_ENTRIES:,} fatbin entries, which is kernelgate's "
                "limit. Split the library."
            )
        file.seek(offset)
        return layout.unpack(file.read(layout.size))

    entries: list[Entry] = []
    magic, _, header, size = unpack(_CONTAINER, start, limit)
    offset, end = start + header, start + header + size
    if magic != _MAGIC or header < _CONTAINER.size or end > limit:
        raise elf.corrupt(f"the fatbin at byte {start} has a bad header")
    while offset < end:
        kind, header, padded, packed, minor, major, arch, flags, full = unpack(_ENTRY, offset, end)
        codec = "lz4" if flags & _LZ4 else "zstd" if flags & _ZSTD else ""
        if header < _ENTRY.size or offset + header + padded > end or (codec and packed > padded):
            raise elf.corrupt(f"the fatbin entry at byte {offset} has a bad size")
        suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY else ""
        image = Image(arch, suffix, kind == _PTX) if kind in (_PTX, _CUBIN) else None
        sizes = (packed, codec, full) if codec else (padded, codec, padded)
        entries.append(Entry(image, offset + header, *sizes, (major, minor)))
        offset += header + padded
    return Container(start, end - start, tuple(entries))
