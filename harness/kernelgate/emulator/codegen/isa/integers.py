"""Integer arithmetic."""

from collections.abc import Callable

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.analysis.opcodes import CARRY
from kernelgate.emulator.codegen.insn import INTEGERS, SIGNED, InsnContext
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack, unpack

_PACKED = {"u16x2": "u16", "s16x2": "s16", "u8x4": "u8", "s8x4": "s8"}
# Float instructions share most of these opcodes, so the translators name their types.
_PLAIN_OR_PACKED = (*INTEGERS, *_PACKED)


def _each_element(insn: InsnContext, count: int, compute: Callable[..., Value]) -> None:
    type_ = insn.need(*_PLAIN_OR_PACKED)
    if type_ in _PACKED:
        parts = [unpack(word, _PACKED[type_]) for word in insn.inputs("b32", count)]
        insn.set(pack([compute(*elements) for elements in zip(*parts, strict=True)]))
    else:
        insn.set(compute(*insn.inputs(type_, count)))


def _twice_as_wide(value: Value) -> Value:
    return value.to(f"{value.kind[0]}{value.bits * 2}")


def _add(insn: InsnContext, a: Value, b: Value) -> Value:
    """Adds or subtracts, and reads or writes the carry flag as the instruction asks."""
    subtracts = insn.opcode.startswith("sub")
    saturates = "sat" in insn.instruction.modifiers
    if saturates:
        return a.intrinsic(f"{a.kind[0]}{'sub' if subtracts else 'add'}.sat", b)
    total = a - b if subtracts else a + b
    carry = insn.get(CARRY, "pred") if insn.opcode.endswith("c") else None
    if carry is not None:
        total = total - carry.to(a.kind) if subtracts else total + carry.to(a.kind)
    if insn.take("cc"):
        low, high = (a.unsigned, b.unsigned) if subtracts else (total.unsigned, a.unsigned)
        insn.set(low < high if carry is None else carry.pick(low <= high, low < high), CARRY)
    return total


@translates("add", "sub", "addc", "subc", types=_PLAIN_OR_PACKED)
def add(insn: InsnContext) -> None:
    insn.take("sat")
    _each_element(insn, 2, lambda a, b: _add(insn, a, b))


def _high_half(a: Value, b: Value) -> Value:
    if a.bits < 64 or max(a.lanes, b.lanes) == 1:
        return (_twice_as_wide(a) * _twice_as_wide(b) >> a.bits).to(a.kind)
    # No CPU has vectors of 128-bit numbers, so the product is built from 32-bit halves.
    (a0, a1), (b0, b1) = ((each.unsigned & ones(32), each.unsigned >> 32) for each in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & ones(32)) >> 32)
    return high.signed - (a >> 63 & b) - (b >> 63 & a) if a.is_signed else high


@translates("mul", "mad", "madc", "mul24", "mad24", types=INTEGERS)
def multiply(insn: InsnContext) -> None:
    part = insn.need("lo", "hi", "wide")
    type_ = insn.need(*INTEGERS)
    a, b = insn.inputs(type_, 2)
    if insn.opcode.endswith("24"):
        a, b = (_twice_as_wide(each << 8 >> 8) for each in (a, b))
        product = (a * b >> (16 if part == "hi" else 0)).to(type_)
    elif part == "wide" and a.bits < 64:
        product = _twice_as_wide(a) * _twice_as_wide(b)
    else:
        product = _high_half(a, b) if part == "hi" else a * b
    if insn.opcode.startswith("mad"):
        insn.take("sat")
        product = _add(insn, product, insn.get(3, product.kind))
    insn.set(product)


def _quotient(insn: InsnContext, a: Value, b: Value) -> Value:
    """Divides unsigned integers. `b` must not be zero."""
    if b.number is not None or max(a.lanes, b.lanes) == 1:
        return a / b
    if a.bits < 64:
        return (a.to("f64") / b.to("f64")).to("u32").to(a.kind)
    start = insn.spill(a, b)
    insn.ir.call("kg_divide", "void", start)
    return start.load("u64", WARP)


@translates("div", "rem", types=INTEGERS)
def divide(insn: InsnContext) -> None:
    a, b = insn.inputs(insn.need(*INTEGERS), 2)
    x, y = (abs(each).unsigned if a.is_signed else each for each in (a, b))
    by_zero = b.equals(0)
    quotient = _quotient(insn, x, y if y.number else by_zero.pick(1, y)).view(a.kind)
    if a.is_signed:
        quotient = ((a ^ b) < 0).pick(-quotient, quotient)
    # The ISA leaves division by zero unspecified. An SM90 gives all ones.
    insn.set(by_zero.pick(-1, quotient if insn.opcode == "div" else a - quotient * b))


@translates("min", "max", types=_PLAIN_OR_PACKED)
def extreme(insn: InsnContext) -> None:
    relu = insn.take("relu")

    def compute(a: Value, b: Value) -> Value:
        chosen = a.min(b) if insn.opcode == "min" else a.max(b)
        return chosen.max(0) if relu else chosen

    _each_element(insn, 2, compute)


@translates("abs", "neg", types=(*SIGNED, "s8x4"))
def change_sign(insn: InsnContext) -> None:
    _each_element(insn, 1, lambda a: abs(a) if insn.opcode == "abs" else -a)


@translates("sad")
def sum_of_differences(insn: InsnContext) -> None:
    _each_element(insn, 3, lambda a, b, c: c + (a.max(b) - a.min(b)))


@translates("dp4a", "dp2a")
def dot_product(insn: InsnContext) -> None:
    half = insn.need("lo", "hi") if insn.opcode == "dp2a" else ""
    first = insn.need("u32", "s32")[0]
    second = insn.need("u32", "s32")[0]
    a, b, total = insn.inputs("b32", 3)
    bytes_ = unpack(b, f"{second}8")[2 if half == "hi" else 0 :]
    for x, y in zip(unpack(a, f"{first}{16 if half else 8}"), bytes_, strict=False):
        total += x.to("u32") * y.to("u32")
    insn.set(total)
