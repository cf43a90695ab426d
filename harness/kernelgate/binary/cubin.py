"""Reads the kernels of a cubin: their resources, and whether their bodies do anything.

A body's size does not tell whether it is empty, since `*p = 0` is as long as nothing. The opcodes
are read for that.
"""

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kernelgate.binary.elf import Elf
from kernelgate.binary.names import source_file

_FUNCTION, _ENTRY_POINT = 2, 0x10
_SHARED_TYPES = (8, 0x7000000A)
_ATTRIBUTE = struct.Struct("<BBH")
_SIZED, _EXTERNS, _INSTRUCTION_CLASS = 4, 0x0F, 2
# Matches attribute 0x2f, whose 8 bytes are a symbol's index and its register count.
_REGISTERS = re.compile(rb"\x04\x2f\x08\x00(.{8})", re.S)
# From SM90 on, a kernel's shared section starts with this many bytes for the driver. cuobjdump
# counts them as the kernel's, and kernelgate does not.
_RESERVED_SHARED = 1024
# The functions that a kernel may call and still count as hollow, which means doing no work.
COMPLAINTS = ("vprintf", "__assertfail")
# A body of more bytes than this is never hollow, so most bodies are not even read.
_LONGEST_HOLLOW = 2048
TRAP, _CALL, _ALWAYS = 0x95C, 0x343, 7
# The opcodes (an instruction's low 12 bits) that a body needs in order to return, trap, or print a
# message. The harmless opcodes are listed, and not the stores, so that a new chip's new store
# instruction is never taken for harmless.
_HARMLESS = {
    *(0x94D, TRAP, _CALL, 0x943, 0x947, 0x918),  # EXIT, BPT, CALL.ABS twice, BRA, NOP
    *(0x202, 0x802, 0xA02, 0xC02, 0x402, 0x882, 0xC82, 0x482),  # MOV, UMOV
    *(0xB82, 0xAB9, 0x7AC),  # LDC, ULDC, LDCU
    *(0x224, 0x424, 0x624, 0xE24, 0x431, 0x435),  # IMAD and HFMA2, which stand in for MOV
    *(0x34E, 0x94E, 0x805),  # LEPC, CS2R
    *(0x210, 0x810, 0xA10, 0xC10, 0x836, 0x835, 0xC35, 0x387),  # additions, and STL for arguments
}


class KernelCode(NamedTuple):
    name: str
    hollow: bool
    # Registers and shared memory are None for PTX, where they are settled only at load time.
    registers: int | None = None
    shared_memory: int | None = None


class Code(NamedTuple):
    kernels: tuple[KernelCode, ...]
    # The source file's name, or empty if no symbol reveals it.
    source: str
    # Whether the code is known to use no instruction that only its own chip has.
    portable: bool = False
    # Whether every kernel is far too long to be hollow. Only a cubin sets this field.
    all_long: bool = False


def read_cubin(elf: Elf, arch: int) -> Code:
    records = _REGISTERS.findall(elf.contents_of(".nv.info"))
    registers = dict(struct.iter_unpack("<II", b"".join(records)))
    # A kernel's shared section names the kernel's code in its info field.
    shared = {
        section.info: section.size
        for section in elf.sections
        if section.type in _SHARED_TYPES and elf.is_named(section, ".nv.shared.")
    }
    reserved = _RESERVED_SHARED if arch >= 90 else 0
    kernels, all_long = [], True
    for index, symbol in elf.flagged_symbols(_ENTRY_POINT).items():
        if symbol.info & 15 == _FUNCTION and symbol.section:
            # Past 65,279 sections a symbol cannot hold its section's index.
            text = (
                elf.find(f".text.{symbol.name}")
                if symbol.section == 0xFFFF
                else elf.section(symbol.section)
            )
            if text is None or not text.size:
                raise elf.corrupt("a kernel has no code")
            at = elf.sections.index(text) if symbol.section == 0xFFFF else symbol.section
            # Before SM70 instructions are laid out differently, and no body is judged.
            small = arch >= 70 and text.size <= _LONGEST_HOLLOW
            hollow = small and _is_hollow(elf, symbol.name, elf.contents(text))
            all_long = all_long and text.size > 2 * _LONGEST_HOLLOW
            used = registers.get(index, text.info >> 24)
            kernels.append(
                KernelCode(symbol.name, hollow, used, max(0, shared.get(at, 0) - reserved))
            )
    portable = b"\x01\x00" in attribute(elf, ".nv.compat", _INSTRUCTION_CLASS)
    return Code(tuple(kernels), source_file([elf.symbol_names()]), portable, all_long)


def virtual_arch(elf: Elf) -> int:
    """Returns the `compute_` arch that a cubin was compiled from.

    CUDA 13 moved this number from the ELF header into a note.
    """
    if note := elf.contents_of(".note.nv.cuinfo"):
        return int.from_bytes(note[26:28], "little")
    return elf.read(50, 1)[0]


def attribute(elf: Elf, section: str, wanted: int) -> Iterator[bytes]:
    data = elf.contents_of(section)
    offset, end = 0, len(data) - 3
    while offset < end:
        kind, key, length = _ATTRIBUTE.unpack_from(data, offset)
        start, offset = (
            (offset + 4, offset + 4 + length) if kind == _SIZED else (offset + 2, offset + 4)
        )
        if key == wanted:
            yield data[start:offset]


def _is_hollow(elf: Elf, name: str, text: bytes) -> bool:
    """Returns whether the machine code `text` only returns, traps or prints a message.

    A predicated instruction means that the kernel checks something, which counts as work.
    """
    if len(text) % 16:
        raise elf.corrupt("a kernel ends in the middle of an instruction")
    words = {word for (word,) in struct.iter_unpack("<H14x", text)}
    if any(word & 0xFFF not in _HARMLESS or word >> 12 != _ALWAYS for word in words):
        return False
    if not any(word & 0xFFF in (_CALL, 0x943) for word in words):
        return True
    called = called_by(elf, name)
    return bool(called) and called <= _complaints(elf)


def called_by(elf: Elf, name: str) -> set[int]:
    """Returns the indices of the symbols outside the cubin that the kernel `name` calls."""
    externs = b"".join(attribute(elf, f".nv.info.{name}", _EXTERNS))
    return {int.from_bytes(externs[at : at + 4], "little") for at in range(0, len(externs), 4)}


@lru_cache(maxsize=1)
def _complaints(elf: Elf) -> set[int]:
    return {index for index, symbol in enumerate(elf.symbols()) if symbol.name in COMPLAINTS}
