"""The instructions by which the threads of a warp wait for one another and exchange values."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernelgate.emulator.analysis.opcodes import Agreement, instruction
from kernelgate.emulator.codegen.abi import Meeting
from kernelgate.emulator.codegen.formats import canonical
from kernelgate.emulator.codegen.ir import WARP, Slot, Value
from kernelgate.emulator.codegen.isa.atomics import UPDATES
from kernelgate.emulator.codegen.isa.floats import extreme_of
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import Operand


def meet(
    step: Step, meeting: Meeting, value: Value | None = None, members: Value | None = None
) -> tuple[Value, Value]:
    """Waits for these threads, or those of the last operand. Returns them, and each one's `value`.

    They are nearly always here already. If not, the runtime parts the warp, so that they can come.
    """
    ir, members = step.ir, step.get(-1, "b32") if members is None else members
    value = members if value is None else value
    named = members
    if members.lanes > 1:
        named = ir.call(
            f"llvm.vector.reduce.or.v{WARP}i32", "u32", step.mask.as_lanes().pick(members, 0)
        )
    present, values = Slot(ir, "u32"), Slot(ir, value.kind, WARP)
    present.set(step.mask)
    values.set(value)
    with ir.unless((named & step.field("alive", "u32") & ~step.mask).equals(0)):
        step.spill(value.to("u64"))
        present.set(ir.call("kg_meet", "u32", step.warp, step.mask, named, meeting, step.number))
        values.set(step.scratch().load("u64", WARP).to(value.kind))
        step.function.drop_lost_lanes()
    if step.function.plan.watches:
        named_too = (
            (members >> step.lane_ids & 1).differs(0).as_mask() if members.lanes > 1 else named
        )
        step.watch("kg_met", named, step.mask & ~named_too, step.number)
    return members & present.get(), values.get()


@instruction("bar.warp", writes=False)
def synchronise_warp(step: Step) -> None:
    step.ignore(("warp", "sync"))
    meet(step, Meeting.SYNC)


@instruction("activemask", agreement=Agreement.ALWAYS)
def active_mask(step: Step) -> None:
    step.need("b32")
    step.set(step.mask)


def _source_lane(mode: str, lane: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The lane to read, and whether that is within the segment. Of Values, or plain numbers."""
    offset, segment = b & 31, c >> 8 & 31
    first = lane & segment
    limit = first | c & 31 & ~segment
    source = {"up": lane - offset, "down": lane + offset, "bfly": lane ^ offset}.get(
        mode, first | offset & ~segment
    )
    return source, source >= limit if mode == "up" else source <= limit


@instruction("shfl", agreement=Agreement.NEVER)
def shuffle(step: Step) -> None:
    step.need("sync")
    mode, value = step.need("up", "down", "bfly", "idx"), step.get(1, step.need("b32"))
    b, c, targets = step.constant(2), step.constant(3), step.items(0, "|")
    _, values = meet(step, Meeting.SHUFFLE, value)
    if b is not None and c is not None:
        pairs = [_source_lane(mode, lane, b, c) for lane in range(WARP)]
        order = [at if ok else lane for lane, (at, ok) in enumerate(pairs)]
        inside, move = step.ir.vector("u1", [ok for _, ok in pairs]), partial(_reordered, order)
    else:
        lanes = step.lane_ids.signed
        sources, inside = _source_lane(mode, lanes, step.get(2, "s32"), step.get(3, "s32"))
        move = partial(_fetched, step, inside.pick(sources, lanes))
    step.set(move(values), targets[0])
    taint, computed = own_taint(step, 1), None
    if taint is not None and step.function.taints.moves.may_copy(step.instruction):
        computed = move(step.computed(1).as_lanes().to("u8")).differs(0).as_mask()
    step.set_taint(taint if taint is None else move(taint), targets[0], computed)
    if targets[1:]:
        step.set(inside, targets[1])


def _reordered(order: list[int], values: Value) -> Value:
    return values.permuted(order)


def _fetched(step: Step, sources: Value, values: Value) -> Value:
    start = step.spill(values.to("u32"), sources)
    step.ir.call("kg_permute", "void", start)
    return start.load("u32", WARP).to(values.kind)


