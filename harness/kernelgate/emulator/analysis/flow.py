"""Splits a routine into basic blocks, in the order in which a diverged warp runs them.

The warp always runs the first block that any lane waits at. The order is topological apart from
back edges, and a loop's blocks are contiguous, so lanes reconverge as early as they can.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from kernelgate.emulator.analysis.opcodes import outputs_of, traits_of
from kernelgate.emulator.analysis.traits import Control
from kernelgate.emulator.errors import BadPtxError, check_size
from kernelgate.emulator.ptx.model import Immediate, Instruction, Label, Named, Register, Routine

_DEEPEST_LOOP = 100
_DIRECT_JUMPS = (Control.BRANCHES, Control.RETURNS, Control.EXITS)
_CHOSEN = Register("chosen branch", 1)


@dataclass(eq=False)
class BasicBlock:
    """A run of instructions, none of which has a guard predicate.

    If the block has a condition, the lanes in which it is true go to the first successor.
    """

    number: int
    instructions: list[Instruction] = field(default_factory=list)
    condition: Register | None = None
    successors: list[BasicBlock] = field(default_factory=list)
    # The instruction that the block's branch comes from, which gives a finding its source line.
    branch: Instruction | None = None
    # The blocks of the loop, if this block is its latch: the one block with the back edge.
    loop: list[BasicBlock] = field(default_factory=list)


# Pseudo-blocks that serve as successors when a thread returns from the function, or exits.
RETURN = BasicBlock(-1)
EXIT = BasicBlock(-2)


def basic_blocks(routine: Routine) -> list[BasicBlock]:
    """Returns the routine's reachable basic blocks, numbered in scheduling order."""
    entry = _Splitter(routine).entry
    reached = list(_postorder([entry], _real_successors))
    for block in reached:
        block.successors = [_past_empty(each) for each in block.successors]
    ordered = _order(set(_postorder([entry], _real_successors)), 0)
    for number, block in enumerate(ordered):
        block.number = number
    return ordered


def instructions_of(blocks: Iterable[BasicBlock]) -> list[Instruction]:
    return [each for block in blocks for each in block.instructions]


def _real_successors(block: BasicBlock) -> list[BasicBlock]:
    return [each for each in block.successors if each not in (RETURN, EXIT)]


def _past_empty(block: BasicBlock) -> BasicBlock:
    seen = set()
    while len(block.successors) == 1 and not block.instructions and block not in seen:
        seen.add(block)
        block = block.successors[0]
    return block


class _Splitter:
    """Builds the control-flow graph of a routine.

    A guarded instruction becomes a branch around it, which adjacent instructions with the same
    guard may share.
    """

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._count = 0
        self._labels = {s.name: BasicBlock(0) for s in routine.body if isinstance(s, Label)}
        self._leave = EXIT if routine.is_kernel else RETURN
        self.entry = self._current = BasicBlock(0)
        # The guard of the instructions being added, and the block where the two paths rejoin.
        self._guarded: tuple[Register, BasicBlock] | None = None
        self._last: Instruction | None = None
        for statement in routine.body:
            self._add(statement)
        self._rejoin()
        self._current.successors = [self._leave]

    def _start(self, block: BasicBlock) -> None:
        self._count += 1
        block.number, self._current = self._count, block

    def _fall_into(self, block: BasicBlock) -> None:
        self._current.successors = [block]
        self._start(block)

    def _rejoin(self) -> None:
        if self._guarded:
            self._fall_into(self._guarded[1])
        self._guarded = None

    def _branch(self, guard: Register | None, target: BasicBlock) -> None:
        after = BasicBlock(0)
        self._current.condition, self._current.branch = guard, self._last
        self._current.successors = [target, after] if guard else [target]
        self._start(after)

    def _label(self, name: str) -> BasicBlock:
        if name not in self._labels:
            raise BadPtxError("this label is not defined", name)
        return self._labels[name]

    def _add(self, statement: Instruction | Label) -> None:
        if isinstance(statement, Label):
            self._rejoin()
            return self._fall_into(self._labels[statement.name])
        self._last = statement
        guard, control = statement.guard, traits_of(statement).control
        if control in _DIRECT_JUMPS:
            self._rejoin()
            return self._branch(guard, self._target_of(statement, control))
        if self._guarded and self._guarded[0] != guard:
            self._rejoin()
        if guard and not self._guarded:
            self._guarded = guard, BasicBlock(0)
            self._branch(replace(guard, negated=not guard.negated), self._guarded[1])
        if control is Control.BRANCHES_BY_INDEX:
            return self._choose(statement)
        self._current.instructions.append(replace(statement, guard=None) if guard else statement)
        # An instruction that writes its own guard ends the guarded run.
        if guard and any(each.name == guard.name for each in outputs_of(statement)):
            self._rejoin()
        if control is Control.TRAPS:
            self._branch(None, EXIT)
        return None

    def _target_of(self, jump: Instruction, control: Control) -> BasicBlock:
        if control is Control.BRANCHES:
            return self._label(_last_name(jump))
        return self._leave if control is Control.RETURNS else EXIT

    def _choose(self, statement: Instruction) -> None:
        for index, name in enumerate(self._routine.branch_targets.get(_last_name(statement), ())):
            operands = _CHOSEN, statement.operands[0], Immediate(index)
            test = Instruction("setp", ("eq", "u32"), operands, lines=statement.lines)
            self._current.instructions.append(test)
            self._branch(_CHOSEN, self._label(name))
        self._current.instructions.append(Instruction("trap", (), (), lines=statement.lines))
        self._branch(None, EXIT)


