"""Integer arithmetic."""

from collections.abc import Callable

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.analysis.opcodes import CARRY, instruction
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.codegen.step import INTEGERS, SIGNED, Step

_PACKED = {"u16x2": "u16", "s16x2": "s16", "u8x4": "u8", "s8x4": "s8"}


def _named(*opcodes: str, packed: bool = False) -> list[str]:
    """Floats have instructions of the same names."""
    types = [*INTEGERS, *(_PACKED if packed else ())]
    return [f"{opcode}.{each}" for opcode in opcodes for each in types]


def _each_element(step: Step, count: int, compute: Callable[..., Value]) -> None:
    type_ = step.need(*INTEGERS, *_PACKED)
    if type_ in _PACKED:
        parts = [unpack(word, _PACKED[type_]) for word in step.inputs("b32", count)]
        step.set(pack([compute(*elements) for elements in zip(*parts, strict=True)]))
    else:
        step.set(compute(*step.inputs(type_, count)))


def _twice_as_wide(value: Value) -> Value:
    return value.to(f"{value.kind[0]}{value.bits * 2}")


def _add(step: Step, a: Value, b: Value) -> Value:
    """Or subtracts, with the carry flag as the instruction asks."""
    subtracts, saturates = step.opcode.startswith("sub"), "sat" in step.instruction.modifiers
    if saturates:
        return a.intrinsic(f"{a.kind[0]}{'sub' if subtracts else 'add'}.sat", b)
    total = a - b if subtracts else a + b
    carry = step.get(CARRY, "pred") if step.opcode.endswith("c") else None
    if carry is not None:
        total = total - carry.to(a.kind) if subtracts else total + carry.to(a.kind)
    if step.take("cc"):
        low, high = (a.unsigned, b.unsigned) if subtracts else (total.unsigned, a.unsigned)
        step.set(low < high if carry is None else carry.pick(low <= high, low < high), CARRY)
    return total


@instruction(*_named("add", "sub", packed=True), "addc", "subc")
def add(step: Step) -> None:
    step.take("sat")
    _each_element(step, 2, lambda a, b: _add(step, a, b))


def _high_half(a: Value, b: Value) -> Value:
    if a.bits < 64 or max(a.lanes, b.lanes) == 1:
        return (_twice_as_wide(a) * _twice_as_wide(b) >> a.bits).to(a.kind)
    # No CPU has vectors of 128-bit numbers.
    (a0, a1), (b0, b1) = ((each.unsigned & ones(32), each.unsigned >> 32) for each in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & ones(32)) >> 32)
    return high.signed - (a >> 63 & b) - (b >> 63 & a) if a.is_signed else high


@instruction(*_named("mul", "mad"), "madc", "mul24", "mad24")
def multiply(step: Step) -> None:
    part, type_ = step.need("lo", "hi", "wide"), step.need(*INTEGERS)
    a, b = step.inputs(type_, 2)
    if step.opcode.endswith("24"):
        a, b = (_twice_as_wide(each << 8 >> 8) for each in (a, b))
        product = (a * b >> (16 if part == "hi" else 0)).to(type_)
    elif part == "wide" and a.bits < 64:
        product = _twice_as_wide(a) * _twice_as_wide(b)
    else:
        product = _high_half(a, b) if part == "hi" else a * b
    if step.opcode.startswith("mad"):
        step.take("sat")
        product = _add(step, product, step.get(3, product.kind))
    step.set(product)


def _quotient(step: Step, a: Value, b: Value) -> Value:
    """Of unsigned numbers. `b` is not zero."""
    if b.number is not None or max(a.lanes, b.lanes) == 1:
        return a / b
    if a.bits < 64:
        return (a.to("f64") / b.to("f64")).to("u32").to(a.kind)
    step.ir.call("kg_divide", "void", start := step.spill(a, b))
    return start.load("u64", WARP)


@instruction(*_named("div", "rem"))
def divide(step: Step) -> None:
    a, b = step.inputs(step.need(*INTEGERS), 2)
    x, y = (abs(each).unsigned if a.is_signed else each for each in (a, b))
    by_zero = b.equals(0)
    quotient = _quotient(step, x, y if y.number else by_zero.pick(1, y)).view(a.kind)
    if a.is_signed:
        quotient = ((a ^ b) < 0).pick(-quotient, quotient)
    # The ISA leaves a division by zero open. This is what an SM90 gives.
    step.set(by_zero.pick(-1, quotient if step.opcode == "div" else a - quotient * b))


@instruction(*_named("min", "max", packed=True))
def extreme(step: Step) -> None:
    relu = step.take("relu")

    def compute(a: Value, b: Value) -> Value:
        chosen = a.min(b) if step.opcode == "min" else a.max(b)
        return chosen.max(0) if relu else chosen

    _each_element(step, 2, compute)


@instruction(*(f"{opcode}.{each}" for opcode in ("abs", "neg") for each in (*SIGNED, "s8x4")))
def change_sign(step: Step) -> None:
    _each_element(step, 1, lambda a: abs(a) if step.opcode == "abs" else -a)


@instruction("sad")
def sum_of_differences(step: Step) -> None:
    _each_element(step, 3, lambda a, b, c: c + (a.max(b) - a.min(b)))


@instruction("dp4a", "dp2a")
def dot_product(step: Step) -> None:
    half = step.need("lo", "hi") if step.opcode == "dp2a" else ""
    first, second = step.need("u32", "s32")[0], step.need("u32", "s32")[0]
    a, b, total = step.inputs("b32", 3)
    bytes_ = unpack(b, f"{second}8")[2 if half == "hi" else 0 :]
    for x, y in zip(unpack(a, f"{first}{16 if half else 8}"), bytes_, strict=False):
        total += x.to("u32") * y.to("u32")
    step.set(total)
