"""Divergence analysis: where a warp may diverge, and which registers then vary across lanes.

A block's frontier is the set of blocks at which other lanes may wait while the block runs (thread
frontiers, Diamos et al.). A register write must be masked only if those lanes are going to read the
register. Any other write may go to all lanes, so a loop counter stays uniform although lanes leave
the loop one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kernelgate.emulator.analysis import transfer
from kernelgate.emulator.analysis.affine import Affine, is_uniform, join, uniform
from kernelgate.emulator.analysis.flow import BasicBlock
from kernelgate.emulator.analysis.liveness import Liveness
from kernelgate.emulator.analysis.opcodes import outputs_of
from kernelgate.emulator.ptx.model import Instruction, Named, Register


@dataclass
class BlockFacts:
    # `live_in` and `kept` come from the liveness analysis.
    live_in: set[str]
    kept: set[str]
    # The kept registers that waiting lanes read too, and that therefore need a masked write.
    blended: set[str] = field(default_factory=set)
    frontier: set[int] = field(default_factory=set)
    # Whether the block's branch may send the lanes of one warp both ways.
    diverges: bool = False


@dataclass
class Divergence:
    facts: list[BlockFacts]
    # The affine value, if any, of each register that is live across blocks.
    registers: dict[str, Affine | None]
    # For each instruction: the affine value of its result if the arithmetic is affine, and
    # otherwise whether the results are warp-uniform.
    results: dict[Instruction, tuple[Affine | None, bool]]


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


def find_divergence(
    blocks: Sequence[BasicBlock], liveness: Liveness, named: Callable[[Named], Affine | None]
) -> Divergence:
    """Iterates to a fixed point. `named` gives the value of a variable or a special register."""
    solver = _Solver(liveness, named)
    while solver.changed:
        solver.changed = False
        for block in blocks:
            solver.pass_through(block)
    # nvcc reads an uninitialised register where the value does not matter.
    for name in sorted(liveness.blocks[0].live_in):
        solver.registers.setdefault(name, uniform(liveness.widths[name]))
    return Divergence(solver.facts, solver.registers, solver.results)


class _Solver:
    def __init__(self, liveness: Liveness, named: Callable[[Named], Affine | None]) -> None:
        self.facts = [BlockFacts(each.live_in, each.kept) for each in liveness.blocks]
        self.registers: dict[str, Affine | None] = {}
        self.results: dict[Instruction, tuple[Affine | None, bool]] = {}
        self.changed = True
        self._named = named

    def pass_through(self, block: BasicBlock) -> None:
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
            all_uniform = transfer.has_uniform_results(instruction, known) and not exact
            self.results[instruction] = exact, all_uniform
            for each in outputs_of(instruction):
                local[each.name] = uniform(each.bits) if all_uniform else exact
        facts.diverges |= bool(block.condition and not is_uniform(known(block.condition)))
        waiting = [self.facts[number].live_in for number in facts.frontier]
        facts.blended = {name for name in facts.kept if any(name in live for live in waiting)}
        for name in sorted(facts.kept):
            new = None if name in facts.blended else local[name]
            old = self.registers.setdefault(name, new)
            self.registers[name] = join(old, new)
            self.changed |= self.registers[name] != old
        self._propagate_frontier(block, facts)

    def _propagate_frontier(self, block: BasicBlock, facts: BlockFacts) -> None:
        groups = [block.successors] if facts.diverges else [[each] for each in block.successors]
        # The empty group covers lanes that the runtime splits off in the middle of the block.
        for group in (*groups, []):
            arrivals = [each.number for each in group if each.number >= 0]
            some_arrive = bool(group) and len(arrivals) == len(group)
            for number, waiting, _ in next_blocks(facts.frontier, arrivals, some_arrive):
                if not waiting <= self.facts[number].frontier:
                    self.facts[number].frontier |= waiting
                    self.changed |= number <= block.number
