"""The floating-point formats, and rounding from one to another.

Everything narrower than f32 is held as its bits, and computed on as f32.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.codegen.ir import Value

MODES = ("rn", "rz", "rm", "rp")


class FloatFormat(NamedTuple):
    exponent: int
    mantissa: int
    # The width of the field that holds a value of this format.
    bits: int
    # `largest` is the encoding of the largest finite number, and `nan` is the encoding that a GPU
    # gives for a NaN.
    largest: int
    nan: int
    has_infinity: bool = True

    @property
    def bias(self) -> int:
        return ones(self.exponent - 1)

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.mantissa

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


FORMATS = {
    "f64": FloatFormat(11, 52, 64, 0x7FEFFFFFFFFFFFFF, 0xFFF8000000000000),
    "f32": FloatFormat(8, 23, 32, 0x7F7FFFFF, 0x7FFFFFFF),
    "tf32": FloatFormat(8, 10, 32, 0x3FBFF, 0x3FFFF),
    "f16": FloatFormat(5, 10, 16, 0x7BFF, 0x7FFF),
    "bf16": FloatFormat(8, 7, 16, 0x7F7F, 0x7FFF),
    "e5m2": FloatFormat(5, 2, 8, 0x7B, 0x7F),
    "e4m3": FloatFormat(4, 3, 8, 0x7E, 0x7F, has_infinity=False),
    # The fp6 and fp4 formats have no NaN. A NaN converts to their largest number.
    "e3m2": FloatFormat(3, 2, 8, 0x1F, 0x1F, has_infinity=False),
    "e2m3": FloatFormat(2, 3, 8, 0x1F, 0x1F, has_infinity=False),
    "e2m1": FloatFormat(2, 1, 4, 0x7, 0x7, has_infinity=False),
}


def widen(bits: Value, name: str) -> Value:
    """Converts the bits of a narrow format to f32, exactly. An f32 or f64 keeps its format."""
    if name in ("f32", "f64"):
        return bits.view(name)
    if name == "bf16":
        return (bits.to("u32") << 16).view("f32")
    if name in ("f16", "e5m2"):
        return (bits.to("u16") << 16 - bits.bits).view("f16").to("f32")
    source = FORMATS[name]
    word = bits.to("u32")
    magnitude = word & source.sign - 1
    normal = (magnitude << 23 - source.mantissa) + (127 - source.bias << 23)
    # Shifting the bits of a subnormal and scaling them would be correct, but slow on a CPU.
    small = magnitude.signed.to("f32") * (source.smallest_normal / (1 << source.mantissa))
    value = (magnitude < 1 << source.mantissa).pick(small.unsigned, normal)
    value |= (word & source.sign).differs(0).pick(word.like(1 << 31), 0)
    return (magnitude > source.largest).pick(FORMATS["f32"].nan, value).view("f32")


def narrow(value: Value, name: str, mode: str = "rn", finite: bool = False) -> Value:
    """Rounds an f32 or f64 to a narrower format, and returns the bits.

    `mode` is one of MODES, or "rna" to round ties away from zero.
    """
    source = FORMATS[value.kind]
    target = FORMATS[name]
    kind = f"u{target.bits}"
    word = value.unsigned
    if mode == "rn" and not finite and (value.kind, name) == ("f32", "f16"):
        return value.is_nan.pick(target.nan, value.to(name).unsigned)
    if mode == "rn" and not finite and name == "f32":
        return value.to(name).unsigned
    if mode == "rn" and not finite and (value.kind, name) == ("f32", "bf16"):
        return value.is_nan.pick(target.nan, word + 0x7FFF + (word >> 16 & 1) >> 16).to(kind)
    negative = word.signed < 0
    magnitude = word & source.sign - 1
    exponent = (magnitude >> source.mantissa).max(1)
    digits = magnitude - (exponent - 1 << source.mantissa)
    # The source's exponent field for the target's smallest normal number.
    lowest = source.bias - target.bias + 1
    lost = (lowest - exponent.min(lowest)) + (source.mantissa - target.mantissa)
    lost = lost.min(source.mantissa + 2)
    unit = word.like(1) << lost
    outward = {"rm": negative, "rp": ~negative}.get(mode, negative.like(mode != "rz"))
    if mode in ("rn", "rna"):
        increment = unit >> 1 if mode == "rna" else (unit >> 1) - 1 + (digits >> lost & 1)
    else:
        increment = outward.pick(unit - 1, 0)
    result = (digits + increment >> lost) + (exponent.max(lowest) - lowest << target.mantissa)
    limit = word.like(target.largest)
    if target.has_infinity and not finite:
        limit += (outward | (magnitude > source.largest)).to(word.kind)
    sign = negative.pick(word.like(target.sign), 0)
    nan = word.like(target.nan)
    if value.kind == "f64":
        payload = word >> source.mantissa - target.mantissa & ones(target.mantissa)
        nan = sign | payload | ones(target.exponent + 1) << target.mantissa - 1
    return value.is_nan.pick(nan, result.min(limit) | sign).to(kind)


def flush(value: Value, name: str = "") -> Value:
    """Flushes a value to a zero of the same sign if it is subnormal in the format `name`.

    The format defaults to the value's own.
    """
    tiny = abs(value) < FORMATS[name or value.kind].smallest_normal
    return tiny.pick(value.unsigned & FORMATS[value.kind].sign, value.unsigned).view(value.kind)


def canonical(value: Value) -> Value:
    return value.is_nan.pick(FORMATS[value.kind].nan, value.unsigned).view(value.kind)


def with_payload(result: Value, inputs: Sequence[Value]) -> Value:
    """Returns an f64 result in which a NaN is replaced by the first NaN input, made quiet."""
    word = canonical(result).unsigned
    for each in reversed(inputs):
        word = (result.is_nan & each.is_nan).pick(each.unsigned | 1 << 51, word)
    return word.view("f64")


def saturate(value: Value) -> Value:
    """Clamps a value to [0, 1]. A NaN gives zero."""
    # The clamp works on the bits, since aarch64's float maximum keeps a signalling NaN.
    kind = FORMATS[value.kind]
    kept = value.unsigned.min(kind.bias << kind.mantissa)
    return (value > 0).pick(kept, 0).view(value.kind)


def directed(nearest: Value, error: Value, mode: str) -> Value:
    """Converts a result that was rounded to nearest into the result of another rounding mode.

    `error` has the sign of the exact result less `nearest`, and is zero or a NaN if they are equal.
    The mode "odd" (round to odd) sets the last bit if the result is inexact. Such a result can be
    rounded again, to a format at least two bits narrower, with no double-rounding error.
    """
    word = nearest.unsigned
    negative = word.signed < 0
    below = error < 0
    above = error > 0
    too_large = negative.pick(above, below).to(word.kind)
    if mode in ("rz", "odd"):
        word -= too_large
        return (word | (below | above).to(word.kind) if mode == "odd" else word).view(nearest.kind)
    outward = (negative if mode == "rm" else ~negative).pick(word.like(1), -1)
    return (below if mode == "rm" else above).pick(word + outward, word).view(nearest.kind)
