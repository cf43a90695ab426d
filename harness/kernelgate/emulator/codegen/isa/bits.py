"""Logic, shifts and bit fields."""

import operator

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.codegen.insn import BITS, INTEGERS, InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# For each mode of `prmt`: the selector that each value of operand c's low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def shift_left(value: Value, amount: Value) -> Value:
    """Shifts left. As in `shift_right`, the amount is a u32 that may exceed the width."""
    shifted = value << (amount & value.bits - 1).to(value.kind)
    return (amount < value.bits).pick(shifted, 0)


def shift_right(value: Value, amount: Value) -> Value:
    shifted = value >> amount.min(value.bits - 1).to(value.kind)
    return shifted if value.is_signed else (amount < value.bits).pick(shifted, 0)


def _low_bits(like: Value, count: Value) -> Value:
    return ~shift_left(like.like(-1), count)


@translates(*LOGIC)
def logic(insn: InsnContext) -> None:
    insn.set(LOGIC[insn.opcode](*insn.inputs(insn.need("pred", *BITS), 2)))


@translates("not", "cnot")
def invert(insn: InsnContext) -> None:
    a = insn.get(1, insn.need("pred", *BITS))
    insn.set(~a if insn.opcode == "not" else a.equals(0).to(a.kind))


@translates("lop3")
def any_logic(insn: InsnContext) -> None:
    how = insn.take("or", "and")
    inputs = insn.inputs(insn.need("b32"), 3)
    if (table := insn.constant(4)) is None:
        raise insn.damaged()

    def choose(rows: int, given: list[Value]) -> Value:
        if not given:
            return inputs[0].like(-(rows & 1))
        half = 1 << len(given) - 1
        yes = rows >> half & ones(half)
        no = rows & ones(half)
        if yes == no:
            return choose(no, given[1:])
        return given[0] & choose(yes, given[1:]) | ~given[0] & choose(no, given[1:])

    result = choose(table, inputs)
    results = insn.items(0, "|")
    insn.set(result, results[0])
    if how:
        insn.set(LOGIC[how](result.differs(0), insn.get(5, "pred")), results[-1])


@translates("shl", "shr")
def shift(insn: InsnContext) -> None:
    a = insn.get(1, insn.need(*BITS, *INTEGERS))
    amount = insn.get(2, "u32")
    if amount.number is not None and amount.number < a.bits:
        insn.set(a << int(amount.number) if insn.opcode == "shl" else a >> int(amount.number))
    else:
        insn.set((shift_left if insn.opcode == "shl" else shift_right)(a, amount))


@translates("shf")
def funnel_shift(insn: InsnContext) -> None:
    left = insn.need("l", "r") == "l"
    clamps = insn.need("clamp", "wrap") == "clamp"
    low, high, amount = insn.inputs(insn.need("b32"), 3)
    shifted = high.intrinsic("fshl" if left else "fshr", low, amount)
    insn.set((amount < 32).pick(shifted, low if left else high) if clamps else shifted)


@translates("popc", "clz", "brev")
def count_or_reverse(insn: InsnContext) -> None:
    a = insn.get(1, insn.need("b32", "b64"))
    if insn.opcode == "brev":
        insn.set(a.intrinsic("bitreverse"))
    else:
        counts_zeros = insn.opcode == "clz"
        insn.set(a.intrinsic("ctlz" if counts_zeros else "ctpop", flag=counts_zeros).to("u32"))


@translates("bfind")
def find_top_bit(insn: InsnContext) -> None:
    a = insn.get(1, insn.need("u32", "u64", "s32", "s64"))
    a = a ^ a >> a.bits - 1 if a.is_signed else a
    zeros = a.intrinsic("ctlz", flag=True).to("u32")
    insn.set(a.equals(0).pick(-1, zeros if insn.take("shiftamt") else a.bits - 1 - zeros))


@translates("fns")
def find_nth_set(insn: InsnContext) -> None:
    mask, base, offset = insn.inputs(insn.need("b32"), 3)
    down = offset.signed < 0
    base = base & 31
    start = down.pick(31 - base, base)
    bits = down.pick(mask.intrinsic("bitreverse"), mask) >> start
    wanted = abs(offset.signed).unsigned
    # A binary search finds the longest run from the start with fewer set bits than wanted.
    length = bits.like(0)
    for more in (16, 8, 4, 2, 1):
        fewer = (bits & _low_bits(bits, length + more)).intrinsic("ctpop") < wanted
        length = fewer.pick(length + more, length)
    found = offset.equals(0).pick((bits & 1).equals(1), bits.intrinsic("ctpop") >= wanted)
    insn.set(found.pick(down.pick(base - length, base + length), -1))


def _field(insn: InsnContext, first: int, word: Value) -> list[Value]:
    """Returns the start and the length of a bit field.

    The ISA leaves values over 255 unspecified, so they are treated as an SM90 treats them.
    """
    given = (insn.get(at, "u32") for at in (first, first + 1))
    return [each & 0xFF if word.bits == 32 else each.min(0xFF) for each in given]


@translates("bfe")
def extract_field(insn: InsnContext) -> None:
    a = insn.get(1, insn.need("u32", "u64", "s32", "s64"))
    start, length = _field(insn, 2, a)
    kept = _low_bits(a, length)
    field = shift_right(a, start) & kept
    if a.is_signed:
        negative = length.differs(0) & (shift_right(a, start + length - 1) & 1).equals(1)
        field = negative.pick(field | ~kept, field)
    insn.set(field)


@translates("bfi")
def insert_field(insn: InsnContext) -> None:
    field, into = insn.inputs(insn.need("b32", "b64"), 2)
    start, length = _field(insn, 3, into)
    place = shift_left(_low_bits(into, length), start)
    insn.set(into & ~place | shift_left(field, start) & place)


@translates("szext")
def extend_field(insn: InsnContext) -> None:
    wraps = insn.need("clamp", "wrap") == "wrap"
    a = insn.get(1, insn.need("u32", "s32"))
    length = insn.get(2, "u32")
    unused = 32 - (length & 31 if wraps else length.min(32))
    insn.set(shift_right(shift_left(a, unused), unused))


@translates("bmsk")
def make_mask(insn: InsnContext) -> None:
    wraps = insn.need("clamp", "wrap") == "wrap"
    start, length = (each & 31 if wraps else each for each in insn.inputs(insn.need("b32"), 2))
    insn.set(shift_left(_low_bits(start, length), start))


@translates("prmt")
def permute_bytes(insn: InsnContext) -> None:
    a, b, selector = insn.inputs(insn.need("b32"), 3)
    if mode := insn.take(*_PERMUTATIONS):
        table = sum(each << 16 * at for at, each in enumerate(_PERMUTATIONS[mode]))
        selector = (insn.ir.constant("u64", table) >> ((selector & 3) * 16).to("u64")).to("u32")
    parts = []
    for at in range(0, 16, 4):
        code = selector >> at
        byte = (code & 4).equals(0).pick(a, b) >> (code & 3) * 8
        parts.append((code & 8).equals(0).pick(byte, (byte << 24).signed >> 31).to("u8"))
    insn.set(pack(parts))
