"""Warp collectives, by which the threads of a warp synchronise and exchange values."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kernelgate.emulator.codegen.abi import Collective
from kernelgate.emulator.codegen.formats import canonical
from kernelgate.emulator.codegen.ir import ALL_LANES, WARP, Slot, Value
from kernelgate.emulator.codegen.isa.atomics import UPDATES
from kernelgate.emulator.codegen.isa.floats import extreme_of
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.ptx.model import Operand, Register
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn
from kernelgate.emulator.sanitizer.instrument.taints import all_of


def run_collective(
    insn: InstrumentedInsn,
    collective: Collective,
    value: Value | None = None,
    members: Value | None = None,
    orders_memory: bool = True,
) -> tuple[Value, Value]:
    """Synchronises `members`, and returns the mask of those present and every lane's `value`.

    `members` defaults to the last operand. The members have nearly always converged already. If
    not, the runtime splits the warp, so that the missing threads can catch up.
    """
    ir = insn.ir
    members = insn.get(-1, "b32") if members is None else members
    value = members if value is None else value
    named = members
    if members.lanes > 1:
        named = ir.call(
            f"llvm.vector.reduce.or.v{WARP}i32", "u32", insn.mask.as_lanes().pick(members, 0)
        )
    present = Slot(ir, "u32")
    values = Slot(ir, value.kind, WARP)
    present.set(insn.mask)
    values.set(value)
    with ir.unless((named & insn.field("alive", "u32") & ~insn.mask).equals(0)):
        insn.spill(value.to("u64"))
        present.set(
            ir.call("kg_warp_sync", "u32", insn.warp, insn.mask, named, collective, insn.number)
        )
        values.set(insn.scratch().load("u64", WARP).to(value.kind))
        insn.function.drop_lost_lanes()
    if insn.function.plan.sanitizes:
        named_too = (
            (members >> insn.lane_ids & 1).differs(0).as_mask() if members.lanes > 1 else named
        )
        strays = insn.mask & ~named_too
        if orders_memory:
            insn.instrument("kg_warp_synced", named, strays, insn.number)
        else:
            with ir.unless(strays.equals(0)):
                insn.instrument("kg_not_in_own_mask", strays, insn.number)
    return members & present.get(), values.get()


def _exchange(insn: InstrumentedInsn, collective: Collective, value: Value) -> tuple[Value, Value]:
    """Runs a collective that exchanges `value`, which is operand 1, and orders no memory."""
    exchanged = run_collective(insn, collective, value, orders_memory=False)
    taints = insn.function.taints
    if loads := taints.sources.of([insn.operand(1)]) & ~taints.exchanged:
        taints.exchanged |= loads
        insn.instrument("kg_loads_exchanged", insn.ir.constant("u64", loads))
    return exchanged


@translates("bar.warp")
def synchronise_warp(insn: InstrumentedInsn) -> None:
    insn.ignore(("warp", "sync"))
    run_collective(insn, Collective.SYNC)


@translates("activemask")
def active_mask(insn: InstrumentedInsn) -> None:
    insn.need("b32")
    insn.set(insn.mask)


def _source_lane(mode: str, lane: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """Returns the lane that a shuffle reads, and whether that lane is within the segment.

    The arguments may be Values or Python integers.
    """
    offset = b & 31
    segment = c >> 8 & 31
    first = lane & segment
    limit = first | c & 31 & ~segment
    source = {"up": lane - offset, "down": lane + offset, "bfly": lane ^ offset}.get(
        mode, first | offset & ~segment
    )
    return source, source >= limit if mode == "up" else source <= limit


@translates("shfl")
def shuffle(insn: InstrumentedInsn) -> None:
    insn.need("sync")
    mode = insn.need("up", "down", "bfly", "idx")
    value = insn.get(1, insn.need("b32"))
    b = insn.constant(2)
    c = insn.constant(3)
    targets = insn.items(0, "|")
    present, values = _exchange(insn, Collective.SHUFFLE, value)
    if b is not None and c is not None:
        pairs = [_source_lane(mode, lane, b, c) for lane in range(WARP)]
        order = [at if ok else lane for lane, (at, ok) in enumerate(pairs)]
        inside = insn.ir.vector("u1", [ok for _, ok in pairs])
        sources = insn.ir.vector("u32", order)
        move = partial(_reordered, order)
    else:
        lanes = insn.lane_ids.signed
        sources, inside = _source_lane(mode, lanes, insn.get(2, "s32"), insn.get(3, "s32"))
        sources = inside.pick(sources, lanes)
        move = partial(_fetched, insn, sources)
    insn.set(move(values), targets[0])
    taint = own_taint(insn, 1)
    computed = None
    if taint is not None and insn.function.taints.moves.may_copy(insn.instruction):
        computed = move(insn.computed(1).as_lanes().to("u8")).differs(0).as_mask()
    taint = taint if taint is None else move(taint)
    if (undefined := _check_sources(insn, present, sources.unsigned, targets[0])) is not None:
        whole = insn.ir.constant("u8", all_of(32))
        taint = undefined.as_lanes().pick(whole, 0 if taint is None else taint)
        computed = computed if computed is None else computed | undefined
    insn.set_taint(taint, targets[0], computed)
    if len(targets) > 1:
        insn.set(inside, targets[1])


def _check_sources(
    insn: InstrumentedInsn, present: Value, sources: Value, target: Operand
) -> Value | None:
    """Emits the check for a shuffle from a lane that takes no part, and returns the lanes to taint.

    A result that has no taint is a fault only if it is undefined in every lane, and is ever read.
    """
    is_read = isinstance(target, Register) and target.name in insn.function.read
    if not insn.function.plan.sanitizes or not is_read:
        return None
    ir = insn.ir
    has_taint = bool(insn.function.taints.sources.of([target]))
    undefined = Slot(ir, "u32")
    undefined.set(0)
    with ir.unless(present.differs(ALL_LANES).as_mask().equals(0)):
        lanes = (present >> sources & 1).equals(0).as_mask() & insn.mask
        undefined.set(lanes)
        with ir.unless(lanes.equals(0) if has_taint else lanes.differs(insn.mask)):
            check = "kg_shuffle_from_absent" if has_taint else "kg_broadcast_from_absent"
            insn.instrument(check, lanes, insn.number)
    return undefined.get() if has_taint else None


def _reordered(order: list[int], values: Value) -> Value:
    return values.permuted(order)


def _fetched(insn: InstrumentedInsn, sources: Value, values: Value) -> Value:
    start = insn.spill(values.to("u32"), sources)
    insn.ir.call("kg_permute", "void", start)
    return start.load("u32", WARP).to(values.kind)


def own_taint(insn: InstrumentedInsn, which: int | Operand) -> Value | None:
    """Returns an operand's taint in the active lanes.

    Other lanes' taints are stale and read as 0.
    """
    taint = insn.taint(which)
    return taint if taint is None else insn.mask.as_lanes().pick(taint, 0)


@translates("vote")
def vote(insn: InstrumentedInsn) -> None:
    insn.ignore(("pred", "b32"))
    insn.need("sync")
    voters, votes = _exchange(insn, Collective.VOTE, insn.get(1, "pred"))
    mode = insn.need("ballot", "all", "any", "uni")
    yes = votes.as_mask()

    def result(lanes: Value) -> Value:
        lanes &= voters
        every = lanes.equals(voters)
        none = lanes.equals(0)
        return {"ballot": lanes, "all": every, "any": ~none, "uni": every | none}[mode]

    insn.set(result(yes))
    if mode != "ballot" and (taint := own_taint(insn, 1)) is not None:
        # The initialised votes may decide the result alone.
        unknown = taint.differs(0).as_mask()
        insn.set_taint((result(yes | unknown) ^ result(yes & ~unknown)).to("u8"))


def _fold(
    insn: InstrumentedInsn, values: Value, start: Value, add: Callable[[Value, Value, Value], Value]
) -> Value:
    """Folds `values` over all 32 lanes, beginning with `start`.

    `add` takes the total so far, a lane's bit, and that lane's value.
    """
    total = Slot(insn.ir, start.kind, start.lanes)
    data = insn.spill(values)
    total.set(start)
    with insn.ir.each_lane(insn.mask.like(-1)) as lane:
        value = (data + lane * (values.bits // 8)).load(values.kind)
        total.set(add(total.get(), lane.like(1) << lane, value))
    return total.get()


@translates("match")
def match(insn: InstrumentedInsn) -> None:
    insn.need("sync")
    every = insn.need("any", "all") == "all"
    own = insn.get(1, insn.need("b32", "b64"))
    members, values = _exchange(insn, Collective.MATCH, own)
    none = insn.mask.like(0).splat()
    same = members & _fold(
        insn, values, none, lambda found, bit, v: found | own.equals(v).pick(bit, 0)
    )
    targets = insn.items(0, "|")
    unanimous = same.equals(members)
    insn.set(unanimous.pick(same, 0) if every else same, targets[0])
    if len(targets) > 1:
        insn.set(unanimous, targets[1])


@translates("redux")
def reduce(insn: InstrumentedInsn) -> None:
    insn.need("sync")
    how = insn.need("add", "min", "max", "and", "or", "xor")
    own = insn.get(1, insn.need("u32", "s32", "b32", "f32"))
    combine = UPDATES[how]
    is_float = own.kind == "f32"
    if is_float:
        own = abs(own) if insn.take("abs") else own
        keep_nan = bool(insn.take("NaN"))

        def combine(a: Value, b: Value) -> Value:
            return canonical(extreme_of(a, b, how == "max", keep_nan))

    members, values = _exchange(insn, Collective.REDUCE, own.unsigned if is_float else own)
    # Taking a lane's own value twice changes no minimum, maximum, `and` or `or`.
    start = own.like(0) if how in ("add", "xor") else own

    def add(total: Value, bit: Value, value: Value) -> Value:
        return (members & bit).differs(0).pick(combine(total, value), total)

    total = _fold(insn, values.view(own.kind), start.splat(), add)
    insn.set(total.lane(insn.mask.intrinsic("cttz", flag=True)) if members.lanes == 1 else total)
    taint = own_taint(insn, 1)
    # Bitwise reductions serve as ballots, so they propagate no taint.
    if taint is None or how in ("and", "or", "xor"):
        insn.set_taint(None)
    else:
        insn.set_taint((members & taint.differs(0).as_mask()).differs(0).signed.to("u8") & 15)


@translates("elect")
def elect(insn: InstrumentedInsn) -> None:
    insn.need("sync")
    members, _ = run_collective(insn, Collective.SYNC, orders_memory=False)
    leader = members.intrinsic("cttz", flag=True)
    targets = insn.items(0, "|")
    insn.set(leader, targets[0])
    insn.set(insn.lane_ids.equals(leader), targets[-1])
