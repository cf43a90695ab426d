"""Which bytes of each register hold a value that nothing has written.

A taint has a byte for each lane, and in that a bit for each of the register's bytes. None stands
for a taint that is known to be zero. Only registers that a load can reach have one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from kernelgate.emulator.codegen.abi import COMPUTED, ORIGINS, Use
from kernelgate.emulator.codegen.divergence import BlockFacts, Divergence
from kernelgate.emulator.codegen.forms import inputs_of, outputs_of
from kernelgate.emulator.codegen.ir import WARP, Emitter, Slot, Value
from kernelgate.emulator.codegen.program import ProgramTables
from kernelgate.emulator.ptx.model import Instruction, Operand, Register, leaves
from kernelgate.emulator.sanitizer.dataflow import LOADS, settle
from kernelgate.emulator.sanitizer.plan import AccessPlan

_MOVES = ("mov", "selp", "shfl", "prmt", "cvt", "bfe", "bfi", "shl", "shr", "and", "or")
# These and a ballot pack a bit of each lane into one word, where a taint would spread too far.
_CLEANSING: tuple[str, ...] = ("atom", "bar", "barrier", "match")
# A product of padding is padding again, and which part of it is not followed.
_CLEANSING += ("mma", "wmma", "wgmma", "tcgen05", "mbarrier")


def _cleanses(instruction: Instruction) -> bool:
    return instruction.opcode in _CLEANSING or "ballot" in instruction.modifiers


class Taints:
    def __init__(
        self,
        ir: Emitter,
        tables: ProgramTables,
        instructions: Sequence[Instruction],
        divergence: Divergence,
        plan: AccessPlan,
    ) -> None:
        self._ir, self._tables, self._plan = ir, tables, plan
        # For each register, a bit for each load that it may come from.
        self._sources: dict[str, int] = defaultdict(int)
        settle(instructions, self._update)
        self._held: dict[str, Value | None] = {}
        self._slots = {
            name: Slot(ir, "u8", 1 if form else WARP)
            for name, form in divergence.registers.items()
            if self._sources[name]
        }
        for name in sorted(divergence.facts[0].live_in & self._slots.keys()):
            self._slots[name].set(0)

    def origin_of(self, instruction: Instruction) -> int:
        return self._tables.number_of(instruction) % ORIGINS

    def _update(self, instruction: Instruction) -> bool:
        found = 0
        if instruction.opcode in LOADS:
            if not self._plan.reads_the_launchs_constants(instruction):
                found = 1 << self.origin_of(instruction)
        elif not _cleanses(instruction):
            found = self.sources(inputs_of(instruction))
            found |= 1 << COMPUTED if found and instruction.opcode not in _MOVES else 0
        news = [each.name for each in outputs_of(instruction) if found & ~self._sources[each.name]]
        for name in news:
            self._sources[name] |= found
        return bool(news)

    def sources(self, operands: Sequence[Operand]) -> int:
        found = 0
        for leaf in (leaf for each in operands for leaf in leaves(each)):
            found |= self._sources[leaf.name] if isinstance(leaf, Register) else 0
        return found

    def passes_through(self, instruction: Instruction) -> bool:
        return instruction.opcode not in LOADS and not _cleanses(instruction)

    def get(self, operand: Operand | None) -> Value | None:
        register = next(leaves(operand), None)
        if not isinstance(register, Register) or not self._sources[register.name]:
            return None
        if register.name not in self._held:
            self._held[register.name] = self._slots[register.name].get()
        return self._held[register.name]

    def set(self, register: Register, taint: Value | None) -> None:
        self._held[register.name] = taint

    def keep(self, facts: BlockFacts, mask: Value) -> None:
        """At the end of a block, as the RegisterFile does."""
        for name in sorted(facts.kept & self._held.keys() & self._slots.keys()):
            slot, taint = self._slots[name], self._held[name]
            taint = self._ir.constant("u8", 0) if taint is None else taint
            if name in facts.blended:
                taint = mask.as_lanes().pick(taint, slot.get())
            slot.set(taint if slot.lanes > 1 else taint.lane(0))
        self._held = {}

    def forbid(
        self, operand: Operand | None, use: Use, at: Instruction, warp: Value, mask: Value
    ) -> None:
        if operand is None or (taint := self.get(operand)) is None:
            return
        lanes, sources = taint.differs(0).as_mask() & mask, self.sources([operand])
        with self._ir.unless(lanes.equals(0)):
            arguments = lanes, self._tables.number_of(at), use, self._ir.constant("u64", sources)
            self._ir.call("kg_undefined", "void", warp, *arguments)
