"""Lexical definitions that all parts of the PTX parser share."""

import re

from kernelgate.emulator.errors import BadPtxError

NAME = r"[A-Za-z_$%][A-Za-z0-9_$]*+"
DEEPEST_NESTING = 32
_MARKS = re.compile(r"[,(){}\[\]]")


def split_list(text: str) -> list[str]:
    """Splits the text at the commas that are outside all brackets."""
    parts = []
    depth = 0
    start = 0
    for found in _MARKS.finditer(text):
        if found[0] != ",":
            depth += 1 if found[0] in "({[" else -1
            if not 0 <= depth <= DEEPEST_NESTING:
                break
        elif not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    if depth:
        raise BadPtxError("its brackets do not match", text)
    last = text[start:].strip()
    return [*parts, last] if parts or last else []
