"""Arithmetic on taints, which have a bit for each byte of a register."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.analysis.traits import Operation
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.ptx.model import WIDTHS, Immediate, Operand, Register
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn


def widths(insn: InstrumentedInsn) -> list[int]:
    """Returns the width in bits of each type that the instruction names."""
    return [WIDTHS[each] for each in insn.instruction.modifiers if each in WIDTHS]


def taint_of(insn: InstrumentedInsn, which: int | Operand) -> Value:
    taint = insn.taint(which)
    return insn.ir.constant("u8", 0) if taint is None else taint


def value_of(insn: InstrumentedInsn, which: int, bits: int) -> Value:
    operand = insn.operand(which)
    if isinstance(operand, Immediate):
        return insn.ir.constant(f"u{bits}", operand.value)
    value = insn.held(operand).whole.to(f"u{bits}")
    return ~value if isinstance(operand, Register) and operand.negated else value


def union(taints: Iterable[Value | None]) -> Value | None:
    known = [each for each in taints if each is not None]
    return functools.reduce(operator.or_, known) if known else None


def whole(taint: Value) -> Value:
    return taint.differs(0).signed.to("u8")


def upwards(taint: Value) -> Value:
    """Extends a taint from its lowest byte to all higher bytes, which a carry may reach."""
    return taint | -taint


def bytes_of(bits: int) -> int:
    """Returns a taint that marks each byte in which `bits` has a bit set."""
    return sum(1 << at for at in range(8) if bits >> 8 * at & 0xFF)


def nonzero_bytes(value: Value) -> Value:
    """Returns a taint that marks each nonzero byte of the value."""
    if value.number is not None:
        return value.ir.constant("u8", bytes_of(int(value.number) & ones(value.bits)))
    places = range(min(8, value.bits // 8))
    flags = ((value & 0xFF << 8 * at).differs(0).to("u8") << at for at in places)
    return functools.reduce(operator.or_, flags)


def as_bytes(taint: Value) -> Value:
    """Expands a taint to a word in which the tainted bytes are nonzero.

    The word can then be permuted like the data of an instruction that moves bytes.
    """
    return taint.to("u32") * 0x204081 & 0x01010101


def changed_by(insn: InstrumentedInsn, which: int) -> Value:
    """Returns the bytes of the other operand that operand `which` may change.

    The instruction is an addition, a subtraction or a bitwise operation.
    """
    value = value_of(insn, which, widths(insn)[-1])
    if insn.operation is Operation.AND:
        value = ~value if value.number is None else value.like(~int(value.number))
    changed = nonzero_bytes(value) | taint_of(insn, which)
    return upwards(changed) if insn.operation in (Operation.ADD, Operation.SUBTRACT) else changed
