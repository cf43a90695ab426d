"""The kernels of a PTX module, and whether their bodies do anything."""

import re

from kernelgate.binary.cubin import COMPLAINTS, Code, KernelCode
from kernelgate.binary.names import source_file

_ENTRY = re.compile(rb"\.entry\s+([\w$]+)")
# A body that does not end within this many bytes is never hollow.
_LONGEST_HOLLOW = 32768
_TOKEN = re.compile(rb"//[^\n]*|\.loc\b[^\n]*|[{}]|[\w$]+:(?!:)|[^\s{};][^{};]*;?")
# The last choice is the rest of a vector operand, which the tokens split at its braces.
_HARMLESS = re.compile(
    rb"\.(reg|param|local|shared|pragma)\b|(ret|exit|trap|brkpt|mov|cvta|add|bra)\b"
    rb"|ld\.param|st\.(param|local)|[\w$]+:$|//|\.loc\b|[%,\d]"
)
_CALL = re.compile(rb"call\S*\s+(?:\([^)]*\)\s*,\s*)?([\w$%]+)")


def read_ptx(text: bytes) -> Code:
    kernels = []
    for entry in _ENTRY.finditer(text):
        start = text.find(b"{", entry.end())
        if start < 0:
            break
        # A declaration ends in a semicolon before any body.
        if text.find(b";", entry.end(), start) < 0 or text.find(b".pragma", entry.end(), start) > 0:
            kernels.append(KernelCode(entry[1].decode(), _is_hollow(text, start)))
    # Internal variables, whose names give the file away, come before the first kernel.
    first = _ENTRY.search(text)
    head = text[: first.start() if first else 0][: 2**20].decode("latin-1")
    return Code(tuple(kernels), source_file([head, *(kernel.name for kernel in kernels)]))


def _is_hollow(text: bytes, start: int) -> bool:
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
