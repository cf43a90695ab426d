"""`mma.sync` and `wgmma`. The runtime's `tiles.h` has their layouts, and does their arithmetic."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernelgate.emulator.analysis.opcodes import Agreement, instruction
from kernelgate.emulator.codegen.abi import Format
from kernelgate.emulator.codegen.formats import narrow, widen
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import Operand, Operands

# The bits that each takes in a register.
INPUTS = {"tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4}
INPUTS |= dict.fromkeys(("e4m3", "e5m2", "e3m2", "e2m3", "e2m1", "s8", "u8"), 8)
SUMS = ("f32", "f16", "s32")
_B_ORDER = [(lane % 4 * 2 + lane // 4 % 2) * 4 + lane // 8 for lane in range(WARP)]
_FOUR_BITS = ("kind::mxf4", "kind::mxf4nvf4")
_BLOCKS = {f"scale_vec::{count}X": count for count in (1, 2, 4)}


class Product(NamedTuple):
    """As `warp.h` has it."""

    tiles: int
    registers: int
    a_format: Format
    b_format: Format
    saturates: bool = False
    negates: bool = False
    transposes_a: int = 0
    transposes_b: int = 0
    blocks: int = 0
    scales_are_powers: bool = False


def take_shape(step: Step) -> tuple[int, int, int]:
    found = (re.fullmatch(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})", m) for m in step.instruction.modifiers)
    if not (shape := next(filter(None, found), None)):
        raise step.lacking()
    step.need(shape[0])
    return int(shape[1]), int(shape[2]), int(shape[3])


def words_of(step: Step, which: int, count: int) -> list[Value]:
    if len(items := step.items(which)) != count:
        raise step.damaged()
    return [step.get(each, "b32") for each in items]


def sums_of(step: Step, which: int, type_: str, count: int) -> list[Value]:
    """As so many 32-bit numbers."""
    if type_ != "f16":
        return words_of(step, which, count)
    halves = (half for word in words_of(step, which, count // 2) for half in unpack(word, "u16"))
    return [widen(half, "f16") for half in halves]


def set_sums(step: Step, type_: str, sums: Sequence[Value]) -> None:
    if type_ == "f16":
        halves = [narrow(each.view("f32"), "f16") for each in sums]
        sums = [pack(halves[at : at + 2]) for at in range(0, len(halves), 2)]
    if len(targets := step.items(0)) != len(sums):
        raise step.damaged()
    for target, value in zip(targets, sums, strict=True):
        step.set(value, target)


def _results(step: Step, count: int) -> list[Value]:
    step.function.note_parting()
    start = step.scratch("words")
    return [(start + at * WARP * 4).load("u32", WARP) for at in range(count)]


def multiply(
    step: Step,
    how: Product,
    sums: Sequence[Value],
    a: Sequence[Value],
    b: Sequence[Value],
    scales: Sequence[Value] = (),
) -> list[Value]:
    """Of 16 rows, or of 8, for which `a` and `sums` are half as long."""
    is_whole = len(a) == 2 * how.registers
    lower = [] if is_whole else [sums[0].like(0)] * 2
    padded = [each for at in range(0, len(sums), 2) for each in (*sums[at : at + 2], *lower)]
    rows = [*a[::2], *a[1::2]] if is_whole else [*a, *a]
    step.hand_over(*padded, *rows, *(each.permuted(_B_ORDER) for each in b), *scales)
    step.call("kg_mma", step.record(*how))
    found = _results(step, 4 * how.tiles)
    return found if is_whole else [each for at, each in enumerate(found) if at % 4 < 2]


def _scale(step: Step, which: int) -> list[Value]:
    """The register, and the byte and the thread to take from."""
    if len(choice := step.items(which + 1)) != 2:
        raise step.damaged()
    return [step.get(which, "b32"), pack([step.get(each, "u16") for each in choice])]


@instruction("mma", agreement=Agreement.NEVER)
def multiply_in_a_warp(step: Step) -> None:
    for modifier in ("sync", "aligned", "row", "col"):
        step.need(modifier)
    (rows, columns, depth), kind = (
        take_shape(step),
        step.take("kind::f8f6f4", "kind::mxf8f6f4", *_FOUR_BITS),
    )
    result, a, b, given = step.need(*SUMS), step.need(*INPUTS), step.need(*INPUTS), step.need(*SUMS)
    registers, spare = divmod(depth * (4 if kind in _FOUR_BITS else INPUTS[a]), 128)
    if spare or registers not in (1, 2) or rows not in (8, 16) or columns != 8:
        raise step.lacking()
    in_bytes = "" if kind in _FOUR_BITS else "_IN_A_BYTE"
    first, second = (Format[each.upper() + in_bytes * (each == "e2m1")] for each in (a, b))
    how, scales = Product(1, registers, first, second, bool(step.take("satfinite"))), []
    if step.take("block_scale"):
        blocks = _BLOCKS.get(step.take(*_BLOCKS), 2 if kind in _FOUR_BITS else 1)
        how = how._replace(blocks=blocks, scales_are_powers=step.need("ue8m0", "ue4m3") == "ue8m0")
        scales = [*_scale(step, 4), *_scale(step, 6)]
    left, right = words_of(step, 1, registers * rows // 8), words_of(step, 2, registers)
    set_sums(
        step, result, multiply(step, how, sums_of(step, 3, given, rows // 4), left, right, scales)
    )


def _descriptor(step: Step, which: int | Operand) -> Value:
    return step.of_first_lane(step.get(which, "u64"))


@instruction("wgmma.mma_async", agreement=Agreement.NEVER, accumulates=True)
def multiply_in_a_warpgroup(step: Step) -> None:
    step.ignore(("mma_async", "sync", "aligned"))
    rows, columns, depth = take_shape(step)
    result, a, b = step.need(*SUMS), step.need(*INPUTS), step.need(*INPUTS)
    if (
        rows != 64
        or columns % 8
        or not 0 < columns <= 256
        or depth * INPUTS[a] != 256
        or "e2m1" in (a, b)
    ):
        raise step.lacking()
    in_registers = isinstance(step.operand(1), Operands)
    signs, transposes = (
        [step.immediate(at) for at in range(step.count)[part]]
        for part in (slice(4, 6), slice(6, 8))
    )
    how = Product(columns // 8, 2 * in_registers, Format[a.upper()], Format[b.upper()])._replace(
        saturates=bool(step.take("satfinite")),
        negates=len(set(signs)) > 1,
        transposes_a=transposes[0] if transposes[1:] else 0,
        transposes_b=transposes[-1] if transposes else 0,
    )
    left = words_of(step, 1, 4) if in_registers else []
    step.hand_over(*sums_of(step, 0, result, columns // 2), *left[::2], *left[1::2])
    descriptors = step.ir.constant("u64", 0) if left else _descriptor(step, 1), _descriptor(step, 2)
    adds = step.of_first_lane(step.get(3, "pred")).to("u32")
    step.call("kg_wgmma", step.record(*how), *descriptors, adds)
    set_sums(step, result, _results(step, columns // 2))


@instruction("wgmma", writes=False)
def order_products(step: Step) -> None:
    step.ignore(("sync", "aligned"))
    how = step.need("fence", "commit_group", "wait_group")
    if how == "commit_group":
        step.ir.call("kg_commit_products", "void", step.warp, step.mask)
    elif how == "wait_group":
        step.ir.call(
            "kg_wait_for_products", "void", step.warp, step.mask, step.immediate(0), step.number
        )
        step.function.drop_lost_lanes()