def _last_name(instruction: Instruction) -> str:
    last = instruction.operands[-1] if instruction.operands else None
    if not isinstance(last, Named):
        raise BadPtxError("this branch names no label", instruction.mnemonic)
    return last.name


def _postorder(
    starts: Iterable[BasicBlock],
    following: Callable[[BasicBlock], Iterable[BasicBlock]],
    seen: set[BasicBlock] | None = None,
) -> Iterator[BasicBlock]:
    seen = set() if seen is None else seen
    stack = [(RETURN, iter(starts))]
    while stack:
        child = next((each for each in stack[-1][1] if each not in seen), None)
        if child:
            seen.add(child)
            stack.append((child, iter(following(child))))
        elif (done := stack.pop()[0]) is not RETURN:
            yield done


def _components(blocks: set[BasicBlock]) -> list[list[BasicBlock]]:
    """Returns the strongly connected components, by Kosaraju's algorithm."""
    inside = {b: [each for each in b.successors if each in blocks] for b in blocks}
    before: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in blocks}
    for block, successors in inside.items():
        for each in successors:
            before[each].append(block)
    finished = list(_postorder(sorted(blocks, key=_number), inside.__getitem__))
    seen: set[BasicBlock] = set()
    found = (list(_postorder([b], before.__getitem__, seen)) for b in reversed(finished))
    # Postorder ends with the block by which the search entered a component. Reversing puts that
    # block first.
    return [component[::-1] for component in found if component]


def _number(block: BasicBlock) -> int:
    return block.number


def _order(blocks: set[BasicBlock], depth: int) -> list[BasicBlock]:
    """Sorts the components topologically (Kahn's algorithm), and returns their blocks.

    Of the components that may come next, the earliest in the PTX text is chosen.
    """
    check_size("nested loops", depth, _DEEPEST_LOOP)
    components = _components(blocks)
    home = {block: at for at, component in enumerate(components) for block in component}
    edges = [
        {home[s] for block in component for s in block.successors if s in home} - {at}
        for at, component in enumerate(components)
    ]
    awaited = [0] * len(components)
    for target in (each for targets in edges for each in targets):
        awaited[target] += 1
    ready = sorted((components[at][0].number, at) for at, n in enumerate(awaited) if not n)
    ordered = []
    while ready:
        at = heapq.heappop(ready)[1]
        ordered += _order_component(components[at], depth)
        for target in edges[at]:
            awaited[target] -= 1
            if not awaited[target]:
                heapq.heappush(ready, (components[target][0].number, target))
    return ordered


def _order_component(component: list[BasicBlock], depth: int) -> list[BasicBlock]:
    start = component[0]
    if len(component) == 1 and start not in start.successors:
        return component
    latch = BasicBlock(0, successors=[start])
    for block in component:
        block.successors = [latch if each is start else each for each in block.successors]
    latch.loop = _order(set(component), depth + 1)
    return [*latch.loop, latch]
