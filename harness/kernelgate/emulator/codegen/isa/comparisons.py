"""Comparison and selection."""

import operator
from collections.abc import Callable

from kernelgate.emulator.analysis.opcodes import instruction
from kernelgate.emulator.codegen.elementwise import HALVES, elements, split_type
from kernelgate.emulator.codegen.formats import FORMATS
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.bits import LOGIC
from kernelgate.emulator.codegen.packing import pack
from kernelgate.emulator.codegen.step import BITS, INTEGERS, Step

_FLOATS = ("f32", "f64", *HALVES)
_ANY = (*BITS, *INTEGERS, "f32", "f64")
ORDERED: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": Value.differs,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_UNORDERED = {f"{name}u": f"u{name}" for name in ORDERED} | {"num": "ord", "nan": "uno"}


def _compare(step: Step) -> list[Value]:
    """One result for each element of the operands."""
    type_ = step.need(*BITS, *INTEGERS, *_FLOATS)
    if type_ not in _FLOATS:
        how, (a, b) = step.need(*ORDERED, *_UNSIGNED), step.inputs(type_, 2)
        return [
            ORDERED[_UNSIGNED[how]](a.unsigned, b.unsigned)
            if how in _UNSIGNED
            else ORDERED[how](a, b)
        ]
    how, ftz = step.need(*ORDERED, *_UNORDERED), bool(step.take("ftz"))
    pairs = zip(*(elements(step, at, type_, ftz) for at in (1, 2)), strict=True)
    return [a.compare(_UNORDERED.get(how, f"o{how}"), b) for a, b in pairs]


def _combine(step: Step, results: list[Value]) -> list[Value]:
    how = step.take(*LOGIC)
    return [LOGIC[how](each, step.get(3, "pred")) for each in results] if how else results


@instruction("setp")
def set_predicate(step: Step) -> None:
    results, targets = _compare(step), step.items(0, "|")
    if len(results) < len(targets):
        results.append(~results[0])
    for target, result in zip(targets, _combine(step, results), strict=False):
        step.set(result, target)


@instruction("set")
def set_number(step: Step) -> None:
    target = step.need("u16", "s16", "u32", "s32", "f32", *HALVES)
    results = _combine(step, _compare(step))
    if kind := FORMATS.get(split_type(target)[0]):
        true = step.ir.constant(f"u{kind.bits}", kind.bias << kind.mantissa)
    else:
        true = step.ir.constant(f"u{int(target[1:]) // len(results)}", -1)
    step.set(pack([result.pick(true, 0) for result in results]))


@instruction("selp")
def select(step: Step) -> None:
    step.set(step.get(3, "pred").pick(*step.inputs(step.need(*_ANY), 2)))


@instruction("slct")
def select_by_sign(step: Step) -> None:
    choices = step.inputs(step.need(*_ANY), 2)
    if step.need("s32", "f32") == "s32":
        sign = step.get(3, "s32")
    else:
        (sign,) = elements(step, 3, "f32", bool(step.take("ftz")))
    step.set((sign >= 0).pick(*choices))
