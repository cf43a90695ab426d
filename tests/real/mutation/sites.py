"""Finds the instructions of a kernel in its PTX text, and deletes one."""

import re
from dataclasses import dataclass

from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of
from kernelgate.emulator.ptx.model import Instruction
from kernelgate.emulator.ptx.module import PtxModule
from kernelgate.emulator.ptx.routines import _STATEMENT, HEADER
from kernelgate.emulator.ptx.statements import Kind, statements_of

# Matches every barrier, fence and wait that only orders. `bar.red` also computes a value, and an
# arrival at an mbarrier or a commit only signals.
ORDERS = re.compile(
    r"(bar|barrier)(\.cta)?\.(sync|arrive)|bar\.warp|barrier\.cluster|fence|membar"
    r"|mbarrier\.(try|test)_wait|cp\.async(\.bulk)?\.wait|(wgmma|tcgen05)\.(fence|wait)"
    r"|griddepcontrol\.wait"
)


@dataclass(frozen=True)
class Site:
    """An instruction of the kernel, and where its text starts and ends."""

    number: int
    instruction: Instruction
    start: int
    end: int

    @property
    def orders(self):
        return bool(ORDERS.match(self.instruction.mnemonic))


def kernel_in(ptx):
    """Returns the top-level statement of the file's one kernel."""
    routines = (each for each in statements_of(ptx) if each.kind is Kind.ROUTINE)
    return next(each for each in routines if HEADER.search(each.head)["kind"] == "entry")


def sites_of(ptx):
    module, kernel = PtxModule(ptx.encode()), kernel_in(ptx)
    statements = _STATEMENT.finditer(ptx, kernel.body, kernel.end)
    texts = [each for each in statements if each["text"] and each["text"][0] != "."]
    pairs = zip(module.routine(*module.kernels).instructions, texts, strict=True)
    return [
        Site(number, instruction, text.start("text"), text.end())
        for number, (instruction, text) in enumerate(pairs)
    ]


def stored_loads_of(sites):
    """Returns, by a store's number, the `tcgen05.ld`s whose values have all been stored by then.

    A value counts as stored once any result of it has been. Only straight code is followed.
    """
    sources, unstored, found = {}, {}, {}
    for site in sites:
        instruction = site.instruction
        used = set().union(*(sources.get(each.name, ()) for each in inputs_of(instruction)))
        results = [each.name for each in outputs_of(instruction)]
        sources |= dict.fromkeys(results, () if instruction.guard else used)
        if instruction.opcode in ("bra", "brx"):
            sources, unstored = {}, {}
        elif instruction.mnemonic.startswith("tcgen05.ld"):
            sources |= {each: {(site.number, each)} for each in results}
            unstored[site.number] = {(site.number, each) for each in results}
        elif re.match(r"st\.|stmatrix|tcgen05\.st", instruction.mnemonic):
            found[site.number] = {load for load, left in unstored.items() if left <= used}
            unstored = {load: left - used for load, left in unstored.items() if left - used}
    return found


def spelled(name):
    """Returns a register or a variable as the text has it, without the parser's suffix."""
    return name.name.partition("#")[0]


def guard_of(instruction):
    guard = instruction.guard
    return f"@{'!' * guard.negated}{spelled(guard)} " if guard else ""


def without(ptx, site):
    """Returns the PTX without this instruction. A test of an mbarrier succeeds at once."""
    instruction, rest = site.instruction, ""
    if instruction.opcode == "mbarrier":
        rest = f"{guard_of(instruction)}mov.pred {spelled(instruction.operands[0])}, 1;"
    return ptx[: site.start] + rest + ptx[site.end :]
