"""Comparison and selection."""

import operator
from collections.abc import Callable

from kernelgate.emulator.codegen.elementwise import HALVES, elements, split_type
from kernelgate.emulator.codegen.formats import FORMATS
from kernelgate.emulator.codegen.insn import BITS, INTEGERS, InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.bits import LOGIC
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack

_FLOATS = ("f32", "f64", *HALVES)
_ANY = (*BITS, *INTEGERS, "f32", "f64")
ORDERED: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": Value.differs,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_UNORDERED = {f"{name}u": f"u{name}" for name in ORDERED} | {"num": "ord", "nan": "uno"}


def _compare(insn: InsnContext) -> list[Value]:
    """Compares the two source operands, and returns one predicate for each packed element."""
    type_ = insn.need(*BITS, *INTEGERS, *_FLOATS)
    if type_ not in _FLOATS:
        how = insn.need(*ORDERED, *_UNSIGNED)
        a, b = insn.inputs(type_, 2)
        return [
            ORDERED[_UNSIGNED[how]](a.unsigned, b.unsigned)
            if how in _UNSIGNED
            else ORDERED[how](a, b)
        ]
    how = insn.need(*ORDERED, *_UNORDERED)
    ftz = bool(insn.take("ftz"))
    pairs = zip(*(elements(insn, at, type_, ftz) for at in (1, 2)), strict=True)
    return [a.compare(_UNORDERED.get(how, f"o{how}"), b) for a, b in pairs]


def _combine(insn: InsnContext, results: list[Value]) -> list[Value]:
    how = insn.take(*LOGIC)
    return [LOGIC[how](each, insn.get(3, "pred")) for each in results] if how else results


@translates("setp")
def set_predicate(insn: InsnContext) -> None:
    results = _compare(insn)
    targets = insn.items(0, "|")
    if len(results) < len(targets):
        results.append(~results[0])
    for target, result in zip(targets, _combine(insn, results), strict=False):
        insn.set(result, target)


@translates("set")
def set_number(insn: InsnContext) -> None:
    target = insn.need("u16", "s16", "u32", "s32", "f32", *HALVES)
    results = _combine(insn, _compare(insn))
    if kind := FORMATS.get(split_type(target)[0]):
        true = insn.ir.constant(f"u{kind.bits}", kind.bias << kind.mantissa)
    else:
        true = insn.ir.constant(f"u{int(target[1:]) // len(results)}", -1)
    insn.set(pack([result.pick(true, 0) for result in results]))


@translates("selp")
def select(insn: InsnContext) -> None:
    insn.set(insn.get(3, "pred").pick(*insn.inputs(insn.need(*_ANY), 2)))


@translates("slct")
def select_by_sign(insn: InsnContext) -> None:
    choices = insn.inputs(insn.need(*_ANY), 2)
    if insn.need("s32", "f32") == "s32":
        sign = insn.get(3, "s32")
    else:
        (sign,) = elements(insn, 3, "f32", bool(insn.take("ftz")))
    insn.set((sign >= 0).pick(*choices))
