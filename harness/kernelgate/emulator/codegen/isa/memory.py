"""Loads, stores and fences."""

from kernelgate.emulator.analysis.opcodes import instruction
from kernelgate.emulator.codegen.abi import Strength
from kernelgate.emulator.codegen.access import Access
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.codegen.step import Step, kind_of
from kernelgate.emulator.ptx.model import SINK, WIDTHS

_EVICTIONS = ("normal", "unchanged", "first", "last")
# These say how to cache, which changes no value.
_HINTS = {
    *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1::no_allocate"),
    *(f"{level}::evict_{how}" for level in ("L1", "L2") for how in _EVICTIONS),
    *(f"L2::{size}B" for size in (64, 128, 256)),
}
_SCOPES = ("cta", "cluster", "gpu", "sys", "gl")
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_TYPES = [name for name in WIDTHS if name != "pred"]


def take_order(step: Step) -> str:
    """Takes all modifiers that say how to cache and whom to order with."""
    step.ignore({*_HINTS, *_SCOPES, "mmio"})
    if step.take("L2::cache_hint"):
        step.operand(-1)
    return step.take(*_ORDERS)


def release(step: Step) -> None:
    step.watch("kg_release", int("cta" not in step.instruction.modifiers))


def take_count(step: Step) -> int:
    return int(step.take("v2", "v4", "v8")[1:] or 1)


@instruction("ld", "ldu")
def load(step: Step) -> None:
    order, count, type_ = take_order(step), take_count(step), step.need(*_TYPES)
    targets, bits = step.items(0), WIDTHS[type_]
    if len(targets) != count:
        raise step.damaged()
    halves = 2 if bits == 128 else 1
    access = Access(step, 1, bits // 8 // halves, count * halves)
    taints, values = access.taints(), access.load(volatile=order not in ("", "weak"))
    if order == "acquire":
        step.ir.line("fence acquire")
    if access.watch.strength is not Strength.PLAIN:
        step.watch("kg_acquire")
    for at, target in enumerate(targets):
        step.set(pack(values[at * halves : (at + 1) * halves]).view(kind_of(type_)), target)
        if halves == 1 and (taint := taints[at]):
            step.set_taint(taint.bytes, target, taint.computed)


@instruction("st", writes=False)
def store(step: Step) -> None:
    order, count, type_ = take_order(step), take_count(step), step.need(*_TYPES)
    sources, bits = step.items(1), min(WIDTHS[type_], 64)
    if SINK in sources:
        raise step.lacking()
    if len(sources) != count:
        raise step.damaged()
    values = [part for each in sources for part in unpack(step.get(each, type_), f"u{bits}")]
    if order == "release":
        step.ir.line("fence release")
        release(step)
    taints = [step.stored_taint(each) for each in sources] if len(values) == count else []
    Access(step, 0, bits // 8, len(values)).store(values, taints)


@instruction("membar", "fence", writes=False)
def fence(step: Step) -> None:
    """The threads of a block share one thread of the host, and need no fence among them."""
    if "proxy" not in step.instruction.modifiers:
        if "cta" not in step.instruction.modifiers:
            step.ir.line("fence seq_cst")
        release(step)
    step.ignore(step.instruction.modifiers)
    step.ignore_operands()


@instruction("prefetch", "prefetchu", "applypriority", "discard", writes=False)
@instruction("nanosleep", "pmevent", "setmaxnreg", "griddepcontrol", writes=False)
def do_nothing(step: Step) -> None:
    """A launch here starts only when all earlier work is done, so none has to wait for another."""
    step.ignore(step.instruction.modifiers)
    step.ignore_operands()


@instruction("createpolicy")
def make_cache_policy(step: Step) -> None:
    do_nothing(step)
    step.set(step.ir.constant("u64", 0))
