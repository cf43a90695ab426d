"""`mma.sync` and `wgmma`. The runtime's `matrices/` has their layouts and their arithmetic."""

import re
from collections.abc import Sequence

from kernelgate.emulator.codegen.abi import Format, Product
from kernelgate.emulator.codegen.formats import narrow, widen
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.ptx.model import Operand, Operands

# The number of bits that an element of each input type takes in a register.
INPUTS = {"tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4}
INPUTS |= dict.fromkeys(("e4m3", "e5m2", "e3m2", "e2m3", "e2m1", "s8", "u8"), 8)
SUMS = ("f32", "f16", "s32")
_B_ORDER = [(lane % 4 * 2 + lane // 4 % 2) * 4 + lane // 8 for lane in range(WARP)]
_FOUR_BITS = ("kind::mxf4", "kind::mxf4nvf4")
_BLOCKS = {f"scale_vec::{count}X": count for count in (1, 2, 4)}


def take_shape(insn: InsnContext) -> tuple[int, int, int]:
    found = (re.fullmatch(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})", m) for m in insn.instruction.modifiers)
    if not (shape := next(filter(None, found), None)):
        raise insn.lacking()
    insn.need(shape[0])
    return int(shape[1]), int(shape[2]), int(shape[3])


def words_of(insn: InsnContext, which: int, count: int) -> list[Value]:
    if len(items := insn.items(which)) != count:
        raise insn.damaged()
    return [insn.get(each, "b32") for each in items]


def sums_of(insn: InsnContext, which: int, type_: str, count: int) -> list[Value]:
    """Reads an accumulator operand as `count` 32-bit values. f16 elements are widened to f32."""
    if type_ != "f16":
        return words_of(insn, which, count)
    halves = (half for word in words_of(insn, which, count // 2) for half in unpack(word, "u16"))
    return [widen(half, "f16") for half in halves]


def set_sums(insn: InsnContext, type_: str, sums: Sequence[Value]) -> None:
    if type_ == "f16":
        halves = [narrow(each.view("f32"), "f16") for each in sums]
        sums = [pack(halves[at : at + 2]) for at in range(0, len(halves), 2)]
    if len(targets := insn.items(0)) != len(sums):
        raise insn.damaged()
    for target, value in zip(targets, sums, strict=True):
        insn.set(value, target)


def _results(insn: InsnContext, count: int) -> list[Value]:
    insn.function.note_divergence()
    start = insn.scratch("words")
    return [(start + at * WARP * 4).load("u32", WARP) for at in range(count)]


def multiply(
    insn: InsnContext,
    how: Product,
    sums: Sequence[Value],
    a: Sequence[Value],
    b: Sequence[Value],
    scales: Sequence[Value] = (),
) -> list[Value]:
    """Emits a matrix product of 16 or 8 rows, and returns the new accumulator.

    For 8 rows, `a` and `sums` are half as long.
    """
    is_whole = len(a) == 2 * how.registers
    lower = [] if is_whole else [sums[0].like(0)] * 2
    padded = [each for at in range(0, len(sums), 2) for each in (*sums[at : at + 2], *lower)]
    rows = [*a[::2], *a[1::2]] if is_whole else [*a, *a]
    insn.hand_over(*padded, *rows, *(each.permuted(_B_ORDER) for each in b), *scales)
    insn.call("kg_mma", insn.pointer_to(how))
    found = _results(insn, 4 * how.tiles)
    return found if is_whole else [each for at, each in enumerate(found) if at % 4 < 2]


def _scale(insn: InsnContext, which: int) -> list[Value]:
    """Returns a block scale's register, and its byte and thread selectors packed in one word."""
    if len(choice := insn.items(which + 1)) != 2:
        raise insn.damaged()
    return [insn.get(which, "b32"), pack([insn.get(each, "u16") for each in choice])]


def _format(type_: str, kind: str) -> Format:
    if type_ == "e2m1" and kind not in _FOUR_BITS:
        return Format.E2M1_IN_A_BYTE
    return Format[type_.upper()]


@translates("mma")
def multiply_in_a_warp(insn: InsnContext) -> None:
    for modifier in ("sync", "aligned", "row", "col"):
        insn.need(modifier)
    rows, columns, depth = take_shape(insn)
    kind = insn.take("kind::f8f6f4", "kind::mxf8f6f4", *_FOUR_BITS)
    result = insn.need(*SUMS)
    a = insn.need(*INPUTS)
    b = insn.need(*INPUTS)
    given = insn.need(*SUMS)
    registers, spare = divmod(depth * (4 if kind in _FOUR_BITS else INPUTS[a]), 128)
    if spare or registers not in (1, 2) or rows not in (8, 16) or columns != 8:
        raise insn.lacking()
    blocks = 0
    scales_are_powers = False
    scales = []
    if insn.take("block_scale"):
        blocks = _BLOCKS.get(insn.take(*_BLOCKS), 2 if kind in _FOUR_BITS else 1)
        scales_are_powers = insn.need("ue8m0", "ue4m3") == "ue8m0"
        scales = [*_scale(insn, 4), *_scale(insn, 6)]
    how = Product(
        tiles=1,
        registers=registers,
        a_format=_format(a, kind),
        b_format=_format(b, kind),
        saturates=bool(insn.take("satfinite")),
        blocks=blocks,
        scales_are_powers=scales_are_powers,
    )
    left = words_of(insn, 1, registers * rows // 8)
    right = words_of(insn, 2, registers)
    set_sums(
        insn, result, multiply(insn, how, sums_of(insn, 3, given, rows // 4), left, right, scales)
    )


def _descriptor(insn: InsnContext, which: int | Operand) -> Value:
    return insn.of_first_lane(insn.get(which, "u64"))


@translates("wgmma.mma_async")
def multiply_in_a_warpgroup(insn: InsnContext) -> None:
    insn.ignore(("mma_async", "sync", "aligned"))
    rows, columns, depth = take_shape(insn)
    result = insn.need(*SUMS)
    a = insn.need(*INPUTS)
    b = insn.need(*INPUTS)
    if (
        rows != 64
        or columns % 8
        or not 0 < columns <= 256
        or depth * INPUTS[a] != 256
        or "e2m1" in (a, b)
    ):
        raise insn.lacking()
    in_registers = isinstance(insn.operand(1), Operands)
    signs, transposes = (
        [insn.immediate(at) for at in range(insn.count)[part]]
        for part in (slice(4, 6), slice(6, 8))
    )
    how = Product(
        tiles=columns // 8,
        registers=2 if in_registers else 0,
        a_format=Format[a.upper()],
        b_format=Format[b.upper()],
        saturates=bool(insn.take("satfinite")),
        negates=len(set(signs)) > 1,
        transposes_a=transposes[0] if len(transposes) > 1 else 0,
        transposes_b=transposes[-1] if transposes else 0,
    )
    left = words_of(insn, 1, 4) if in_registers else []
    insn.hand_over(*sums_of(insn, 0, result, columns // 2), *left[::2], *left[1::2])
    descriptors = insn.ir.constant("u64", 0) if left else _descriptor(insn, 1), _descriptor(insn, 2)
    adds = insn.of_first_lane(insn.get(3, "pred")).to("u32")
    insn.call("kg_wgmma", insn.pointer_to(how), *descriptors, adds)
    set_sums(insn, result, _results(insn, columns // 2))


@translates("wgmma")
def order_products(insn: InsnContext) -> None:
    insn.ignore(("sync", "aligned"))
    how = insn.need("fence", "commit_group", "wait_group")
    if how == "commit_group":
        insn.ir.call("kg_commit_products", "void", insn.warp, insn.mask)
    elif how == "wait_group":
        insn.ir.call(
            "kg_wait_for_products", "void", insn.warp, insn.mask, insn.immediate(0), insn.number
        )
        insn.function.drop_lost_lanes()
