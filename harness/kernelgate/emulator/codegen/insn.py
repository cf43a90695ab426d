"""The context in which one instruction is translated: its modifiers, operands and results."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Protocol

from kernelgate.emulator.analysis import affine
from kernelgate.emulator.analysis.affine import Affine
from kernelgate.emulator.analysis.flow import BasicBlock
from kernelgate.emulator.analysis.opcodes import traits_of
from kernelgate.emulator.analysis.traits import Operation
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.ir import WARP, Emitter, Value
from kernelgate.emulator.codegen.program import ProgramTables
from kernelgate.emulator.codegen.registers import RegisterFile, RegisterValue, Symbols
from kernelgate.emulator.codegen.structs import Struct
from kernelgate.emulator.errors import BadPtxError, LackingError, NotEmulatedError
from kernelgate.emulator.ptx.model import (
    SINK,
    WIDTHS,
    Immediate,
    Instruction,
    Named,
    Operand,
    Operands,
    Register,
)
from kernelgate.emulator.ptx.numbers import bits_of

UNSIGNED, SIGNED, BITS = ({f"{kind}{bits}" for bits in (16, 32, 64)} for kind in "usb")
INTEGERS = UNSIGNED | SIGNED


def kind_of(type_: str) -> str:
    """Returns the IR kind of a PTX type. Floats other than f32 and f64 are held as their bits."""
    return type_ if type_ in ("f32", "f64") or type_[0] in "us" else f"u{WIDTHS[type_]}"


class FunctionContext(Protocol):
    """The state of the function that contains the instruction being translated."""

    ir: Emitter
    tables: ProgramTables
    symbols: Symbols
    registers: RegisterFile
    # `warp` points to the runtime's Warp, `frame` is where this function's frame starts, and `mask`
    # has the active lanes.
    warp: Value
    frame: Value
    mask: Value
    # The registers in which the exact bits of a NaN are observable.
    observable_nans: set[str]
    # `block` is the basic block being written. `read` has the registers that anything reads.
    block: BasicBlock
    read: set[str]

    def drop_lost_lanes(self) -> Value:
        """Drops the lanes that the runtime may have split off, and returns the remaining mask."""

    def note_divergence(self) -> None: ...


class InsnContext:
    """One instruction, as its translator sees it.

    If the translator leaves a modifier or an operand unread, `finish` reports the instruction as
    unsupported.
    """

    def __init__(
        self,
        instruction: Instruction,
        function: FunctionContext,
        result: tuple[Affine | None, bool],
    ) -> None:
        self.instruction, self.function = instruction, function
        self.ir, self.warp, self.mask = function.ir, function.warp, function.mask
        self._affine, self._is_uniform = result
        self._modifiers = list(instruction.modifiers)
        self._unread = set(range(len(instruction.operands)))
        self._narrow: Value | None = None
        self._writes: list[tuple[Register, RegisterValue]] = []

    @property
    def opcode(self) -> str:
        """Returns the opcode's spelling, which only the instruction's own translator may test."""
        return self.instruction.opcode

    @property
    def operation(self) -> Operation:
        return traits_of(self.instruction).operation

    def finish(self) -> None:
        if self._modifiers or self._unread:
            raise self.lacking()
        for register, held in self._writes:
            self.function.registers.set(register, held)

    def lacking(self) -> NotEmulatedError:
        return LackingError(self.instruction.mnemonic)

    def damaged(self) -> NotEmulatedError:
        return BadPtxError("these operands do not fit", self.instruction.mnemonic)

    # Modifiers.

    def take(self, *names: str) -> str:
        """Consumes and returns the first modifier that is among `names`, or "" if none is."""
        found = next((each for each in self._modifiers if each in names), "")
        if found:
            self._modifiers.remove(found)
        return found

    def need(self, *names: str) -> str:
        if not (found := self.take(*names)):
            raise self.lacking()
        return found

    def ignore(self, names: Container[str]) -> None:
        self._modifiers = [each for each in self._modifiers if each not in names]

    # Operands.

    @property
    def count(self) -> int:
        return len(self.instruction.operands)

    def operand(self, which: int | Operand) -> Operand:
        if not isinstance(which, int):
            return which
        if not -self.count <= which < self.count:
            raise self.damaged()
        self._unread.discard(which % self.count)
        return self.instruction.operands[which]

    def ignore_operands(self) -> None:
        self._unread.clear()

    def items(self, which: int | Operand, mark: str = "{") -> Sequence[Operand]:
        operand = self.operand(which)
        return (
            operand.items if isinstance(operand, Operands) and operand.mark == mark else [operand]
        )

    def held(self, operand: Operand) -> RegisterValue:
        if isinstance(operand, Register):
            return self.function.registers.get(operand)
        if isinstance(operand, Named):
            return self.function.symbols.value(operand, self.warp, self.function.frame)
        raise self.damaged()

    def constant(self, which: int | Operand) -> int | None:
        """Returns the operand's value if it is known at compile time, and otherwise None."""
        operand = self.operand(which)
        if isinstance(operand, Immediate):
            return operand.value
        known = self.held(operand).affine
        return known.constant if known else None

    def get(self, which: int | Operand, type_: str) -> Value:
        """Reads an operand as `type_`. A register wider than the type gives its low bits."""
        operand = self.operand(which)
        kind = kind_of(type_)
        bits = int(kind[1:])
        if isinstance(operand, Immediate):
            number = bits_of(operand, bits, kind[0] == "f") if bits > 1 else bool(operand.value)
            return self.ir.constant(f"u{bits}", number).view(kind)
        if isinstance(operand, Operands) and len(operand.items) == 1:
            return self.get(operand.items[0], type_)
        held = self.held(operand)
        if isinstance(operand, Register):
            fits = bits <= operand.bits and (bits == 1) == (operand.bits == 1)
            if not fits or operand.selector or (operand.negated and bits > 1):
                raise self.damaged()
        if self._affine and held.affine and not held.affine.is_uniform and self._narrow is None:
            self._narrow = held.value if held.narrow is None else held.narrow
        known = held.affine.constant if held.affine else None
        value = held.value if self._affine else held.whole
        value = value.to(f"u{bits}") if known is None else self.ir.constant(f"u{bits}", known)
        return ~value if isinstance(operand, Register) and operand.negated else value.view(kind)

    def inputs(self, type_: str, count: int) -> list[Value]:
        return [self.get(at + 1, type_) for at in range(count)]

    def set(self, value: Value, which: int | Operand = 0) -> None:
        """Writes a result.

        For a wider register, the value is sign- or zero-extended by its kind.
        """
        register = self.operand(which)
        if isinstance(register, Operands) and len(register.items) == 1:
            register = register.items[0]
        if register == SINK:
            return
        if not isinstance(register, Register) or register.bits < value.bits or register.selector:
            raise self.damaged()
        value = (value.unsigned if value.kind[0] == "f" else value).to(f"u{register.bits}")
        known = affine.uniform(register.bits) if self._is_uniform else self._affine
        narrow = (
            self._narrow.to("u32") if self._narrow is not None and known and known.widened else None
        )
        self._writes.append(
            (register, RegisterValue(known, value.lane(0) if known else value, narrow))
        )

    @property
    def is_uniform(self) -> bool:
        return self._is_uniform

    def shows_nans(self) -> bool:
        """Returns whether the exact bits of a NaN in the instruction's result are observable."""
        result = self.instruction.operands[0]
        return not isinstance(result, Register) or result.name in self.function.observable_nans

    # The warp.

    @property
    def number(self) -> int:
        """Returns the number by which the runtime names this instruction."""
        return self.function.tables.number_of(self.instruction)

    @property
    def lane_ids(self) -> Value:
        return self.ir.vector("u32", range(WARP))

    def field(self, name: str, kind: str = "ptr") -> Value:
        return (self.warp + abi.Warp.FIELDS[name].offset).load(kind)

    def scratch(self, name: str = "data") -> Value:
        return self.field("scratch") + abi.Scratch.FIELDS[name].offset

    def hand_over(self, *values: Value | int, kind: str = "u32") -> Value:
        """Stores each value as a vector in the scratch memory, and returns a pointer to the first.

        The runtime reads the vectors from `words`, or from `operands` if `kind` is "u64".
        """
        start = self.scratch("words")
        for at, each in enumerate(values):
            value = (
                self.ir.constant(kind, each) if isinstance(each, int) else each.unsigned.to(kind)
            )
            (start + at * WARP * value.bits // 8).store(value.splat())
        return start

    def call(self, function: str, *arguments: Value | int, result: str = "void") -> Value:
        """Calls a runtime function, passing the warp, mask and instruction number first."""
        return self.ir.call(function, result, self.warp, self.mask, self.number, *arguments)

    def pointer_to(self, constant: Struct) -> Value:
        return Value(self.ir, self.function.tables.struct(constant), "ptr")

    def of_first_lane(self, value: Value) -> Value:
        return value.lane(self.mask.intrinsic("cttz", flag=True)) if value.lanes > 1 else value

    def immediate(self, which: int | Operand) -> int:
        if (value := self.constant(which)) is None:
            raise self.damaged()
        return value

    def spill(self, *values: Value) -> Value:
        """Stores the values as consecutive vectors in the scratch memory, for the runtime."""
        start = self.scratch()
        offset = 0
        for value in values:
            (start + offset).store(value.splat())
            offset += WARP * value.bits // 8
        return start
