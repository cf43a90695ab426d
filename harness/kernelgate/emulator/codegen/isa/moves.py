"""Moves between registers, and conversions of addresses between state spaces."""

from kernelgate.emulator.codegen.abi import RANK_STRIDE
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.isa.access import generic_of_shared
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.ptx.model import WIDTHS

# A generic address is a host address. A shared or local address is an offset into its window.
_WINDOWS = {"shared": "shared", "shared::cta": "shared", "shared::cluster": "shared"}
_WINDOWS |= {"local": "local"}


@translates("mov")
def move(insn: InsnContext) -> None:
    type_ = insn.need(*WIDTHS)
    targets = insn.items(0)
    sources = insn.items(1)
    parts = max(len(targets), len(sources))
    if parts == 1:
        return insn.set(insn.get(1, type_))
    if parts not in (2, 4) or min(len(targets), len(sources)) != 1 or WIDTHS[type_] < 8 * parts:
        raise insn.damaged()
    bits = WIDTHS[type_] // parts
    if len(targets) == 1:
        return insn.set(pack([insn.get(each, f"b{bits}") for each in sources]))
    for target, part in zip(targets, unpack(insn.get(1, type_), f"u{bits}"), strict=True):
        insn.set(part, target)
    return None


@translates("cvta")
def convert_address(insn: InsnContext) -> None:
    space = insn.need(*_WINDOWS, "global", "const", "param", "param::entry")
    to_space = insn.take("to")
    address = insn.get(1, insn.need("u64"))
    if space in _WINDOWS:
        zero = address.like(0)
        is_local = space == "local"
        start = insn.field("local", "u64") if is_local else generic_of_shared(insn, zero)
        address = address - start if to_space else address + start
    insn.set(address)


def is_within(insn: InsnContext, window: str, address: Value) -> Value:
    local = WARP * insn.function.tables.layout.local
    size = insn.field("shared_size", "u32").to("u64") if window == "shared" else local
    return address - insn.field(window, "u64") < size


@translates("isspacep")
def is_in_space(insn: InsnContext) -> None:
    space = insn.need(*_WINDOWS, "global")
    address = insn.get(1, "u64")
    inside = {window: is_within(insn, window, address) for window in ("shared", "local")}
    if space == "shared::cluster" and insn.function.tables.layout.uses_clusters:
        inside["shared"] = address - generic_of_shared(insn, address.like(0)) < 16 * RANK_STRIDE
    insn.set(
        inside[_WINDOWS[space]] if space in _WINDOWS else ~(inside["shared"] | inside["local"])
    )
