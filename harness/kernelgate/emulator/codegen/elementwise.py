"""Code that all float instructions share: packed and narrow types, `.ftz`, `.sat` and `.relu`."""

from collections.abc import Callable, Sequence

from kernelgate.emulator.analysis.traits import Operation
from kernelgate.emulator.codegen.formats import (
    FORMATS,
    canonical,
    flush,
    narrow,
    saturate,
    widen,
    with_payload,
)
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.ptx.model import Operand

HALVES = ("f16", "f16x2", "bf16", "bf16x2")
FLOATS = ("f32", "f64", "f32x2", *HALVES)


def split_type(type_: str) -> tuple[str, int]:
    """Returns the element format of a type, and the number of elements that the type packs."""
    name, _, count = type_.partition("x")
    return name, int(count or 1)


def elements(insn: InsnContext, which: int | Operand, type_: str, ftz: bool = False) -> list[Value]:
    """Returns the elements of an operand, each widened to f32. An f64 stays an f64."""
    name, count = split_type(type_)
    bits = FORMATS[name].bits
    word = insn.get(which, type_ if type_ in ("f32", "f64") else f"b{bits * count}")
    wide = [widen(part, name) for part in (unpack(word, f"u{bits}") if count > 1 else [word])]
    return [flush(value, name) for value in wide] if ftz else wide


def map_floats(
    insn: InsnContext,
    type_: str,
    compute: Callable[..., Value],
    input_types: Sequence[str],
    mode: str = "rn",
) -> None:
    """Applies `compute` to each element of the inputs, and sets the instruction's result.

    If the type is a half, `mode` says how each element of the result is rounded.
    """
    name = split_type(type_)[0]
    ftz, sat, relu = (bool(insn.take(each)) for each in ("ftz", "sat", "relu"))
    inputs = [elements(insn, at + 1, each, ftz) for at, each in enumerate(input_types)]
    results = []
    for given in zip(*inputs, strict=True):
        value = compute(*given)
        value = saturate(value) if sat else rectify(value) if relu else value
        if name not in ("f32", "f64"):
            bits = narrow(value, name, mode)
            results.append(flush_bits(bits, name, narrow(value * 2, name, mode)) if ftz else bits)
            continue
        value = flush(value) if ftz else value
        if insn.shows_nans() and name == "f32":
            value = canonical(value)
        elif insn.shows_nans() and "approx" not in insn.instruction.modifiers:
            is_division = insn.operation is Operation.DIVIDE
            value = with_payload(value, given if is_division else [*given[1:], given[0]])
        results.append(value)
    insn.set(pack(results))


def rectify(value: Value) -> Value:
    """Applies `.relu`: a negative value becomes zero, and a NaN stays a NaN."""
    return (value <= 0).pick(0, value)


def flush_bits(bits: Value, name: str, doubled: Value) -> Value:
    """Flushes a subnormal result to zero, detecting tininess after rounding.

    A result counts as subnormal if it would be so when rounded with an unbounded exponent. A result
    that only just rounds up to the smallest normal number is therefore flushed. `doubled` is twice
    the result, rounded separately, and tells the two cases apart.
    """
    kind = FORMATS[name]
    return (doubled & kind.sign - 1 < 2 << kind.mantissa).pick(bits & kind.sign, bits)
