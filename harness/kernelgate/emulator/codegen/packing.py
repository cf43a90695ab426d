"""Packs and unpacks small values in one register. The first value is in the lowest bits."""

from collections.abc import Sequence

from kernelgate.emulator.codegen.ir import Value


def unpack(word: Value, kind: str) -> list[Value]:
    bits = int(kind[1:])
    if bits == word.bits:
        return [word.view(kind)]
    return [(word.unsigned >> at).to(f"u{bits}").view(kind) for at in range(0, word.bits, bits)]


def pack(parts: Sequence[Value]) -> Value:
    kind = f"u{sum(part.bits for part in parts)}"
    word = parts[0].unsigned.to(kind)
    at = parts[0].bits
    for part in parts[1:]:
        word = word | part.unsigned.to(kind) << at
        at = at + part.bits
    return word
