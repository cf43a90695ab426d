"""How a taint passes through each instruction.

Any tainted input taints the whole result, unless a rule here knows better. The rules are for what
code does to cut padding away: it selects, masks, shifts and unpacks.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable

from kernelgate.emulator.codegen.affine import ones
from kernelgate.emulator.codegen.forms import inputs_of, outputs_of
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import WIDTHS, Immediate, Operand, Register

Rule = Callable[[Step], Value | None]
_RULES: dict[str, Rule] = {}


def _rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(opcodes, function))
        return function

    return register


def spread(step: Step) -> None:
    """For an instruction that has not set its results' taints itself."""
    taints, instruction = step.function.taints, step.instruction
    results = outputs_of(instruction)
    if step.has_set_taints or not results or not taints.passes_through(instruction):
        return
    if all(taints.get(each) is None for each in inputs_of(instruction)):
        return
    if step.opcode == "mov" and len(parts := step.items(0)) > 1:
        size = _types(step)[-1] // 8 // len(parts)
        for at, part in enumerate(parts if size <= 4 else ()):
            step.set_taint(_of(step, 1) >> at * size & ones(size), part)
        return
    taint = _RULES.get(step.opcode, _smeared)(step) if len(results) == 1 else _smeared(step)
    for result in results:
        step.set_taint(taint if taint is None else taint & _all_of(result.bits), result)


def _all_of(bits: int) -> int:
    return ones(min(8, -(-bits // 8)))


def _types(step: Step) -> list[int]:
    return [WIDTHS[each] for each in step.instruction.modifiers if each in WIDTHS]


def _is_integer(step: Step) -> bool:
    types = [each for each in step.instruction.modifiers if each[-1].isdigit()]
    return all(each[0] in "usb" and each[1:].isdigit() for each in types)


def _of(step: Step, which: int | Operand) -> Value:
    taint = step.taint(which)
    return step.ir.constant("u8", 0) if taint is None else taint


def _union(taints: Iterable[Value | None]) -> Value | None:
    known = [each for each in taints if each is not None]
    return functools.reduce(operator.or_, known) if known else None


def _whole(taint: Value) -> Value:
    return taint.differs(0).signed.to("u8")


def _value(step: Step, which: int, bits: int) -> Value:
    operand = step.operand(which)
    if isinstance(operand, Immediate):
        return step.ir.constant(f"u{bits}", operand.value)
    value = step.held(operand).whole.to(f"u{bits}")
    return ~value if isinstance(operand, Register) and operand.negated else value


def nonzero_bytes(value: Value) -> Value:
    """In the form of a taint."""
    places = range(min(8, value.bits // 8))
    flags = ((value & 0xFF << 8 * at).differs(0).to("u8") << at for at in places)
    return functools.reduce(operator.or_, flags)


def as_bytes(taint: Value) -> Value:
    """A word with those bytes nonzero, for an instruction that moves bytes about."""
    return taint.to("u32") * 0x204081 & 0x01010101


def _inputs(step: Step) -> Value | None:
    return _union(map(step.taint, inputs_of(step.instruction)))


def _smeared(step: Step) -> Value | None:
    taint = _inputs(step)
    if taint is None:
        return None
    if any(each.endswith("x2") for each in step.instruction.modifiers):
        return _by_halves(step, taint)
    return _whole(taint)


def _by_halves(step: Step, taint: Value) -> Value | None:
    """Each half of a packed result depends on its own."""
    sizes = [each.bits // 16 for each in inputs_of(step.instruction) if isinstance(each, Register)]
    half = max(1, outputs_of(step.instruction)[0].bits // 16)
    if step.opcode == "cvt" and step.count == 3:
        low, high = _of(step, 2), _of(step, 1)
    elif step.opcode == "setp" or not (size := max(sizes, default=0)):
        return None
    else:
        low, high = taint & ones(size), taint >> size
    return _whole(low) & ones(half) | _whole(high) & ones(half) << half


@_rule("mov")
def _moved(step: Step) -> Value | None:
    parts = step.items(1)
    size = _types(step)[-1] // 8 // len(parts)
    if len(parts) == 1:
        return step.taint(1)
    if size > 4:
        return None
    return _union((_of(step, part) & ones(size)) << at * size for at, part in enumerate(parts))


@_rule("selp")
def _selected(step: Step) -> Value | None:
    return _value(step, 3, 1).pick(_of(step, 1), _of(step, 2)) | _whole(_of(step, 3))


@_rule("xor", "not", "lop3")
def _bytewise(step: Step) -> Value | None:
    return _inputs(step)


@_rule("and", "or")
def _masked(step: Step) -> Value | None:
    """A written operand may decide the result alone."""
    (bits,) = _types(step)
    if step.opcode == "or" and bits > 1:
        return _inputs(step)

    def passed(own: int, other: int) -> Value | None:
        if (taint := step.taint(own)) is None:
            return None
        value = _value(step, other, bits)
        value = ~value if step.opcode == "or" else value
        return taint & ((nonzero_bytes(value) if bits > 1 else value.to("u8")) | _of(step, other))

    return _union([passed(1, 2), passed(2, 1)])


@_rule("mul", "mad")
def _multiplied(step: Step) -> Value | None:
    """Zero times an integer is zero. Zero times a NaN is not."""
    if not _is_integer(step):
        return _smeared(step)
    a, b = (_of(step, at).differs(0) for at in (1, 2))
    x, y = (_value(step, at, _types(step)[-1]).differs(0) for at in (1, 2))
    product = (a & (b | y) | b & x).to("u8")
    return _whole(product | _of(step, 3) if step.count > 3 else product)


@_rule("shl", "shr")
def _shifted(step: Step) -> Value | None:
    taint, amount = _of(step, 1).to("u16"), _value(step, 2, 32).min(64).to("u16")
    shift = operator.lshift if step.opcode == "shl" else operator.rshift
    moved: Value = shift(taint, amount >> 3) | shift(taint, amount + 7 >> 3)
    return moved.to("u8") | _whole(_of(step, 2))


@_rule("cvt")
def _converted(step: Step) -> Value | None:
    types = _types(step)
    if len(types) != 2 or step.count != 2 or any("x2" in m for m in step.instruction.modifiers):
        return _smeared(step)
    taint = _of(step, 1) & _all_of(types[1])
    is_exact = _is_integer(step) and "sat" not in step.instruction.modifiers
    return taint & _all_of(types[0]) if is_exact else _whole(taint)


@_rule("prmt")
def _permuted(step: Step) -> Value | None:
    if len(step.instruction.modifiers) > 1:
        return None
    both, selector = _of(step, 1) & 15 | _of(step, 2) << 4, _value(step, 3, 32)
    chosen = ((both >> (selector >> 4 * at & 7).to("u8") & 1) << at for at in range(4))
    return _union([*chosen, _whole(_of(step, 3))])


def _field(step: Step, first: int) -> int:
    """The bytes of the field that these two operands give, or none if they are no constants."""
    start, length = step.constant(first), step.constant(first + 1)
    if start is None or length is None:
        return 0
    return ones(min(8, ((start & 255) + (length & 255) + 7) // 8)) & ~ones((start & 255) // 8)


@_rule("bfe")
def _extracted(step: Step) -> Value | None:
    return _whole(_of(step, 1) & _field(step, 2))


@_rule("bfi")
def _inserted(step: Step) -> Value | None:
    field = _field(step, 3)
    inserted = _whole(_of(step, 1) & 1) & field
    return inserted | _of(step, 2) & ~field if field else None
