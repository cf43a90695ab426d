"""Divergence analysis: where a warp may diverge, and which registers then vary across lanes.

A block's frontier is the set of blocks at which other lanes may wait while the block runs (thread
frontiers, Diamos et al.). A register write must be masked only if those lanes are going to read the
register. Any other write may go to all lanes, so a loop counter stays uniform although lanes leave
the loop one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from kernelgate.emulator.analysis import transfer
from kernelgate.emulator.analysis.affine import Affine, is_uniform, join, uniform
from kernelgate.emulator.analysis.flow import BasicBlock
from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of
from kernelgate.emulator.ptx.model import Instruction, Named, Register


@dataclass
class BlockFacts:
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    live_in: set[str] = field(default_factory=set)
    # `kept` has the registers that the block writes and that are live after it. `blended` has the
    # subset that waiting lanes read too, which needs a masked write.
    kept: set[str] = field(default_factory=set)
    blended: set[str] = field(default_factory=set)
    frontier: set[int] = field(default_factory=set)
    parts: bool = False


def next_blocks(
    frontier: set[int], arrivals: Iterable[int], some_arrive: bool
) -> Iterator[tuple[int, set[int], bool]]:
    """Yields each block that may run next, in order of priority.

    Each item is the block's number, the blocks that then wait, and whether the block is certain to
    run if no earlier one does.
    """
    arriving = set(arrivals)
    waiting = frontier | arriving
    for number in sorted(waiting):
        waiting = waiting - {number}
        surely = some_arrive and number == max(arriving)
        yield number, waiting, surely
        if surely:
            return


class Divergence:
    def __init__(self, blocks: list[BasicBlock], named: Callable[[Named], Affine | None]) -> None:
        self.facts = [BlockFacts() for _ in blocks]
        self.widths: dict[str, int] = {}
        self.read: set[str] = set()
        # The affine value, if any, of each register that is live across blocks.
        self.registers: dict[str, Affine | None] = {}
        # For each instruction: the affine value of its result if the arithmetic is affine, and
        # otherwise whether the results are warp-uniform.
        self.results: dict[Instruction, tuple[Affine | None, bool]] = {}
        self._blocks, self._named = blocks, named
        self._find_live_registers()
        self._changed = True
        while self._changed:
            self._changed = False
            for block in blocks:
                self._pass_through(block)
        # nvcc reads an uninitialised register where the value does not matter.
        for name in sorted(self.facts[0].live_in):
            self.registers.setdefault(name, uniform(self.widths[name]))

    def _find_live_registers(self) -> None:
        pairs = list(zip(self._blocks, self.facts, strict=True))
        for block, facts in pairs:
            for instruction in block.instructions:
                self._note(facts, inputs_of(instruction), outputs_of(instruction))
            self._note(facts, [block.condition] if block.condition else [], [])
            facts.live_in = set(facts.reads)
        changed = True
        while changed:
            changed = False
            for block, facts in reversed(pairs):
                later = [self.facts[each.number] for each in block.successors if each.number >= 0]
                live_out = set().union(*(each.live_in for each in later))
                facts.kept, size = live_out & facts.writes, len(facts.live_in)
                facts.live_in |= live_out - facts.writes
                changed |= len(facts.live_in) > size

    def _note(
        self, facts: BlockFacts, inputs: Iterable[Register | Named], outputs: list[Register]
    ) -> None:
        read = [each for each in inputs if isinstance(each, Register)]
        facts.reads.update(each.name for each in read if each.name not in facts.writes)
        self.read.update(each.name for each in read)
        facts.writes.update(each.name for each in outputs)
        self.widths.update((each.name, each.bits) for each in (*read, *outputs))

    def _pass_through(self, block: BasicBlock) -> None:
        facts = self.facts[block.number]
        local: dict[str, Affine | None] = {}

        def known(operand: Register | Named) -> Affine | None:
            if isinstance(operand, Named):
                return self._named(operand)
            if operand.name in local:
                return local[operand.name]
            return self.registers.setdefault(operand.name, uniform(operand.bits))

        for instruction in block.instructions:
            exact = transfer.integer_result(instruction, known)
            agreed = transfer.agrees(instruction, known) and not exact
            self.results[instruction] = exact, agreed
            for each in outputs_of(instruction):
                local[each.name] = uniform(each.bits) if agreed else exact
        facts.parts |= bool(block.condition and not is_uniform(known(block.condition)))
        waiting = [self.facts[number].live_in for number in facts.frontier]
        facts.blended = {name for name in facts.kept if any(name in live for live in waiting)}
        for name in facts.kept:
            new = None if name in facts.blended else local[name]
            old = self.registers.setdefault(name, new)
            self.registers[name] = join(old, new)
            self._changed |= self.registers[name] != old
        self._propagate_frontier(block, facts)

    def _propagate_frontier(self, block: BasicBlock, facts: BlockFacts) -> None:
        groups = [block.successors] if facts.parts else [[each] for each in block.successors]
        # The empty group covers lanes that the runtime splits off in the middle of the block.
        for group in (*groups, []):
            arrivals = [each.number for each in group if each.number >= 0]
            some_arrive = bool(group) and len(arrivals) == len(group)
            for number, waiting, _ in next_blocks(facts.frontier, arrivals, some_arrive):
                if not waiting <= self.facts[number].frontier:
                    self.facts[number].frontier |= waiting
                    self._changed |= number <= block.number
