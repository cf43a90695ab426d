"""Barriers of a block, calls, and traps. Branches are `flow.py`'s."""

from kernelgate.emulator.analysis.opcodes import Agreement, instruction
from kernelgate.emulator.codegen.ir import Slot, Value
from kernelgate.emulator.codegen.layout import FRAME_ALIGNMENT, callee_of, place
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import Named, Operand, Operands, Variable


@instruction("bar", "barrier", writes=False)
@instruction("bar.red", "barrier.red", agreement=Agreement.ALWAYS)
def barrier(step: Step) -> None:
    step.ignore(("cta", "u32", "pred"))
    is_aligned = int(bool(step.take("aligned")) or step.opcode == "bar")
    how = step.need("sync", "arrive", "red")
    first, last = (1, step.count - 1) if how == "red" else (0, step.count)
    lane = step.mask.intrinsic("cttz", flag=True)
    number = step.get(first, "u32").lane(lane)
    threads = step.get(first + 1, "u32").lane(lane) if last - first > 1 else 0
    votes = step.get(-1, "pred").as_mask() if how == "red" else 0
    arguments = step.warp, step.mask, number, threads, votes, int(how != "arrive"), is_aligned
    # In its low half are the threads that voted yes, and in its high half those that voted no.
    tally = step.ir.call("kg_barrier", "u32", *arguments, step.number)
    step.function.drop_lost_lanes()
    if how == "red":
        yes = tally & 0xFFFF
        results = {"popc": yes, "or": yes.differs(0), "and": tally.equals(yes)}
        step.set(results[step.need(*results)])


@instruction("trap", "brkpt", writes=False)
def trap(step: Step) -> None:
    step.ir.call("kg_trap", "void", step.warp, step.mask, step.number)


@instruction("call", writes=False)
def call(step: Step) -> None:
    """Arguments are copied to the start of the callee's frame, and results back from there."""
    step.take("uni")
    step.ignore_operands()
    operands, function = list(step.instruction.operands), step.function
    results = _variables(step, operands.pop(0)) if isinstance(step.operand(0), Operands) else []
    if not operands:
        raise step.damaged()
    listed = operands[1:] and isinstance(operands[1], Operands)
    passed = [*results, *(_variables(step, operands[1]) if listed else [])]
    offsets, end = place(passed, least=FRAME_ALIGNMENT)
    layout, own = function.tables.layout, function.symbols.frame
    frame, named = function.frame + own.size, callee_of(step.instruction)
    # Through a pointer, it may be any function that takes such arguments.
    sizes = [each.size for each in passed]
    fitting = [
        name
        for name, routine in layout.routines.items()
        if [each.size for each in (*routine.results, *routine.parameters)] == sizes
    ]
    callees = [named.name] if named else [name for name in layout.pointed_to if name in fitting]
    if named and named.name in layout.routines and named.name not in fitting:
        raise step.damaged()
    needed = max([end, *(layout.frames[name].size for name in callees if name in layout.frames)])
    step.ir.call("kg_enter", "void", step.warp, step.mask, frame + needed, step.number)
    step.watch("kg_watch_new_frame", step.mask, frame, needed)

    def copy(variable: Variable, offset: int, back: bool) -> None:
        ends = frame + offset, function.frame + own.offsets[variable.name]
        to, source = ends[::-1] if back else ends
        step.ir.call("kg_copy_local", "void", step.warp, function.mask, to, source, variable.size)
        step.watch("kg_watch_copy_local", function.mask, to, source, variable.size)

    for variable, offset in list(zip(passed, offsets, strict=True))[len(results) :]:
        copy(variable, offset, back=False)
    if named and named.name not in layout.routines:
        step.ir.call(
            f"kg_{named.name.strip('_')}", "void", step.warp, step.mask, frame, step.number
        )
    elif named:
        step.ir.call(function.tables.function(named.name), "void", step.warp, step.mask, frame)
    else:
        _call_through(step, step.get(operands[0], "u64"), callees, frame)
    function.mask = function.drop_lost_lanes()
    for variable, offset in zip(results, offsets, strict=False):
        copy(variable, offset, back=True)


def _variables(step: Step, listed: Operand) -> list[Variable]:
    symbols, found = step.function.symbols, []
    for item in step.items(listed, "("):
        variable = symbols.variable(item.name) if isinstance(item, Named) else None
        if not variable or variable.name not in symbols.frame.offsets:
            raise step.lacking()
        found.append(variable)
    return found


def _call_through(step: Step, pointer: Value, callees: list[str], frame: Value) -> None:
    ir, tables, left = step.ir, step.function.tables, Slot(step.ir, "u32")
    left.set(step.mask)
    for name in callees:
        chosen = pointer.equals(tables.layout.module.number_of(name)).as_mask()
        lanes = left.get() & chosen & step.field("mine", "u32")
        left.set(left.get() & ~chosen)
        with ir.unless(lanes.equals(0), rarely=False):
            ir.call(tables.function(name), "void", step.warp, lanes, frame)
    with ir.unless(left.get().equals(0)):
        ir.call("kg_call_unknown", "void", step.warp, left.get(), step.number)
