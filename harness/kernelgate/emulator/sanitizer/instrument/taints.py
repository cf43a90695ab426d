"""Tracks which bytes of each register are uninitialised, with MemorySanitizer-style shadow values.

A register's shadow is called its taint. A taint has a byte for each lane, and in that byte a bit
for each of the register's bytes. None stands for a taint that is known to be zero. Only registers
that a loaded value can reach have a taint.

A register that may hold a plain copy also has a mask of the lanes whose tainted value has been
computed with. In any other register, all lanes count as computed.
"""

from __future__ import annotations

from typing import NamedTuple

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.analysis.divergence import BlockFacts, Divergence
from kernelgate.emulator.codegen.abi import Use
from kernelgate.emulator.codegen.ir import ALL_LANES, WARP, Emitter, Slot, Value
from kernelgate.emulator.codegen.program import ProgramTables
from kernelgate.emulator.ptx.model import Instruction, Operand, Register, leaves
from kernelgate.emulator.sanitizer.instrument.analyses.moves import Moves
from kernelgate.emulator.sanitizer.instrument.analyses.sources import TaintSources


def all_of(bits: int) -> int:
    """Returns the taint that marks every byte of a register of this width."""
    return ones(min(8, -(-bits // 8)))


class Taint(NamedTuple):
    """A taint together with its computed lanes, on its way to or from memory."""

    bytes: Value
    computed: Value


class _InMemory:
    """Serves as the Slot of a taint that the runtime may change."""

    lanes = WARP

    def __init__(self, memory: Value, place: int) -> None:
        self._memory, self._offset = memory, place * WARP

    def get(self) -> Value:
        return (self._memory + self._offset).load("u8", WARP)

    def set(self, taint: Value | int) -> None:
        value = taint if isinstance(taint, Value) else self._memory.ir.constant("u8", taint)
        (self._memory + self._offset).store(value.splat())


class Taints:
    """Holds the taints of one routine's registers while its code is generated."""

    def __init__(
        self,
        ir: Emitter,
        tables: ProgramTables,
        divergence: Divergence,
        sources: TaintSources,
        moves: Moves,
    ) -> None:
        self._ir, self._tables = ir, tables
        self.sources, self.moves = sources, moves
        # The loads, as in `sources`, that a warp collective has exchanged since the basic block's
        # last access to memory. The runtime need not hear of them again.
        self.exchanged = 0
        self._held: dict[str, Value | None] = {}
        self._computed: dict[str, Value] = {}
        # The IR name of each taint that is known to be, in each lane, either zero or these bytes.
        self._wholes: dict[str, int] = {}
        self._slots: dict[str, Slot | _InMemory] = {
            name: Slot(ir, "u8", 1 if known else WARP)
            for name, known in divergence.registers.items()
            if self.sources.registers[name]
        }
        self._computed_slots = {
            name: Slot(ir, "u32") for name in self._slots if name in self.moves.copied
        }
        # `memory` holds the taints of the results of matrix products.
        self.memory = Value(ir, "%taints", "ptr")
        if sources.places:
            size = WARP * (max(sources.places.values()) + 1)
            ir.slots.append(f"{self.memory.text} = alloca [{size} x i8], align {WARP}")
        self._slots |= {name: _InMemory(self.memory, at) for name, at in sources.places.items()}
        for name in sorted(divergence.facts[0].live_in & self._slots.keys()):
            self._slots[name].set(all_of(64) if name in sources.accumulators else 0)
        for slot in self._computed_slots.values():
            slot.set(0)

    def get(self, operand: Operand | None) -> Value | None:
        register = next(leaves(operand), None)
        if not isinstance(register, Register) or not self.sources.registers[register.name]:
            return None
        if register.name not in self._held:
            self._held[register.name] = self._slots[register.name].get()
        return self._held[register.name]

    def computed(self, operand: Operand) -> Value:
        register = next(leaves(operand), None)
        name = register.name if isinstance(register, Register) else ""
        if name not in self._computed and name in self._computed_slots:
            self._computed[name] = self._computed_slots[name].get()
        return self._computed.get(name, self._ir.constant("u32", ALL_LANES))

    def set(self, register: Register, taint: Value | None, computed: Value | None) -> None:
        self._held[register.name] = taint
        if register.name in self.moves.copied:
            every = self._ir.constant("u32", ALL_LANES)
            self._computed[register.name] = every if computed is None else computed

    def note_whole(self, taint: Value, bytes_: int) -> Value:
        """Notes that a taint is either zero or `bytes_` in each lane, and returns the taint."""
        self._wholes[taint.text] = bytes_
        return taint

    def is_whole(self, taint: Value | None, bytes_: int) -> bool:
        return taint is None or self._wholes.get(taint.text) == bytes_

    def place_of(self, operand: Operand) -> int | None:
        """Returns which vector of `memory` holds an operand's taint, if any does."""
        return self.sources.places.get(operand.name) if isinstance(operand, Register) else None

    def spill(self, register: Register) -> None:
        """Leaves the taint of a product's result in `memory` alone, and marks it as computed."""
        name = register.name
        if name in self._held and name in self.sources.places:
            taint = self._held.pop(name)
            self._slots[name].set(0 if taint is None else taint)
        if name in self.moves.copied:
            self._computed[name] = self._ir.constant("u32", ALL_LANES)

    def keep(self, facts: BlockFacts, mask: Value) -> None:
        """Stores the live-out taints at the end of a block, as `RegisterFile.keep` does values."""
        for name in sorted(facts.kept & self._held.keys() & self._slots.keys()):
            slot = self._slots[name]
            taint = self._held[name]
            taint = self._ir.constant("u8", 0) if taint is None else taint
            if name in facts.blended:
                taint = mask.as_lanes().pick(taint, slot.get())
            slot.set(taint if slot.lanes > 1 else taint.lane(0))
        for name in sorted(facts.kept & self._computed.keys() & self._computed_slots.keys()):
            slot = self._computed_slots[name]
            lanes = self._computed[name]
            slot.set(lanes & mask | slot.get() & ~mask if name in facts.blended else lanes)
        self.exchanged = 0
        self._held = {}
        self._computed = {}

    def add(self, register: Register, lanes: Value) -> None:
        """Taints the whole register in `lanes`, which must not be empty, between two blocks."""
        slot = self._slots[register.name]
        every = all_of(register.bits)
        slot.set(lanes.as_lanes().pick(every, slot.get()) if slot.lanes > 1 else every)
        if computed := self._computed_slots.get(register.name):
            computed.set(computed.get() | lanes)

    def lanes(self, operand: Operand | None, mask: Value) -> Value | None:
        """Returns the lanes of `mask` in which the operand is tainted, or None for no taint."""
        taint = self.get(operand)
        return None if taint is None else taint.differs(0).as_mask() & mask

    def forbid(
        self, operand: Operand | None, use: Use, at: Instruction, warp: Value, mask: Value
    ) -> None:
        if operand is None or (lanes := self.lanes(operand, mask)) is None:
            return
        with self._ir.unless(lanes.equals(0)):
            sources = self._ir.constant("u64", self.sources.of([operand]))
            arguments = lanes, self._tables.number_of(at), use, sources
            self._ir.call("kg_undefined", "void", warp, *arguments)
