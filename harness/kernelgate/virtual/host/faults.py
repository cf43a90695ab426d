"""From how a kernel ended, to a problem with a source line."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kernelgate.emulator.ptx.model import SourceLine
from kernelgate.emulator.runtime import GridEnding
from kernelgate.virtual.guest.messages import Faulted
from kernelgate.virtual.host.modules import Function
from kernelgate.virtual.host.record import KernelFault
from kernelgate.virtual.host.rules import Refusal

_CODES = {
    GridEnding.ILLEGAL_ADDRESS: "illegal-address",
    GridEnding.MISALIGNED_ADDRESS: "misaligned-address",
    GridEnding.TRAP: "kernel-trap",
    GridEnding.ASSERT: "kernel-trap",
    GridEnding.DIVERGENCE: "barrier-divergence",
}
_TOOLS = re.compile(r"-packages/(nvidia|torch|triton)/|^/usr/(include|lib)/")


@functools.cache
def is_a_tools(file: str) -> bool:
    """Whether it is a file of CUDA's, the system's, torch's or Triton's."""
    folders = Path(os.path.normpath(file)).parents
    in_toolkit = any(os.path.exists(folder / "cuda_runtime.h") for folder in folders)
    return in_toolkit or bool(_TOOLS.search(file))


def describe_fault(function: Function, event: Faulted, lines: Sequence[SourceLine]) -> KernelFault:
    """`lines` go from the instruction's own to the outermost that it was inlined at."""
    refusal = Refusal(event.error, _CODES[GridEnding(event.ending)], event.deed)
    thread, block = (f"({', '.join(map(str, each))})" for each in (event.thread, event.block))
    return KernelFault(
        *(function.name, function.library, refusal, event.site),
        culprit=f"thread {thread} of block {block}",
        instruction=event.instruction,
        source=next((each for each in lines if not is_a_tools(each.file)), None),
    )
