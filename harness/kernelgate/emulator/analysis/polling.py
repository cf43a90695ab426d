"""Finds the loops that may be spin waits, in which a warp must give way to other warps."""

from collections.abc import Sequence

from kernelgate.emulator.analysis.flow import BasicBlock, instructions_of
from kernelgate.emulator.analysis.opcodes import outputs_of, traits_of
from kernelgate.emulator.analysis.traits import Control, Polling
from kernelgate.emulator.ptx.model import Instruction

# A load with one of these modifiers may be how a thread waits for another.
SEES_OTHER_THREADS = {"volatile", "acquire", "relaxed", "mmio", "cv", "cg"}
# A fence with one of these modifiers is no part of a wait for another thread.
_ORDERS_NO_THREADS = {"proxy", "mbarrier_init"}


def may_poll(instruction: Instruction) -> bool:
    """Returns whether a loop with this instruction could be waiting for another thread block."""
    polling = traits_of(instruction).polling
    if polling is Polling.NEVER:
        return False
    if polling is Polling.IF_IT_SEES_OTHER_THREADS:
        return not SEES_OTHER_THREADS.isdisjoint(instruction.modifiers)
    if polling is Polling.IF_IT_ORDERS_THREADS:
        return _ORDERS_NO_THREADS.isdisjoint(instruction.modifiers)
    return True


def find_polling_loops(
    blocks: Sequence[BasicBlock], read: set[str], callees_poll: bool
) -> set[BasicBlock]:
    """Returns the latch of each loop that may poll. `read` has the registers that are ever read."""

    def polls(instruction: Instruction) -> bool:
        traits = traits_of(instruction)
        if traits.control is Control.CALLS:
            return callees_poll
        if traits.polling is Polling.IF_ITS_RESULT_IS_READ:
            return any(each.name in read for each in outputs_of(instruction))
        return may_poll(instruction)

    return {latch for latch in blocks if any(map(polls, instructions_of(latch.loop)))}
