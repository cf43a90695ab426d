"""Live-variable analysis: the registers whose values must pass from one basic block to another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kernelgate.emulator.analysis.flow import BasicBlock
from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of
from kernelgate.emulator.ptx.model import Named, Register


@dataclass
class BlockLiveness:
    writes: set[str] = field(default_factory=set)
    live_in: set[str] = field(default_factory=set)
    # The registers that the block writes and that are live after it.
    kept: set[str] = field(default_factory=set)


@dataclass
class Liveness:
    blocks: list[BlockLiveness]
    # The width in bits of each register that the routine uses.
    widths: dict[str, int] = field(default_factory=dict)
    # The registers that anything reads.
    read: set[str] = field(default_factory=set)


def find_live_registers(blocks: Sequence[BasicBlock]) -> Liveness:
    found = Liveness([BlockLiveness() for _ in blocks])
    pairs = list(zip(blocks, found.blocks, strict=True))
    for block, own in pairs:
        for instruction in block.instructions:
            _note_uses(found, own, inputs_of(instruction), outputs_of(instruction))
        if block.condition:
            _note_uses(found, own, [block.condition], [])
    changed = True
    while changed:
        changed = False
        for block, own in reversed(pairs):
            later = [found.blocks[each.number] for each in block.successors if each.number >= 0]
            live_out = set().union(*(each.live_in for each in later))
            own.kept = live_out & own.writes
            size = len(own.live_in)
            own.live_in |= live_out - own.writes
            changed |= len(own.live_in) > size
    return found


def _note_uses(
    found: Liveness,
    block: BlockLiveness,
    inputs: Iterable[Register | Named],
    outputs: Iterable[Register],
) -> None:
    for each in inputs:
        if isinstance(each, Register):
            found.widths[each.name] = each.bits
            found.read.add(each.name)
            if each.name not in block.writes:
                block.live_in.add(each.name)
    for each in outputs:
        found.widths[each.name] = each.bits
        block.writes.add(each.name)
