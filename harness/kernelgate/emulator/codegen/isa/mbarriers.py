"""mbarriers, and what else ties the blocks of a cluster together."""

from kernelgate.emulator.analysis.opcodes import Agreement, instruction
from kernelgate.emulator.codegen.abi import RANK_STRIDE
from kernelgate.emulator.codegen.access import Access, generic_address, generic_of_shared
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.isa.atomics import atomic
from kernelgate.emulator.codegen.isa.memory import take_count, take_order
from kernelgate.emulator.codegen.packing import unpack
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import WIDTHS

SHARED = ("shared", "shared::cta", "shared::cluster")
COUNTS_BYTES = "mbarrier::complete_tx::bytes"


def _mbarrier(step: Step, which: int) -> Value:
    take_order(step)
    step.take("b64")
    return generic_address(step, which, step.take(*SHARED))


@instruction("mbarrier", writes=False)
def set_up(step: Step) -> None:
    how, address = step.need("init", "inval", "expect_tx", "complete_tx"), _mbarrier(step, 0)
    if how == "init":
        step.hand_over(address, step.get(1, "u32"), kind="u64")
        step.call("kg_mbarrier_init")
    elif how != "inval":
        count = step.get(1, "u32")
        step.hand_over(address, 0, count if how == "expect_tx" else -count, kind="u64")
        step.call("kg_mbarrier_arrive", 0)


@instruction("mbarrier.arrive", "mbarrier.arrive_drop", agreement=Agreement.NEVER)
def arrive(step: Step) -> None:
    drops, address = step.need("arrive", "arrive_drop") != "arrive", _mbarrier(step, 1)
    step.take("noComplete")
    number = step.get(2, "u32") if step.count > 2 else 1
    counts = (1, number) if step.take("expect_tx") else (number, 0)
    states = step.hand_over(address, *counts, kind="u64")
    step.call("kg_mbarrier_arrive", int(drops))
    step.set(states.load("u64", WARP))


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def test_phase(step: Step) -> None:
    step.need("try_wait", "test_wait")
    by_parity = bool(step.take("parity"))
    step.hand_over(_mbarrier(step, 1), step.get(2, "u32" if by_parity else "u64"), kind="u64")
    step.ignore_operands()
    passed = step.call("kg_mbarrier_test", int(by_parity), result="u32")
    step.function.drop_lost_lanes()
    step.set(passed.differs(0) if step.lanes_agree else passed.as_lanes())


@instruction("barrier.cluster", writes=False)
def cluster_barrier(step: Step) -> None:
    take_order(step)
    step.take("aligned")
    if step.need("arrive", "wait") == "arrive":
        step.ir.call("kg_cluster_arrive", "void", step.warp, step.mask)
    else:
        step.call("kg_cluster_wait")
        step.function.drop_lost_lanes()


def _in_cluster(step: Step) -> tuple[Value, Value]:
    """The address from the start of the cluster's memory, and that start."""
    is_shared, address = step.take("shared::cluster"), step.get(1, step.need("u32", "u64"))
    start = address.like(0) if is_shared else generic_of_shared(step, address.like(0))
    return address - start, start


@instruction("mapa")
def map_address(step: Step) -> None:
    address, start = _in_cluster(step)
    rank = step.get(2, "u32").to(address.kind)
    step.set((address & RANK_STRIDE - 1) + rank * RANK_STRIDE + start)


@instruction("getctarank")
def rank_of_address(step: Step) -> None:
    step.set((_in_cluster(step)[0] / RANK_STRIDE).to("u32"))


@instruction("st.async", "red.async", writes=False)
def write_and_signal(step: Step) -> None:
    step.need("async")
    step.need(COUNTS_BYTES)
    barrier = generic_address(
        step, 2, "shared::cluster" * ("shared::cluster" in step.instruction.modifiers)
    )
    size = (
        next(WIDTHS[each] for each in (*step.instruction.modifiers[::-1], "b8") if each in WIDTHS)
        // 8
    )
    if step.opcode == "red":
        atomic(step)
    else:
        take_order(step)
        type_, count = (
            step.need("b32", "u32", "s32", "f32", "b64", "u64", "s64", "f64"),
            take_count(step),
        )
        values = [
            part for each in step.items(1) for part in unpack(step.get(each, type_), f"u{size * 8}")
        ]
        if len(values) != count:
            raise step.damaged()
        Access(step, 0, size, count).store(values, list(map(step.stored_taint, step.items(1))))
        size *= count
    step.hand_over(barrier, kind="u64")
    step.call("kg_mbarrier_complete", size)
