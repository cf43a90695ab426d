"""Moves between registers, and addresses from one state space to another."""

from kernelgate.emulator.analysis.opcodes import instruction
from kernelgate.emulator.codegen.abi import RANK_STRIDE
from kernelgate.emulator.codegen.access import generic_of_shared
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import WIDTHS

# A generic address is the host's. Shared and local ones count from the start of their window.
_WINDOWS = {"shared": "shared", "shared::cta": "shared", "shared::cluster": "shared"}
_WINDOWS |= {"local": "local"}


@instruction("mov")
def move(step: Step) -> None:
    type_ = step.need(*WIDTHS)
    targets, sources = step.items(0), step.items(1)
    parts = max(len(targets), len(sources))
    if parts == 1:
        return step.set(step.get(1, type_))
    if parts not in (2, 4) or min(len(targets), len(sources)) != 1 or WIDTHS[type_] < 8 * parts:
        raise step.damaged()
    bits = WIDTHS[type_] // parts
    if len(targets) == 1:
        return step.set(pack([step.get(each, f"b{bits}") for each in sources]))
    for target, part in zip(targets, unpack(step.get(1, type_), f"u{bits}"), strict=True):
        step.set(part, target)
    return None


@instruction("cvta")
def convert_address(step: Step) -> None:
    space = step.need(*_WINDOWS, "global", "const", "param", "param::entry")
    to_space, address = step.take("to"), step.get(1, step.need("u64"))
    if space in _WINDOWS:
        zero, is_local = address.like(0), space == "local"
        start = step.field("local", "u64") if is_local else generic_of_shared(step, zero)
        address = address - start if to_space else address + start
    step.set(address)


def is_within(step: Step, window: str, address: Value) -> Value:
    local = WARP * step.function.tables.layout.local
    size = step.field("shared_size", "u32").to("u64") if window == "shared" else local
    return address - step.field(window, "u64") < size


@instruction("isspacep")
def is_in_space(step: Step) -> None:
    space, address = step.need(*_WINDOWS, "global"), step.get(1, "u64")
    inside = {window: is_within(step, window, address) for window in ("shared", "local")}
    if space == "shared::cluster" and step.function.tables.layout.uses_clusters:
        inside["shared"] = address - generic_of_shared(step, address.like(0)) < 16 * RANK_STRIDE
    step.set(
        inside[_WINDOWS[space]] if space in _WINDOWS else ~(inside["shared"] | inside["local"])
    )
