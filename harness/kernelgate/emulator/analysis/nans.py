"""Finds the registers that must hold the very NaN that a GPU makes.

A GPU's f32 arithmetic gives 0x7FFFFFFF for every NaN, and a CPU's does not. Putting that right
doubles the cost of an addition, so it is left out where only more arithmetic reads the result.
"""

from collections.abc import Sequence

from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of
from kernelgate.emulator.ptx.model import Instruction

_ARITHMETIC = {"add", "sub", "mul", "fma", "mad", "div", "min", "max", "rcp", "sqrt", "rsqrt"}
_ARITHMETIC |= {"ex2", "lg2", "sin", "cos", "tanh", "setp", "testp"}


def bare_nans(instructions: Sequence[Instruction]) -> set[str]:
    seen: list[str] = []
    copied_from: dict[str, list[str]] = {}
    for each in instructions:
        if each.opcode in ("bra", "brx", "ret", "exit") or _takes_any_nan_alike(each):
            continue
        names = [operand.name for operand in inputs_of(each)]
        if each.opcode in ("mov", "selp"):
            for result in outputs_of(each):
                copied_from.setdefault(result.name, []).extend(names)
        else:
            seen += names
    for name in seen:
        seen += copied_from.pop(name, ())
    return set(seen)


def _takes_any_nan_alike(instruction: Instruction) -> bool:
    modifiers = instruction.modifiers
    if modifiers[-1:] != ("f32",) or "xorsign" in modifiers:
        return False
    narrows = instruction.opcode == "cvt" and modifiers[-2:-1] not in (
        ("f64",),
        ("f32",),
        ("tf32",),
    )
    return narrows or instruction.opcode in _ARITHMETIC