def own_taint(step: Step, which: int | Operand) -> Value | None:
    """That of the lanes which are running. The others' is stale, and counts as none."""
    taint = step.taint(which)
    return taint if taint is None else step.mask.as_lanes().pick(taint, 0)


@instruction("vote", agreement=Agreement.BY_MEMBERS)
def vote(step: Step) -> None:
    step.ignore(("pred", "b32"))
    step.need("sync")
    voters, votes = meet(step, Meeting.VOTE, step.get(1, "pred"))
    mode, yes = step.need("ballot", "all", "any", "uni"), votes.as_mask()

    def result(lanes: Value) -> Value:
        lanes &= voters
        every, none = lanes.equals(voters), lanes.equals(0)
        return {"ballot": lanes, "all": every, "any": ~none, "uni": every | none}[mode]

    step.set(result(yes))
    if mode != "ballot" and (taint := own_taint(step, 1)) is not None:
        # The written votes may decide it alone.
        unknown = taint.differs(0).as_mask()
        step.set_taint((result(yes | unknown) ^ result(yes & ~unknown)).to("u8"))


def _fold(
    step: Step, values: Value, start: Value, add: Callable[[Value, Value, Value], Value]
) -> Value:
    """`add` takes the total so far, a lane's bit, and that lane's value."""
    total, data = Slot(step.ir, start.kind, start.lanes), step.spill(values)
    total.set(start)
    with step.ir.each_lane(step.mask.like(-1)) as lane:
        value = (data + lane * (values.bits // 8)).load(values.kind)
        total.set(add(total.get(), lane.like(1) << lane, value))
    return total.get()


@instruction("match", agreement=Agreement.NEVER)
def match(step: Step) -> None:
    step.need("sync")
    every, own = step.need("any", "all") == "all", step.get(1, step.need("b32", "b64"))
    members, values = meet(step, Meeting.MATCH, own)
    none = step.mask.like(0).spread()
    same = members & _fold(
        step, values, none, lambda found, bit, v: found | own.equals(v).pick(bit, 0)
    )
    targets, unanimous = step.items(0, "|"), same.equals(members)
    step.set(unanimous.pick(same, 0) if every else same, targets[0])
    if targets[1:]:
        step.set(unanimous, targets[1])


@instruction("redux", agreement=Agreement.BY_MEMBERS)
def reduce(step: Step) -> None:
    step.need("sync")
    how = step.need("add", "min", "max", "and", "or", "xor")
    own = step.get(1, step.need("u32", "s32", "b32", "f32"))
    combine, is_float = UPDATES[how], own.kind == "f32"
    if is_float:
        own, keep_nan = abs(own) if step.take("abs") else own, bool(step.take("NaN"))

        def combine(a: Value, b: Value) -> Value:
            return canonical(extreme_of(a, b, how == "max", keep_nan))

    members, values = meet(step, Meeting.REDUCE, own.unsigned if is_float else own)
    # Taking a lane's own value twice changes no minimum, maximum, `and` or `or`.
    start = own.like(0) if how in ("add", "xor") else own

    def add(total: Value, bit: Value, value: Value) -> Value:
        return (members & bit).differs(0).pick(combine(total, value), total)

    total = _fold(step, values.view(own.kind), start.spread(), add)
    step.set(total.lane(step.mask.intrinsic("cttz", flag=True)) if members.lanes == 1 else total)
    taint = own_taint(step, 1)
    # The bitwise ones are used as votes are.
    if taint is None or how in ("and", "or", "xor"):
        step.set_taint(None)
    else:
        step.set_taint((members & taint.differs(0).as_mask()).differs(0).signed.to("u8") & 15)


@instruction("elect", agreement=Agreement.NEVER)
def elect(step: Step) -> None:
    step.need("sync")
    members, _ = meet(step, Meeting.SYNC)
    leader, targets = members.intrinsic("cttz", flag=True), step.items(0, "|")
    step.set(leader, targets[0])
    step.set(step.lane_ids.equals(leader), targets[-1])
