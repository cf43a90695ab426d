"""`cvt`: conversions between integer and floating-point types."""

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.codegen.abi import Rounded
from kernelgate.emulator.codegen.elementwise import elements, rectify, split_type
from kernelgate.emulator.codegen.formats import (
    FORMATS,
    MODES,
    canonical,
    directed,
    flush,
    narrow,
    saturate,
)
from kernelgate.emulator.codegen.insn import INTEGERS, InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.floats import rounded
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack, unpack

_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_INTEGERS = {*INTEGERS, "u8", "s8"}
_PAIRS = [f"{name}x2" for name in FORMATS if FORMATS[name].bits <= 16]
_TYPES = (*_INTEGERS, "f64", "f32", "tf32", "f16", "bf16", *_PAIRS, "ue8m0x2")


def range_of(kind: str) -> tuple[int, int]:
    bits = int(kind[1:])
    return (-(1 << bits - 1), ones(bits - 1)) if kind[0] == "s" else (0, ones(bits))


def clamp(value: Value, kind: str) -> Value:
    """Clamps an integer to the range of `kind`, and converts it to that kind."""
    low, high = range_of(kind)
    own_low, own_high = range_of(value.kind)
    return value.max(max(low, own_low)).min(min(high, own_high)).to(kind)


@translates("cvt")
def convert(insn: InsnContext) -> None:
    target = insn.need(*_TYPES)
    source = insn.need(*_TYPES)
    if source == "tf32":
        raise insn.lacking()
    if source in _INTEGERS and target in _INTEGERS:
        value = insn.get(1, source)
        insn.set(clamp(value, target) if insn.take("sat") else value.to(target))
    elif target in _INTEGERS:
        insn.set(_to_integer(insn, target, source))
    else:
        insn.set(_to_floats(insn, target, source))


def _to_integer(insn: InsnContext, target: str, source: str) -> Value:
    insn.take("sat")
    if split_type(source)[1] > 1:
        raise insn.lacking()
    (value,) = elements(insn, 1, source, bool(insn.take("ftz")) and source == "f32")
    low, high = range_of(target)
    whole = value.intrinsic(_WHOLE[insn.need(*_WHOLE)])
    # A CPU's vector instructions convert floats to 32-bit integers, but not to narrower ones.
    inside = whole.max(low).to(target if high > ones(16) else "s32").to(target)
    result = (whole >= high + 1).pick(high, inside)
    return value.is_nan.pick(1 << result.bits - 1 if 64 in (result.bits, value.bits) else 0, result)


def _from_integer(insn: InsnContext, value: Value, name: str, mode: str) -> Value:
    """Converts an integer to a float that is exact, or rounded as the final conversion needs."""
    if mode == "rn" and name in ("f32", "f64"):
        return value.to(name)
    if value.bits < 64:
        return value.to("f32" if value.bits < 32 and name != "f64" else "f64")
    high = (value >> 32).to(f"{value.kind[0]}32").to("f64") * 2.0**32
    low = value.to("u32").to("f64")
    if name == "f64":
        return rounded(insn, Rounded.ADD, mode, high, low)
    return directed(high + low, low - (high + low - high), "odd")


def _to_floats(insn: InsnContext, target: str, source: str) -> Value:
    name, count = split_type(target)
    whole = insn.take(*_WHOLE)
    mode = insn.take(*MODES, "rna", "rs") or "rn"
    ftz, sat, relu, finite = (bool(insn.take(m)) for m in ("ftz", "sat", "relu", "satfinite"))
    if source in _INTEGERS:
        values = [_from_integer(insn, insn.get(1, source), name, mode)]
    elif source == "ue8m0x2":
        values = [_from_scale(each) for each in unpack(insn.get(1, "b16"), "u8")]
    else:
        # With two source operands, the first gives the upper half of the result.
        operands = (2, 1) if count == 2 and source == "f32" else (1,)
        flushes = ftz and source == "f32" and name != "f16"
        values = [each for at in operands for each in elements(insn, at, source, flushes)]
    if len(values) != count:
        raise insn.lacking()
    if mode == "rs":
        values = _add_noise(insn, values, name)
        mode = "rz"
    results = []
    for value in values:
        value = value.intrinsic(_WHOLE[whole]) if whole else value
        value = saturate(value) if sat else rectify(value) if relu else value
        if name == "ue8m0":
            results.append(_to_scale(value, mode == "rp", finite))
        elif name == "f64" or (name, value.kind) == ("f32", "f32"):
            copies = (source in ("bf16", "f32") or name == "f64") and not (ftz or whole)
            results.append((value if copies or value.bits > 32 else canonical(value)).to(name))
        elif name == "tf32":
            results.append(_to_tf32(value, mode, finite))
        else:
            results.append(narrow(value, name, mode, finite))
    if ftz and name == "f32":
        results = [flush(results[0].view(name))]
    return pack(results)


def _to_tf32(value: Value, mode: str, finite: bool) -> Value:
    word = narrow(value, "tf32", mode, finite) << 13
    # With `.rna`, an SM90 truncates a NaN, and treats it as it does an infinity.
    cut = (value.unsigned >> 13) - int(finite) << 13
    return value.is_nan.pick(cut, word) if mode == "rna" else word


def _add_noise(insn: InsnContext, values: list[Value], name: str) -> list[Value]:
    """Adds the random bits of stochastic rounding to the bits that the conversion then drops."""
    if name not in ("f16", "bf16") or len(values) != 2:
        raise insn.lacking()
    kind = FORMATS[name]
    noisy = []
    dropped = 23 - kind.mantissa
    for value, bits in zip(values, unpack(insn.get(3, "b32"), "u16"), strict=True):
        power = (value.unsigned & 0x7F800000).view("f32").max(kind.smallest_normal)
        noise = (bits & ones(dropped)).to("f64") * power.to("f64") * 2.0**-23
        total = (abs(value).to("f64") + noise).intrinsic("copysign", value.to("f64"))
        # A carry past the largest finite number must give an infinity, which `rz` would not.
        over = abs(total) >= 2.0 ** (kind.bias + 1)
        noisy.append(over.pick(total * float("inf"), total))
    return noisy


def _from_scale(bits: Value) -> Value:
    word = bits.equals(0).pick(1 << 22, bits.to("u32") << 23)
    return bits.equals(0xFF).pick(FORMATS["f32"].nan, word).view("f32")


def _to_scale(value: Value, up: bool, finite: bool) -> Value:
    """Converts an f32 to ue8m0, a bare exponent with no sign and no zero."""
    size = abs(value).unsigned
    exponent = (size > 1 << 22).pick(size + ones(23), 0) >> 23 if up else size >> 23
    return value.is_nan.pick(0xFF, exponent.min(0xFE if finite else 0xFF)).to("u8")


@translates("cvt.pack")
def pack_integers(insn: InsnContext) -> None:
    insn.ignore(("pack", "sat", "s32", "b32"))
    kind = insn.need(*(f"{sign}{bits}" for sign in "us" for bits in (2, 4, 8, 16)))
    word = pack([clamp(insn.get(at, "s32"), kind) for at in (2, 1)])
    insn.set(word if word.bits == 32 else word.to("u32") | insn.get(3, "b32") << word.bits)
