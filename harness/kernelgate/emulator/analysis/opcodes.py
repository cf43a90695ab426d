"""The table of opcodes. Each file of `codegen/isa/` registers its opcodes with `@instruction`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kernelgate.emulator.errors import LackingError
from kernelgate.emulator.ptx.model import Immediate, Instruction, Named, Register, leaves

T = TypeVar("T", bound=Callable[[Any], None])
# The flag that `add.cc` sets and `addc` reads.
CARRY = Register("carry flag", 1)
_TAKE_CARRY = ("addc", "subc", "madc")


class Agreement(Enum):
    """The condition under which an instruction's result is warp-uniform."""

    BY_INPUTS = auto()
    # The result is uniform if the member mask, which is the last operand, is uniform.
    BY_MEMBERS = auto()
    ALWAYS = auto()
    NEVER = auto()


class OpInfo(NamedTuple):
    translate: Callable[[Any], None]
    # Whether the instruction's first operand is its destination.
    writes: bool
    agreement: Agreement
    # Whether the instruction also reads its destination, as an accumulator.
    accumulates: bool


_OPCODES: dict[str, OpInfo] = {}


def instruction(
    *names: str,
    writes: bool = True,
    agreement: Agreement = Agreement.BY_INPUTS,
    accumulates: bool = False,
) -> Callable[[T], T]:
    """Returns a decorator that registers a function as the translator of the named instructions.

    A name is an opcode, alone or with the one modifier that makes it a different instruction.
    """

    def register(translate: T) -> T:
        _OPCODES.update(dict.fromkeys(names, OpInfo(translate, writes, agreement, accumulates)))
        return translate

    return register


@functools.cache
def all_opcodes() -> dict[str, OpInfo]:
    for family in pkgutil.iter_modules([str(Path(__file__).parents[1] / "codegen" / "isa")]):
        importlib.import_module(f"kernelgate.emulator.codegen.isa.{family.name}")
    return _OPCODES


def op_info_of(instruction: Instruction) -> OpInfo:
    return _find(instruction.opcode, instruction.modifiers)


@functools.lru_cache(4096)
def _find(opcode: str, modifiers: tuple[str, ...]) -> OpInfo:
    for name in (*(f"{opcode}.{each}" for each in modifiers), opcode):
        if form := all_opcodes().get(name):
            return form
    raise LackingError(".".join((opcode, *modifiers)))


def inputs_of(instruction: Instruction) -> list[Register | Named]:
    form = op_info_of(instruction)
    operands = instruction.operands[form.writes and not form.accumulates :]
    found = [leaf for each in operands for leaf in leaves(each) if not isinstance(leaf, Immediate)]
    return [*found, CARRY] if instruction.opcode in _TAKE_CARRY else found


def outputs_of(instruction: Instruction) -> list[Register]:
    operands = instruction.operands[: op_info_of(instruction).writes]
    found = [leaf for each in operands for leaf in leaves(each) if isinstance(leaf, Register)]
    return [*found, CARRY] if "cc" in instruction.modifiers else found
