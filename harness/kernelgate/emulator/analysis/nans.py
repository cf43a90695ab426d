"""Finds the registers that must hold the very NaN that a GPU makes.

A GPU's f32 arithmetic gives 0x7FFFFFFF for every NaN, and a CPU's does not. Putting that right
doubles the cost of an addition, so it is left out where only more arithmetic reads the result.
"""

from collections.abc import Iterable

from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of, traits_of
from kernelgate.emulator.analysis.traits import NanRule
from kernelgate.emulator.ptx.model import Instruction

_AT_LEAST_AS_WIDE = ("f64", "f32", "tf32")


def find_observable_nans(instructions: Iterable[Instruction]) -> set[str]:
    seen: list[str] = []
    copied_from: dict[str, list[str]] = {}
    for each in instructions:
        traits = traits_of(each)
        if traits.is_jump or _takes_any_nan_alike(each, traits.nans):
            continue
        names = [operand.name for operand in inputs_of(each)]
        if traits.nans is NanRule.COPIES:
            for result in outputs_of(each):
                copied_from.setdefault(result.name, []).extend(names)
        else:
            seen += names
    for name in seen:
        seen += copied_from.pop(name, ())
    return set(seen)


def _takes_any_nan_alike(instruction: Instruction, rule: NanRule) -> bool:
    modifiers = instruction.modifiers
    if modifiers[-1:] != ("f32",) or "xorsign" in modifiers:
        return False
    if rule is NanRule.IGNORES_IF_IT_NARROWS:
        return len(modifiers) < 2 or modifiers[-2] not in _AT_LEAST_AS_WIDE
    return rule is NanRule.IGNORES
