"""Reads the kernels of a PTX module, and whether their bodies do anything."""

import ctypes
import re

from kernelgate.binary.cubin import COMPLAINTS, Code, KernelCode
from kernelgate.binary.names import source_file
from kernelgate.cuda.targets import Image

_ENTRY = re.compile(rb"\.entry\s+([\w$]+)")
# A wheel can hold a gigabyte of PTX, and libc searches it four times as fast as Python does.
_memmem = ctypes.CDLL(None).memmem
_memmem.restype = ctypes.c_void_p
_memmem.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
# A body that does not end within this many bytes is never hollow.
_LONGEST_HOLLOW = 32768
_TOKEN = re.compile(rb"//[^\n]*|\.loc\b[^\n]*|[{}]|[\w$]+:(?!:)|[^\s{};][^{};]*;?")
# Matches the statements that do no work. `[%,\d]` matches the rest of a vector operand, which
# `_TOKEN` splits at its braces.
_HARMLESS = re.compile(
    rb"\.(reg|param|local|shared|pragma)\b|(ret|exit|trap|brkpt|mov|cvta|add|bra)\b"
    rb"|ld\.param|st\.(param|local)|[\w$]+:$|//|\.loc\b|[%,\d]"
)
_CALL = re.compile(rb"call\S*\s+(?:\([^)]*\)\s*,\s*)?([\w$%]+)")


def image_of_ptx(text: bytes) -> Image | None:
    found = re.search(
        rb"^\s*(?:\.version\s+\S+\s+)?\.target\s+sm_(\d{1,4})([af]?)", text[:65536], re.M
    )
    return Image(int(found[1]), found[2].decode(), ptx=True) if found else None


def read_ptx(text: bytes) -> Code:
    kernels, first = [], None
    entry = _next_entry(text, 0)
    while entry and (start := text.find(b"{", entry.end())) >= 0:
        first = first or entry.start()
        # A declaration ends in a semicolon, before any body.
        end = text.find(b";", entry.end(), start)
        declaration = end >= 0 and b".pragma" not in text[entry.end() : end]
        if not declaration:
            kernels.append(KernelCode(entry[1].decode(), _is_hollow(text, start)))
        entry = _next_entry(text, end if declaration else start)
    # Internal variables, whose names reveal the source file, come before the first kernel.
    head = text[: min(first or 0, 2**18)].decode("latin-1")
    return Code(tuple(kernels), source_file([head, *(kernel.name for kernel in kernels)]))


def _next_entry(text: bytes, start: int) -> re.Match[bytes] | None:
    base = ctypes.cast(ctypes.c_char_p(text), ctypes.c_void_p).value or 0
    while start < len(text) and (found := _memmem(base + start, len(text) - start, b".entry", 6)):
        if entry := _ENTRY.match(text, found - base):
            return entry
        start = found - base + 1
    return None


def _is_hollow(text: bytes, start: int) -> bool:
    # Nearly every real body has a predicate before its first closing brace.
    predicate = text.find(b"@", start, start + _LONGEST_HOLLOW)
    if predicate > 0 and text.find(b"}", start, predicate) < 0:
        return False
    depth = 0
    for match in _TOKEN.finditer(text, start, start + _LONGEST_HOLLOW):
        token = match[0]
        if token in b"{}":
            depth += 1 if token == b"{" else -1
            if depth == 0:
                return True
        elif call := _CALL.match(token):
            if call[1].decode() not in COMPLAINTS:
                return False
        elif not _HARMLESS.match(token):
            return False
    return False
