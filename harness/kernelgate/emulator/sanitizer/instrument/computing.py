"""Whether an instruction computes with an unwritten value, or only copies its bytes.

A byte that comes out as it went in is copied, also if it has moved within the register. The answer
is a mask of lanes. It means nothing in a lane whose result has no taint.
"""

from __future__ import annotations

from kernelgate.emulator.analysis.opcodes import inputs_of
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.sanitizer.instrument.bytewise import changed_by, taint_of, union, value_of


def computed_lanes(step: Step, result: Value) -> Value | None:
    """`result` is the taint of its result. None stands for all lanes."""
    if not step.function.taints.moves.may_copy(step.instruction):
        return None
    if step.opcode == "selp":
        first = value_of(step, 3, 1).as_mask()
        chosen = first & step.computed(1) | ~first & step.computed(2)
        return chosen | _lanes(taint_of(step, 3))
    tainted = [each for each in inputs_of(step.instruction) if step.taint(each) is not None]
    if len(tainted) == 1:
        inherited: Value | None = step.computed(tainted[0])
    else:
        inherited = union(step.computed(each) & _lanes(taint_of(step, each)) for each in tainted)
    return union([inherited, _changing_lanes(step, result)])


def _lanes(taint: Value) -> Value:
    return taint.differs(0).as_mask()


def _changing_lanes(step: Step, result: Value) -> Value | None:
    """The lanes in which this very instruction changes an unwritten byte."""
    if (
        step.opcode in ("and", "or", "xor", "add", "sub")
        and "pred" not in step.instruction.modifiers
    ):
        owns = (at for at in (1, 2) if step.taint(at) is not None)
        changed = union(taint_of(step, at) & changed_by(step, 3 - at) for at in owns)
        if step.opcode == "sub" and changed is not None:
            changed |= taint_of(step, 2)
        return None if changed is None else _lanes(changed & result)
    if step.opcode in ("shl", "shr"):
        return (value_of(step, 2, 32) & 7).differs(0).as_mask() | _lanes(taint_of(step, 2))
    if step.opcode in ("bfe", "bfi"):
        is_aligned = all(n is not None and n % 8 == 0 for n in map(step.constant, (-2, -1)))
        # `bfi` leaves the rest of its base as it is.
        cut = taint_of(step, 1) if step.opcode == "bfi" else result
        return None if is_aligned else _lanes(cut)
    return _lanes(taint_of(step, 3)) if step.opcode == "prmt" else None
