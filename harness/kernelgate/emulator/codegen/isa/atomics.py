"""`atom` and `red`. The lanes take effect one after another, starting with the lowest."""

from collections.abc import Callable

from kernelgate.emulator.analysis.opcodes import outputs_of
from kernelgate.emulator.codegen.abi import Space
from kernelgate.emulator.codegen.elementwise import HALVES, split_type
from kernelgate.emulator.codegen.formats import (
    FORMATS,
    canonical,
    flush,
    narrow,
    widen,
    with_payload,
)
from kernelgate.emulator.codegen.insn import BITS, INTEGERS, kind_of
from kernelgate.emulator.codegen.ir import WARP, Slot, Value
from kernelgate.emulator.codegen.isa.access import Access
from kernelgate.emulator.codegen.isa.bits import LOGIC
from kernelgate.emulator.codegen.isa.floats import extreme_of
from kernelgate.emulator.codegen.isa.memory import release, take_count, take_order
from kernelgate.emulator.codegen.isa.moves import is_within
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.ptx.model import WIDTHS
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn

Update = Callable[..., Value]
# Each operation's function from the old value and the operands to the new value.
UPDATES: dict[str, Update] = {
    **LOGIC,
    "add": lambda old, b: old + b,
    "min": Value.min,
    "max": Value.max,
    "inc": lambda old, b: (old >= b).pick(0, old + 1),
    "dec": lambda old, b: (old.equals(0) | (old > b)).pick(b, old - 1),
    "exch": lambda _, b: b,
    "cas": lambda old, b, c: old.equals(b).pick(c, old),
}


def _float_update(insn: InstrumentedInsn, how: str, type_: str, in_shared: Value) -> Update:
    """Returns the update function of a float atomic.

    Global memory adds floats in its own way, unlike shared memory: it flushes f32 subnormals, and
    passes an f64 NaN on unchanged.
    """
    name = split_type(type_)[0]
    if how not in ("add", "min", "max"):
        raise insn.lacking()

    def one(old: Value, b: Value) -> Value:
        x = widen(old, name)
        y = widen(b, name)
        result = x + y if how == "add" else extreme_of(x, y, how == "max")
        if name == "f32":
            return canonical(in_shared.pick(result, flush(flush(x) + flush(y))))
        if name == "f64":
            raw = y.is_nan.pick(b, x.is_nan.pick(old, canonical(result).unsigned))
            return in_shared.pick(with_payload(result, [x, y]).unsigned, raw)
        return narrow(result, name)

    def update(*words: Value) -> Value:
        parts = (unpack(word, f"u{FORMATS[name].bits}") for word in words)
        return pack([one(*pair) for pair in zip(*parts, strict=True)]).view(words[0].kind)

    return update


@translates("atom", "red")
def atomic(insn: InstrumentedInsn) -> None:
    if take_order(insn) in ("release", "acq_rel", "sc"):
        release(insn)
    insn.take("noftz")
    how = insn.need(*UPDATES)
    count = take_count(insn)
    type_ = insn.need(*BITS, *INTEGERS, "b128", "f32", "f64", *HALVES)
    first = int(insn.opcode == "atom")
    size = WIDTHS[type_] // 8
    kind = kind_of(type_).replace("f", "u")
    access = Access(insn, first, size, count)
    lists = [insn.items(first + 1 + at) for at in range(2 if how == "cas" else 1)]
    targets = insn.items(0) if first else []
    if any(len(each) != count for each in (*lists, targets) if each):
        raise insn.damaged()
    # Cooperative groups set up their barriers by clearing one bit at a time.
    replaces = how in ("exch", "and")
    taints = list(map(insn.stored_taint, lists[-1]))
    if how != "exch":
        taints = [each and each._replace(computed=insn.mask) for each in taints]
    addresses = access.prepare_atomic(taints, replaces)
    data = insn.spill(*(insn.get(each, type_) for items in lists for each in items))
    with insn.ir.each_lane(insn.mask) as lane:
        start = (addresses + lane * 8).load("ptr")
        update = UPDATES[how]
        if type_ in ("f32", "f64", *HALVES):
            update = _float_update(
                insn, how, type_, is_within(insn, "shared", start.cast("ptrtoint", "u64"))
            )
        for at in range(count):
            places = [data + (lane + (at + n * count) * WARP) * size for n in range(len(lists))]
            operands = [place.load(kind) for place in places]
            places[0].store(_apply(start + at * size, update, operands, access.space))
    insn.instrument("kg_after_atomic", insn.mask, size, count)
    if any(each.name in insn.function.read for each in outputs_of(insn.instruction)):
        insn.instrument("kg_acquire")
    for at, target in enumerate(targets):
        insn.set((data + at * WARP * size).load(kind, WARP), target)


def _apply(address: Value, update: Update, operands: list[Value], space: Space) -> Value:
    """Updates one location atomically, and returns the old value.

    Only global memory needs a compare-and-swap loop, since no other host thread can reach the other
    spaces.
    """
    ir, kind = address.ir, operands[0].kind
    if space is not Space.GLOBAL:
        old = address.load(kind)
        address.store(update(old, *operands))
        return old
    seen = Slot(ir, kind)
    again = ir.fresh("l")
    done = ir.fresh("l")
    seen.set(address.load(kind, volatile=True))
    ir.jump(again)
    ir.place(again)
    old = seen.get()
    pair = ir.fresh("%v")
    ir.line(f"{pair} = cmpxchg {address}, {old}, {update(old, *operands)} seq_cst seq_cst")
    now = ir.emit(kind, 1, f"extractvalue {{{old.type}, i1}} {pair}, 0")
    seen.set(now)
    ir.branch(now.equals(old), done, again, likely=True)
    ir.place(done)
    return old
