"""How a taint passes through each instruction.

Any tainted input taints the whole result, unless a rule here knows better. The rules are for what
code does to cut padding away: it selects, masks, shifts and unpacks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import Register
from kernelgate.emulator.sanitizer.instrument.bytewise import (
    bytes_of,
    changed_by,
    nonzero_bytes,
    taint_of,
    union,
    upwards,
    value_of,
    whole,
    widths,
)
from kernelgate.emulator.sanitizer.instrument.computing import computed_lanes
from kernelgate.emulator.sanitizer.instrument.moves import is_integer
from kernelgate.emulator.sanitizer.instrument.taints import all_of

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
        size = widths(step)[-1] // 8 // len(parts)
        for at, part in enumerate(parts if size <= 4 else ()):
            step.set_taint(taint_of(step, 1) >> at * size & ones(size), part, step.computed(1))
        return
    taint = _RULES.get(step.opcode, _smeared)(step) if len(results) == 1 else _smeared(step)
    for result in results:
        if taint is not None:
            own = taint & all_of(result.bits)
            step.set_taint(own, result, computed_lanes(step, own))


def _inputs(step: Step) -> Value | None:
    return union(map(step.taint, inputs_of(step.instruction)))


def _smeared(step: Step) -> Value | None:
    taint = _inputs(step)
    if taint is None:
        return None
    if any(each.endswith("x2") for each in step.instruction.modifiers):
        return _by_halves(step, taint)
    return whole(taint)


def _by_halves(step: Step, taint: Value) -> Value | None:
    """Each half of a packed result depends on its own."""
    sizes = [each.bits // 16 for each in inputs_of(step.instruction) if isinstance(each, Register)]
    half = max(1, outputs_of(step.instruction)[0].bits // 16)
    if step.opcode == "cvt" and step.count == 3:
        low, high = taint_of(step, 2), taint_of(step, 1)
    elif step.opcode == "setp" or not (size := max(sizes, default=0)):
        return None
    else:
        low, high = taint & ones(size), taint >> size
    return whole(low) & ones(half) | whole(high) & ones(half) << half


@_rule("mov")
def _moved(step: Step) -> Value | None:
    parts = step.items(1)
    size = widths(step)[-1] // 8 // len(parts)
    if len(parts) == 1:
        return step.taint(1)
    if size > 4:
        return None
    return union((taint_of(step, part) & ones(size)) << at * size for at, part in enumerate(parts))


@_rule("selp")
def _selected(step: Step) -> Value | None:
    return value_of(step, 3, 1).pick(taint_of(step, 1), taint_of(step, 2)) | whole(
        taint_of(step, 3)
    )


@_rule("xor", "not", "lop3")
def _bytewise(step: Step) -> Value | None:
    return _inputs(step)


@_rule("and", "or")
def _masked(step: Step) -> Value | None:
    """A written operand may decide the result alone."""
    (bits,) = widths(step)

    def passed(own: int, other: int) -> Value | None:
        if (taint := step.taint(own)) is None:
            return None
        value = value_of(step, other, bits)
        if bits == 1:
            passes = ~value if step.opcode == "or" else value
            return taint & (passes.to("u8") | taint_of(step, other))
        if step.opcode == "and":
            taint &= nonzero_bytes(value) | taint_of(step, other)
        if step.function.taints.moves.sets_a_field(step.instruction, own):
            return _less_field(step, taint, own, other)
        return taint

    return union([passed(1, 2), passed(2, 1)])


def _less_field(step: Step, taint: Value, word: int, mask: int) -> Value:
    """A byte in which a bit field is set counts as written, unless the word was computed."""
    rest = taint & (~changed_by(step, mask) | taint_of(step, mask))
    computed = step.computed(word) & step.mask
    return (computed.as_lanes() if rest.lanes > 1 else computed.differs(0)).pick(taint, rest)


@_rule("add", "sub")
def _added(step: Step) -> Value | None:
    """A sum of integers depends on no higher byte of its terms."""
    if not is_integer(step.instruction) or (taint := _inputs(step)) is None:
        return _smeared(step)
    if augend := step.function.taints.moves.augend(step.instruction):
        return taint | upwards(taint & changed_by(step, 3 - augend))
    return upwards(taint)


@_rule("mul", "mad")
def _multiplied(step: Step) -> Value | None:
    """Zero times an integer is zero. Zero times a NaN is not."""
    if not is_integer(step.instruction):
        return _smeared(step)
    a, b = (taint_of(step, at).differs(0) for at in (1, 2))
    x, y = (value_of(step, at, widths(step)[-1]).differs(0) for at in (1, 2))
    product = (a & (b | y) | b & x).to("u8")
    return whole(product | taint_of(step, 3) if step.count > 3 else product)


@_rule("shl", "shr")
def _shifted(step: Step) -> Value | None:
    """A bit field is shifted together with its neighbours, which a mask drops afterwards."""
    used = bytes_of(step.function.taints.moves.bits_used(step.instruction))
    taint, amount = (taint_of(step, 1) & used).to("u16"), value_of(step, 2, 32).min(64).to("u16")
    shift = operator.lshift if step.opcode == "shl" else operator.rshift
    moved: Value = shift(taint, amount >> 3) | shift(taint, amount + 7 >> 3)
    return moved.to("u8") | whole(taint_of(step, 2))


@_rule("cvt")
def _converted(step: Step) -> Value | None:
    types = widths(step)
    if len(types) != 2 or step.count != 2 or any("x2" in m for m in step.instruction.modifiers):
        return _smeared(step)
    taint = taint_of(step, 1) & all_of(types[1])
    return taint & all_of(types[0]) if is_integer(step.instruction) else whole(taint)


@_rule("prmt")
def _permuted(step: Step) -> Value | None:
    if len(step.instruction.modifiers) > 1:
        return None
    both, selector = taint_of(step, 1) & 15 | taint_of(step, 2) << 4, value_of(step, 3, 32)
    chosen = ((both >> (selector >> 4 * at & 7).to("u8") & 1) << at for at in range(4))
    return union([*chosen, whole(taint_of(step, 3))])


def _field(step: Step, first: int) -> int:
    """The bytes of the field that these two operands give, or none if they are no constants."""
    start, length = step.constant(first), step.constant(first + 1)
    if start is None or length is None:
        return 0
    return ones(min(8, ((start & 255) + (length & 255) + 7) // 8)) & ~ones((start & 255) // 8)


@_rule("bfe")
def _extracted(step: Step) -> Value | None:
    field = _field(step, 2)
    taint = taint_of(step, 1) & field
    if field and step.immediate(2) % 8 == 0 and step.instruction.modifiers[-1][0] == "u":
        return taint >> (step.immediate(2) & 255) // 8
    return whole(taint)


@_rule("bfi")
def _inserted(step: Step) -> Value | None:
    field = _field(step, 3)
    if not field:
        return None
    start, taint = step.immediate(3) & 255, taint_of(step, 1)
    if start % 8:
        inserted = whole(taint & bytes_of(ones(step.immediate(4) & 255)))
    else:
        inserted = taint << start // 8
    return inserted & field | taint_of(step, 2) & ~field
