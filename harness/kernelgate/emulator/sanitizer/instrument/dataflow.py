"""Facts about registers that hold wherever they are read. nvcc assigns most of them once."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence

from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of
from kernelgate.emulator.ptx.model import Instruction

LOADS = ("ld", "ldu", "ldmatrix")


def settle(instructions: Sequence[Instruction], update: Callable[[Instruction], bool]) -> None:
    """`update` says whether it has learnt more of the results. Their readers then come again."""
    readers: dict[str, list[Instruction]] = defaultdict(list)
    for instruction in instructions:
        for each in inputs_of(instruction):
            readers[each.name].append(instruction)
    queue, queued = deque(instructions), set(instructions)
    while queue:
        queued.remove(instruction := queue.popleft())
        for result in outputs_of(instruction) if update(instruction) else ():
            again = [each for each in dict.fromkeys(readers[result.name]) if each not in queued]
            queue += again
            queued.update(again)


def feeding(instructions: Sequence[Instruction], names: Iterable[str]) -> set[str]:
    """These registers, and all that their values are computed from."""
    sources: dict[str, list[str]] = defaultdict(list)
    for instruction in instructions:
        for result in outputs_of(instruction):
            sources[result.name] += (each.name for each in inputs_of(instruction))
    found = list(names)
    for name in found:
        found += sources.pop(name, ())
    return set(found)


def fed_by(instructions: Sequence[Instruction], starts: Iterable[Instruction]) -> set[str]:
    """The results of these, and all that is computed from them in registers."""
    found = {result.name for each in starts for result in outputs_of(each)}

    def update(instruction: Instruction) -> bool:
        if instruction.opcode in LOADS or found.isdisjoint(e.name for e in inputs_of(instruction)):
            return False
        before = len(found)
        found.update(each.name for each in outputs_of(instruction))
        return len(found) > before

    if found:
        settle(instructions, update)
    return found
