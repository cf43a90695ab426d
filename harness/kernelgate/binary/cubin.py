"""The kernels of a cubin: their resources, and whether their bodies do anything."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kernelgate.binary.elf import Elf, Symbol
from kernelgate.binary.names import source_file

_FUNCTION, _ENTRY_POINT = 2, 0x10
_SIZED, _REGISTERS, _EXTERNS = 4, 0x2F, 0x0F
# From SM90 on, a kernel's shared section starts with this much for the driver.
_RESERVED_SHARED = 1024
# What a body may call and still do no work.
COMPLAINTS = ("vprintf", "__assertfail")
# A body longer than this is never hollow, so most are not even read.
_LONGEST_HOLLOW = 2048
_CALL, _ALWAYS = 0x343, 7
# The low 12 bits of what a body needs in order to return, trap, or print a message. Listing these,
# and not the stores, keeps a new chip's new store from passing for nothing.
_HARMLESS = {
    *(0x94D, 0x95C, _CALL, 0x943, 0x947, 0x918),  # EXIT, BPT, CALL.ABS twice, BRA, NOP
    *(0x202, 0x802, 0xA02, 0xC02, 0x402, 0x882, 0xC82, 0x482),  # MOV, UMOV
    *(0xB82, 0xAB9, 0x7AC),  # LDC, ULDC, LDCU
    *(0x224, 0x424, 0x624, 0xE24, 0x431, 0x435),  # IMAD and HFMA2, which stand in for MOV
    *(0x34E, 0x94E, 0x805),  # LEPC, CS2R
    *(0x210, 0x810, 0xA10, 0xC10, 0x836, 0x835, 0xC35, 0x387),  # additions, and STL for arguments
}


class KernelCode(NamedTuple):
    name: str
    hollow: bool
    # Both are None in PTX, where they are settled only at load.
    registers: int | None = None
    shared_memory: int | None = None


class Code(NamedTuple):
    kernels: tuple[KernelCode, ...]
    # Empty where no symbol gives it away.
    source: str
    # Known to use no instruction that only its own chip has.
    portable: bool = False


def read_cubin(elf: Elf, arch: int) -> Code:
    symbols, sections = elf.symbols(), elf.named
    registers = {
        int.from_bytes(value[:4], "little"): int.from_bytes(value[4:], "little")
        for key, value in _attributes(elf, ".nv.info")
        if key == _REGISTERS
    }
    kernels = []
    for index, symbol in enumerate(symbols):
        if symbol.other & _ENTRY_POINT and symbol.info & 15 == _FUNCTION and symbol.section:
            text, shared = (
                sections.get(f".text.{symbol.name}"),
                sections.get(f".nv.shared.{symbol.name}"),
            )
            if text is None:
                raise elf.corrupt("a kernel has no code")
            size = shared.size if shared else 0
            # Before SM70 instructions are laid out differently, and no body is judged.
            small = arch >= 70 and text.size <= _LONGEST_HOLLOW
            kernels.append(
                KernelCode(
                    symbol.name,
                    small and _is_hollow(elf, symbol.name, elf.contents(text), symbols),
                    registers.get(index, text.info >> 24),
                    max(0, size - _RESERVED_SHARED) if arch >= 90 else size,
                )
            )
    portable = (2, b"\x01\x00") in _attributes(elf, ".nv.compat")
    return Code(tuple(kernels), source_file(symbol.name for symbol in symbols), portable)


def _attributes(elf: Elf, name: str) -> Iterator[tuple[int, bytes]]:
    data = elf.contents(elf.named[name]) if name in elf.named else b""
    offset, end = 0, len(data) - 3
    while offset < end:
        value = data[offset + 2 : offset + 4]
        key, sized = data[offset + 1], data[offset] == _SIZED
        offset += 4
        if sized:
            value = data[offset : offset + int.from_bytes(value, "little")]
            offset += len(value)
        yield key, value


def _is_hollow(elf: Elf, name: str, text: bytes, symbols: list[Symbol]) -> bool:
    """A predicate means that it checks something, and checking is work."""
    if len(text) % 16:
        raise elf.corrupt("a kernel ends in the middle of an instruction")
    words = {word for (word,) in struct.iter_unpack("<H14x", text)}
    if any(word & 0xFFF not in _HARMLESS or word >> 12 != _ALWAYS for word in words):
        return False
    if not any(word & 0xFFF in (_CALL, 0x943) for word in words):
        return True
    externs = b"".join(v for key, v in _attributes(elf, f".nv.info.{name}") if key == _EXTERNS)
    called = [int.from_bytes(externs[at : at + 4], "little") for at in range(0, len(externs), 4)]
    return bool(called) and all(i < len(symbols) and symbols[i].name in COMPLAINTS for i in called)
