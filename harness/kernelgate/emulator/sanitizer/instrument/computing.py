"""Decides whether an instruction computes with an uninitialised value, or only copies its bytes.

A byte that comes out as it went in counts as copied, even if it has moved within the register. The
answer is a mask of lanes, which is meaningless in a lane whose result has no taint.
"""

from __future__ import annotations

from kernelgate.emulator.analysis.opcodes import inputs_of
from kernelgate.emulator.analysis.traits import Operation
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.sanitizer.instrument.bytewise import changed_by, taint_of, union, value_of
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn

# These operations combine each byte of one operand with the same byte of the other.
_COMBINING = (Operation.AND, Operation.OR, Operation.XOR, Operation.ADD, Operation.SUBTRACT)


def computed_lanes(insn: InstrumentedInsn, result: Value) -> Value | None:
    """Returns the lanes in which the instruction's result counts as computed, or None for all.

    `result` is the taint of the result.
    """
    if not insn.function.taints.moves.may_copy(insn.instruction):
        return None
    if insn.operation is Operation.SELECT:
        first = value_of(insn, 3, 1).as_mask()
        chosen = first & insn.computed(1) | ~first & insn.computed(2)
        return chosen | _lanes(taint_of(insn, 3))
    tainted = [each for each in inputs_of(insn.instruction) if insn.taint(each) is not None]
    if len(tainted) == 1:
        inherited: Value | None = insn.computed(tainted[0])
    else:
        inherited = union(insn.computed(each) & _lanes(taint_of(insn, each)) for each in tainted)
    return union([inherited, _changing_lanes(insn, result)])


def _lanes(taint: Value) -> Value:
    return taint.differs(0).as_mask()


def _changing_lanes(insn: InstrumentedInsn, result: Value) -> Value | None:
    """Returns the lanes in which the instruction itself changes an uninitialised byte."""
    operation = insn.operation
    if operation in _COMBINING and "pred" not in insn.instruction.modifiers:
        owns = (at for at in (1, 2) if insn.taint(at) is not None)
        changed = union(taint_of(insn, at) & changed_by(insn, 3 - at) for at in owns)
        if operation is Operation.SUBTRACT and changed is not None:
            changed |= taint_of(insn, 2)
        return None if changed is None else _lanes(changed & result)
    if operation in (Operation.SHIFT_LEFT, Operation.SHIFT_RIGHT):
        return (value_of(insn, 2, 32) & 7).differs(0).as_mask() | _lanes(taint_of(insn, 2))
    if operation in (Operation.EXTRACT_FIELD, Operation.INSERT_FIELD):
        is_aligned = all(n is not None and n % 8 == 0 for n in map(insn.constant, (-2, -1)))
        # `bfi` leaves the rest of its base operand unchanged.
        cut = taint_of(insn, 1) if operation is Operation.INSERT_FIELD else result
        return None if is_aligned else _lanes(cut)
    return _lanes(taint_of(insn, 3)) if operation is Operation.PERMUTE_BYTES else None
