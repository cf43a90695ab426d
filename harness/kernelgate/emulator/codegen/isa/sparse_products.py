"""`mma.sp` and `wgmma.mma_async.sp`, whose A has two numbers of each four, and metadata."""

from collections.abc import Sequence

from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.products import (
    in_b_order,
    results,
    set_sums,
    sums_of,
    take_group_product,
    take_warp_product,
    words_of,
)
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.sanitizer.instrument.bytewise import as_bytes, taint_of, whole
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn


def _metadata(insn: InstrumentedInsn, which: int) -> list[Value]:
    return [insn.get(which, "b32"), as_bytes(taint_of(insn, which))]


def _taints_of_sums(insn: InstrumentedInsn, which: int, type_: str) -> list[Value]:
    """Returns a predicate for each sum of an accumulator, which holds where the sum is tainted."""
    masks = (0b0011, 0b1100) if type_ == "f16" else (0b1111,)
    return [
        (taint_of(insn, each) & mask).differs(0) for each in insn.items(which) for mask in masks
    ]


def _taint_sums(insn: InstrumentedInsn, type_: str, given: Sequence[Value], rows: Value) -> None:
    """Taints each sum that was tainted before, or that lies in one of the undefined `rows`."""
    if not insn.function.plan.sanitizes:
        return
    row = insn.lane_ids >> 2
    halves = [((rows >> (row + top)) & 1).differs(0) for top in (0, 8)]
    sums = [whole((each | halves[at // 2 % 2]).to("u8")) for at, each in enumerate(given)]
    for at, target in enumerate(insn.items(0)):
        if type_ == "f16":
            insn.set_taint(sums[2 * at] & 0b0011 | sums[2 * at + 1] & 0b1100, target)
        else:
            insn.set_taint(sums[at] & 0b1111, target)


@translates("mma.sp", "mma.sp::ordered_metadata")
def multiply_in_a_warp(insn: InstrumentedInsn) -> None:
    is_ordered = insn.need("sp", "sp::ordered_metadata") != "sp"
    form = take_warp_product(insn, selector=insn.immediate(5), is_ordered=is_ordered)
    left = words_of(insn, 1, 2 * form.how.registers)
    right = map(in_b_order, words_of(insn, 2, 2 * form.how.registers))
    sums = sums_of(insn, 3, form.given, 4)
    insn.hand_over(*sums, *left[::2], *left[1::2], *_metadata(insn, 4), *right, *form.scales)
    undefined = insn.call("kg_sparse_mma", insn.pointer_to(form.how), result="u32")
    set_sums(insn, form.result, results(insn, 4))
    _taint_sums(insn, form.result, _taints_of_sums(insn, 3, form.given), undefined)


@translates("wgmma.sp")
def multiply_in_a_warpgroup(insn: InstrumentedInsn) -> None:
    insn.need("sp")
    form = take_group_product(insn, selector=insn.immediate(4))
    insn.hand_over(*form.registers, *_metadata(insn, 3))
    arguments = insn.pointer_to(form.how), *form.descriptors, form.adds.to("u32")
    undefined = insn.call("kg_sparse_wgmma", *arguments, result="u32")
    set_sums(insn, form.result, results(insn, 4 * form.how.tiles))
    given = [each & form.adds for each in _taints_of_sums(insn, 0, form.result)]
    _taint_sums(insn, form.result, given, undefined)
