"""Instruments one memory access: emits its inline checks, and describes it to the runtime."""

from __future__ import annotations

from collections.abc import Sequence

from kernelgate.emulator.analysis.opcodes import inputs_of, traits_of
from kernelgate.emulator.analysis.traits import Operation
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.abi import Space, Strength, Use
from kernelgate.emulator.codegen.ir import ALL_LANES, WARP, Value
from kernelgate.emulator.ptx.model import Address
from kernelgate.emulator.sanitizer.instrument.analyses.plan import ANYWHERE
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn
from kernelgate.emulator.sanitizer.instrument.taints import Taint, all_of


class AccessInstrumentation:
    """The instrumentation of one memory access.

    `named` is the state space that the instruction names, and is empty for a generic access.
    """

    def __init__(
        self,
        insn: InstrumentedInsn,
        address: Address,
        space: Space,
        named: str,
        size: int,
        count: int,
    ) -> None:
        self._insn = insn
        self._address = address
        self._size = size
        self._count = count
        self._spaces = [space] if named else [Space.GLOBAL, Space.SHARED]
        plan = insn.function.plan
        is_own = space is Space.LOCAL or named.startswith(("param", "const"))
        self.is_on = plan.sanitizes and not is_own
        self.is_on_the_stack = plan.sanitizes and space is Space.LOCAL
        self.strength = plan.strength(insn.instruction)
        self.shared_part = plan.shared_behind(address) if space is Space.SHARED else ANYWHERE
        self._roots = plan.parameters_behind(address) if space is Space.GLOBAL else []
        self._is_a_lookup = plan.is_a_lookup_of_libdevice(insn.instruction)
        self._sources, self._beyond, self._is_asynchronous = 0, "null", False
        reads = traits_of(insn.instruction).operation is not Operation.STORE
        if self.is_on and reads and Space.GLOBAL in self._spaces:
            roots = [root.offset for root in self._roots[:-1]]
            insn.function.tables.inputs.update(roots or [None])

    @property
    def load_check(self) -> str:
        """The runtime's function that checks this access if it is a load."""
        if not self.is_on:
            return "kg_sanitize_stack_load"
        is_deferrable = self._spaces == [Space.SHARED] and self.strength is Strength.PLAIN
        return "kg_sanitize_shared_load" if is_deferrable else f"kg_sanitize_load_{self._size}"

    def check_address(self, mask: Value) -> None:
        insn = self._insn
        if not self._is_a_lookup:
            insn.function.taints.forbid(
                self._address.base, Use.ADDRESS, insn.instruction, insn.warp, mask
            )

    def with_address(self, taints: Sequence[Taint | None]) -> list[Taint | None]:
        """Adds the address's taint to `taints`, if the access is a table lookup in libdevice.

        Such a lookup gives a value that counts as computed from its address.
        """
        index = self._insn.function.taints.get(self._address.base) if self._is_a_lookup else None
        if index is None:
            return list(taints)
        tainted = index.differs(0)
        bits = 8 * self._size // self._count
        own = Taint(tainted.pick(index.like(all_of(bits)), 0), tainted.as_mask())
        return [
            own if each is None else Taint(each.bytes | own.bytes, each.computed | own.computed)
            for each in taints
        ]

    def prepare_store(self, taints: Sequence[Taint | None], mask: Value) -> None:
        self.check_address(mask)
        if self.is_on or self.is_on_the_stack:
            self._hand_over(self.with_address(taints))
        if not self.is_on:
            return
        function, tables = self._insn.function, self._insn.function.tables
        for space in self._spaces:
            tables.grains[space] = min(tables.grains[space], self._size)
        tables.outputs.update(root.offset for root in self._roots[:-1])
        if waits := function.plan.bypassed(function.block):
            self._beyond = tables.array("i32", [*map(tables.number_of, waits), -1])

    def _hand_over(self, taints: Sequence[Taint | None]) -> None:
        insn = self._insn
        if any(taints):
            self._sources = insn.function.taints.sources.of(inputs_of(insn.instruction))
            start = insn.scratch("taints")
            none = Taint(insn.ir.constant("u8", 0), insn.ir.constant("u32", 0))
            for at, taint in enumerate(each or none for each in taints):
                (start + at * WARP).store(taint.bytes.splat())
                (start + abi.Taints.computed.offset + 4 * at).store(taint.computed)

    def prepare_copy(self, mask: Value) -> None:
        """Prepares the store of a `cp.async`, whose load has left its taints in scratch memory."""
        self.prepare_store([], mask)
        self._is_asynchronous = True
        self._sources = 1 << self._insn.function.taints.sources.origin_of(self._insn.instruction)

    def fields(self, offsets: Sequence[int]) -> dict[str, int | str]:
        """Returns the sanitizer's fields of an `abi.Access`.

        `offsets` has each lane's offset, or is empty if the offsets are not known.
        """
        function, instruction = self._insn.function, self._insn.instruction
        lanes = [(offset, 1 << lane) for lane, offset in enumerate(offsets)]
        # A dictionary keeps the last lane that it is given for each offset.
        lowest = dict(reversed(lanes))
        highest = dict(lanes)
        shared_start, shared_end = self.shared_part
        return {
            "is_sanitized": self.is_on,
            "is_asynchronous": self._is_asynchronous,
            "is_warps_sum": self.is_on and function.plan.stores_a_warps_sum(instruction),
            "strength": self.strength,
            "count": self._count,
            "origin": function.taints.sources.origin_of(instruction),
            "sources": self._sources,
            "roots": function.tables.struct_array(self._roots) if self._roots else "null",
            "shared_start": shared_start,
            "shared_end": shared_end,
            "first_lanes": sum(lowest.values()) or ALL_LANES,
            "last_lanes": sum(highest.values()) or ALL_LANES,
            "beyond": self._beyond,
        }
