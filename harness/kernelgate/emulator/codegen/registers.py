"""Tracks the values of one function's registers and symbols while its code is generated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from kernelgate.emulator.analysis import affine
from kernelgate.emulator.analysis.affine import Affine
from kernelgate.emulator.analysis.divergence import BlockFacts, Divergence
from kernelgate.emulator.analysis.liveness import Liveness
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.ir import WARP, Emitter, Slot, Value
from kernelgate.emulator.codegen.layout import KernelLayout
from kernelgate.emulator.codegen.specials import Tiling, special_affine, special_value
from kernelgate.emulator.errors import BadPtxError
from kernelgate.emulator.ptx.model import Named, Register, Variable

# The bits of a shared address that hold the rank of its block in the cluster.
RANKS = 15 * abi.RANK_STRIDE


@dataclass(frozen=True)
class RegisterValue:
    """The IR value of a register.

    If `affine` is known, `value` is lane 0's value alone. If `affine.widened` is set, `narrow` is
    lane 0 of the 32-bit value that was widened.
    """

    affine: Affine | None
    value: Value
    narrow: Value | None = None

    @cached_property
    def whole(self) -> Value:
        """Returns the value of every lane: a vector, or a scalar if the value is uniform."""
        known, value, ir = self.affine, self.value, self.value.ir
        if not known or known.is_uniform:
            return value
        if not known.unknown:
            return ir.vector(value.kind, known.lanes)
        if not known.widened or self.narrow is None:
            return value + ir.vector(value.kind, known.offsets)
        first = self.narrow.signed if known.widened.signed else self.narrow
        each = first + ir.vector("u32", known.widened.offsets)
        return each.to("u64") * known.widened.scale + (
            value - first.to("u64") * known.widened.scale
        )

    def plus(self, number: int) -> RegisterValue:
        if not number:
            return self
        known = affine.add(self.affine, affine.constant(self.value.bits, number))
        return RegisterValue(known, self.value + number, self.narrow)

    def truncated(self, bits: int) -> RegisterValue:
        if self.value.bits == bits:
            return self
        return RegisterValue(affine.resize(self.affine, bits), self.value.to(f"u{bits}"))


class Symbols:
    """Resolves the names in one routine. A variable's name gives its address in its state space."""

    def __init__(self, layout: KernelLayout, routine: str, tiling: Tiling) -> None:
        self._layout, self._tiling = layout, tiling
        self._routine = layout.routines[routine]
        self.frame = layout.frames[routine]
        self.in_kernel = self._routine.is_kernel

    def variable(self, name: str) -> Variable | None:
        return self._routine.variables.get(name) or self._layout.outer.get(name)

    def is_kernel_parameter(self, name: str) -> bool:
        return self.in_kernel and name in self._layout.parameters

    def holds_parameter(self, offset: int, size: int) -> bool:
        return 0 <= offset <= self._layout.parameter_bytes - size

    def affine_of(self, named: Named) -> Affine | None:
        variable = self.variable(named.name)
        layout = self._layout
        if not variable:
            is_special = named.name.startswith("%")
            return special_affine(named.name, self._tiling) if is_special else affine.uniform(64)
        if variable.space == "shared":
            start = layout.shared_offset(variable) + named.offset
            return affine.affine(64, RANKS if layout.uses_clusters else 0, [start] * WARP)
        if named.name not in self.frame.offsets:
            return affine.uniform(64)
        start = self.frame.offsets[named.name] + named.offset
        unknown = 0 if self.in_kernel else affine.ones(31) & -layout.frame_alignment
        return affine.affine(64, unknown, (start + lane * layout.local for lane in range(WARP)))

    def value(self, named: Named, warp: Value, frame: Value) -> RegisterValue:
        name = named.name
        known = self.affine_of(named)
        layout = self._layout
        variable = self.variable(name)
        if name.startswith("%") and not variable:
            return RegisterValue(known, special_value(name, self._tiling, warp))
        if known and not known.unknown:
            return RegisterValue(known, warp.ir.constant("u64", known.lanes[0]))
        if variable and variable.space == "shared":
            rank = (warp + abi.Warp.rank_offset.offset).load("u32")
            start = rank.to("u64") + layout.shared_offset(variable)
        elif name in self.frame.offsets:
            start = frame.to("u64") + self.frame.offsets[name]
        elif self.is_kernel_parameter(name):
            start = (warp + abi.Warp.parameters.offset).load("u64") + layout.parameters[name]
        elif variable and name in layout.globals:
            table = (warp + abi.Warp.variables.offset).load("ptr")
            start = (table + 8 * layout.globals.index(name)).load("u64")
        elif layout.module.has_routine(name):
            start = warp.ir.constant("u64", layout.module.number_of(name))
        else:
            raise BadPtxError("this name is not declared", name)
        return RegisterValue(known, start + named.offset)


class RegisterFile:
    """Holds a function's registers: as SSA values within a block, and in Slots between blocks."""

    def __init__(self, ir: Emitter, liveness: Liveness, divergence: Divergence) -> None:
        self._affines = divergence.registers
        self._slots: dict[str, tuple[Slot, Slot | None]] = {}
        self._held: dict[str, RegisterValue] = {}
        for name, known in self._affines.items():
            slot = Slot(ir, f"u{liveness.widths[name]}", 1 if known else WARP)
            self._slots[name] = slot, Slot(ir, "u32") if known and known.widened else None
        for name in sorted(liveness.blocks[0].live_in & self._slots.keys()):
            for slot in filter(None, self._slots[name]):
                slot.set(0)

    def get(self, register: Register) -> RegisterValue:
        if register.name not in self._held:
            if register.name not in self._slots:
                raise BadPtxError("this register is read by what should write it", register.name)
            slot, narrow = self._slots[register.name]
            known = self._affines[register.name]
            self._held[register.name] = RegisterValue(
                known, slot.get(), narrow.get() if narrow else None
            )
        return self._held[register.name]

    def set(self, register: Register, held: RegisterValue) -> None:
        self._held[register.name] = held

    def keep(self, facts: BlockFacts, mask: Value) -> None:
        """Stores the live-out registers in their slots, at the end of a block."""
        active = mask.as_lanes() if facts.blended else mask
        for name in sorted(facts.kept & self._held.keys()):
            held = self._held[name]
            slot, narrow = self._slots[name]
            if name in facts.blended:
                slot.set(active.pick(held.whole, slot.get()))
            else:
                slot.set(held.value if self._affines[name] else held.whole)
            if narrow and held.narrow is not None:
                narrow.set(held.narrow)
        self._held = {}
