"""Reads the launch bounds and other demands that a kernel's image puts on a launch."""

import math
import re
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from kernelgate.binary.cubin import TRAP, KernelCode, attribute, called_by
from kernelgate.binary.elf import Elf

Dim = tuple[int, ...]

_MAX_THREADS, _REQUIRED_BLOCK, _BLOCKS_ARE_CLUSTERS = 0x05, 0x10, 0x5B
_REQUIRED_CLUSTER, _NEEDS_CLUSTER, _MAX_CLUSTER = 0x3D, 0x3E, 0x3F
_BARRIERS, _FRAME_SIZE = 0x4C, 0x11
_PARAMETER, _LARGE_PARAMETER = 0x17, 0x45
_SHARED = re.compile(
    rb"^\s*\.shared\s+(?:\.align\s+\d+\s+)?\.[a-z]+(\d+)\s+[\w$]+(?:\[(\d+)\])?;", re.M
)


@dataclass(frozen=True)
class Bounds:
    # Each bound is zero or empty if the kernel does not set it.
    max_threads: int = 0
    block: Dim = ()
    cluster: Dim = ()
    needs_cluster: bool = False
    max_cluster: int = 0
    # With `__block_size__`, the kernel sets its block size and the launch's grid counts clusters.
    blocks_are_clusters: bool = False
    shared_memory: int = 0
    # The block's named barriers, and a thread's bytes of local memory. Only a cubin has these.
    barriers: int = 0
    local_memory: int = 0
    # How a hollow kernel ends, or empty if it simply returns or is not hollow.
    dies_by: Literal["", "trap", "assert"] = ""


@lru_cache(maxsize=1)
def _frame_sizes(elf: Elf) -> dict[str, int]:
    records = (struct.unpack("<II", data) for data in attribute(elf, ".nv.info", _FRAME_SIZE))
    sizes = {index: size for index, size in records if size}
    symbols = enumerate(elf.symbols() if sizes else ())
    return {symbol.name: sizes[index] for index, symbol in symbols if index in sizes}


def cubin_bounds(elf: Elf, kernel: KernelCode) -> Bounds:
    def values(key: int) -> list[bytes]:
        return list(attribute(elf, f".nv.info.{kernel.name}", key))

    def numbers(key: int) -> Dim:
        return tuple(n for data in values(key)[:1] for (n,) in struct.iter_unpack("<I", data))

    body = elf.contents_of(f".text.{kernel.name}") if kernel.hollow else b""
    traps = any(word & 0xFFF == TRAP for (word,) in struct.iter_unpack("<H14x", body))
    called = called_by(elf, kernel.name) if kernel.hollow else ()
    asserts = any(elf.symbols()[index].name == "__assertfail" for index in called)
    return Bounds(
        max_threads=math.prod(numbers(_MAX_THREADS) or [0]),
        block=numbers(_REQUIRED_BLOCK),
        cluster=numbers(_REQUIRED_CLUSTER),
        needs_cluster=bool(values(_NEEDS_CLUSTER)),
        max_cluster=sum(numbers(_MAX_CLUSTER)),
        blocks_are_clusters=bool(values(_BLOCKS_ARE_CLUSTERS)),
        shared_memory=kernel.shared_memory or 0,
        barriers=sum(data[0] for data in values(_BARRIERS)),
        local_memory=_frame_sizes(elf).get(kernel.name, 0),
        dies_by="assert" if asserts else "trap" if traps else "",
    )


def cubin_parameters(elf: Elf, kernel: str) -> list[tuple[int, int]] | None:
    """Returns the offset and the size of each of the kernel's parameters.

    Returns None for a parameter list of over 4 KB, which the cubin records in another form.
    """
    section = f".nv.info.{kernel}"
    records = list(attribute(elf, section, _PARAMETER))
    if any(attribute(elf, section, _LARGE_PARAMETER)) or any(len(r) != 12 for r in records):
        return None
    found = sorted(struct.unpack("<4xHHI", record) for record in records)
    return [(offset, flags >> 18) for _, offset, flags in found]


def ptx_bounds(text: bytes, kernel: KernelCode) -> Bounds:
    """Returns the bounds of a kernel in PTX. Shared memory declared outside it is not counted."""
    pattern = (
        rb"\.entry\s+" + re.escape(kernel.name.encode()) + rb"\s*(\([^;{]*)(?:\.pragma[^{]*)?\{"
    )
    entry = re.search(pattern, text)
    if entry is None:
        return Bounds()
    end = text.find(b"\n}", entry.end())
    head, body = entry[1].decode("latin-1"), text[entry.end() : end if end >= 0 else None]

    def numbers(directive: str) -> Dim:
        found = re.search(rf"\.{directive}\s+(\d+(?:\s*,\s*\d+)*)", head)
        return (*map(int, found[1].split(",")), 1, 1)[:3] if found else ()

    asserts, traps = (kernel.hollow and word in body for word in (b"__assertfail", b"trap;"))
    return Bounds(
        max_threads=math.prod(numbers("maxntid") or [0]),
        block=numbers("reqntid"),
        cluster=numbers("reqnctapercluster"),
        needs_cluster=".explicitcluster" in head,
        max_cluster=sum(numbers("maxclusterrank")[:1]),
        blocks_are_clusters=".blocksareclusters" in head,
        shared_memory=sum(int(bits) // 8 * int(n or 1) for bits, n in _SHARED.findall(body)),
        dies_by="assert" if asserts else "trap" if traps else "",
    )
