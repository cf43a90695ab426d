"""Asynchronous copies: `cp.async`, bulk copies, tensor copies and their maps."""

from typing import NamedTuple

from kernelgate.emulator.analysis.opcodes import Agreement, instruction
from kernelgate.emulator.codegen.abi import Pending, Reduction, TensorMap
from kernelgate.emulator.codegen.access import Access, generic_address
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.mbarriers import COUNTS_BYTES, SHARED
from kernelgate.emulator.codegen.isa.memory import do_nothing, take_order
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import Address, Register

# The driver's number for each type of a tensor's elements.
_TYPES = {
    "u32": 2,
    "b32": 2,
    "s32": 3,
    "u64": 4,
    "b64": 4,
    "s64": 5,
    "f16": 6,
    "f32": 7,
    "f64": 8,
    "bf16": 9,
}
_REDUCTIONS = {each.name.lower(): each for each in Reduction if each}
_RANKS = {f"{rank}d": rank for rank in range(1, 6)}
# Each field of a map, and the bytes of each of its items.
_FIELDS = {
    "global_address": ("address", 8),
    "rank": ("last_axis", 1),
    "box_dim": ("box", 4),
    "global_dim": ("sizes", 4),
    "global_stride": ("strides", 8),
    "element_stride": ("steps", 4),
    "elemtype": ("type", 1),
    "interleave_layout": ("interleave", 1),
    "swizzle_mode": ("swizzle", 1),
    "fill_mode": ("fills_nans", 1),
}


class Bulk(NamedTuple):
    """As `warp.h` has it."""

    rank: int = 0
    stores: bool = False
    is_within_shared: bool = False
    reduction: Reduction = Reduction.NONE
    type: int = 0
    multicasts: bool = False
    is_paired: bool = False
    picks_rows: bool = False


@instruction("cp", writes=False)
def copy(step: Step) -> None:
    step.need("async")
    is_bulk = bool(step.take("bulk"))
    kind = Pending.STORE if is_bulk else Pending.COPY
    if step.take("prefetch"):
        do_nothing(step)
    elif step.take("commit_group"):
        step.watch("kg_commit_group", kind)
    elif step.take("wait_group"):
        step.take("read")
        step.watch("kg_wait_group", kind, step.immediate(0), 0)
    elif step.take("wait_all"):
        step.watch("kg_wait_group", kind, 0, 1)
    elif step.take("mbarrier"):
        step.ignore(("arrive", "b64"))
        step.hand_over(generic_address(step, 0, step.take(*SHARED)), kind="u64")
        step.call("kg_mbarrier_after_copies", int(bool(step.take("noinc"))))
    else:
        (_copy_in_bulk if is_bulk else _copy_for_each_thread)(step)


def _copy_for_each_thread(step: Step) -> None:
    count = step.count - ("L2::cache_hint" in step.instruction.modifiers)
    take_order(step)
    if (size := step.immediate(2)) not in (4, 8, 16):
        raise step.damaged()
    sizes = step.ir.constant("u32", size)
    if count > 3:
        given = step.operand(3)
        is_flag = isinstance(given, Register) and given.bits == 1
        sizes = step.get(3, "pred").pick(0, sizes) if is_flag else step.get(3, "u32")
    target = Access(step, 0, 4, size // 4, step.need(*SHARED))
    Access(step, 1, 4, size // 4, step.need("global")).copy_to(target, sizes)


def _copy_in_bulk(step: Step) -> None:
    take_order(step)
    step.ignore(("tile", "noftz", "cta_group::1"))
    to, source = step.need(*SHARED, "global"), step.need(*SHARED, "global")
    step.need("bulk_group" if to == "global" else COUNTS_BYTES)
    how = Bulk(
        rank=_RANKS[step.need(*_RANKS)] if step.take("tensor") else 0,
        stores=to == "global",
        is_within_shared="global" not in (to, source),
        reduction=_REDUCTIONS[step.need(*_REDUCTIONS)] if step.take("reduce") else Reduction.NONE,
        type=_TYPES.get(step.take(*_TYPES), 0),
        multicasts=bool(step.take("multicast::cluster")),
        is_paired=bool(step.take("cta_group::2")),
        picks_rows=bool(step.take("tile::gather4", "tile::scatter4")),
    )
    own, other = (1, 0) if how.stores else (0, 1)
    after = 2 if how.rank else 3
    operands: list[Value | int] = [
        generic_address(step, own, "shared"),
        generic_address(step, other, source if how.is_within_shared else ""),
        0 if how.stores else generic_address(step, after, "shared"),
        step.get(after + 1, "u16") if how.multicasts else 0,
        *(_coordinates(step, other, how) if how.rank else [step.get(2, "u32")]),
    ]
    step.hand_over(*operands, kind="u64")
    step.call("kg_tensor_copy" if how.rank else "kg_bulk_copy", step.record(*how))


def _coordinates(step: Step, which: int, how: Bulk) -> list[Value]:
    address = step.operand(which)
    rest = address.rest if isinstance(address, Address) else ()
    listed = [each for part in rest for each in step.items(part)]
    if len(listed) != (5 if how.picks_rows else how.rank):
        raise step.damaged()
    return [step.get(each, "u32") for each in listed]


@instruction("tensormap.replace", writes=False)
def replace_in_map(step: Step) -> None:
    step.ignore(("replace", "tile", "b1024"))
    (field, size), type_ = _FIELDS[step.need(*_FIELDS)], step.need("b32", "b64")
    place, at = getattr(TensorMap, field), step.immediate(1) if step.count > 2 else 0
    if not 0 <= at * size < place.size:
        raise step.damaged()
    address = generic_address(step, 0, step.take(*SHARED, "global"))
    step.hand_over(address, step.get(-1, type_), kind="u64")
    step.call("kg_replace_in_map", place.offset + at * size, size)


@instruction("tensormap.cp_fenceproxy", writes=False)
def publish_map(step: Step) -> None:
    step.hand_over(
        generic_address(step, 0, "global"), generic_address(step, 1, "shared"), kind="u64"
    )
    do_nothing(step)
    step.call("kg_publish_map")


@instruction("clusterlaunchcontrol.try_cancel", writes=False)
def try_to_cancel(step: Step) -> None:
    space = step.take(*SHARED)
    step.ignore(("try_cancel", "async", COUNTS_BYTES, "b128"))
    step.hand_over(generic_address(step, 0, space), 0, generic_address(step, 1, space), kind="u64")
    how = Bulk(multicasts=bool(step.take("multicast::cluster::all")))
    step.call("kg_try_cancel", step.record(*how))


@instruction("clusterlaunchcontrol.query_cancel", agreement=Agreement.ALWAYS)
def read_cancellation(step: Step) -> None:
    """No cluster is ever cancelled."""
    is_flag = "is_canceled" in step.instruction.modifiers
    do_nothing(step)
    for target in step.items(0):
        step.set(step.ir.constant("u1" if is_flag else "u32", 0), target)
