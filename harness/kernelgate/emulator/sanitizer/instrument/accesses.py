"""Instruments one memory access: emits its inline checks, and describes it to the runtime."""

from __future__ import annotations

from collections.abc import Sequence

from kernelgate.emulator.analysis.opcodes import inputs_of
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.abi import Space, Use
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import ALL_LANES, WARP, Value
from kernelgate.emulator.ptx.model import Address
from kernelgate.emulator.sanitizer.instrument.plan import ANYWHERE
from kernelgate.emulator.sanitizer.instrument.taints import Taint, all_of


class AccessInstrumentation:
    """The instrumentation of one memory access.

    `named` is the state space that the instruction names, and is empty for a generic access.
    """

    def __init__(
        self, insn: InsnContext, address: Address, space: Space, named: str, size: int, count: int
    ) -> None:
        self._insn, self._address, self._size, self._count = insn, address, size, count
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
        tainted, bits = index.differs(0), 8 * self._size // self._count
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
        tables.outputs.update(offset for offset, _ in self._roots[:-1])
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

    def fields(self, offsets: Sequence[int]) -> list[tuple[str, object]]:
        """Returns the sanitizer's fields, which end an Access of `warp.h`.

        `offsets` has each lane's offset, or is empty if the offsets are not known.
        """
        insn, tables = self._insn, self._insn.function.tables
        lanes = [(offset, 1 << lane) for lane, offset in enumerate(offsets)]
        first, last = (sum(dict(each).values()) or ALL_LANES for each in (lanes[::-1], lanes))
        roots = [number for root in self._roots for number in root]
        words = (insn.ir.constant("u32", each).text for each in (*self.shared_part, first, last))
        return [
            ("i8", int(self.is_on)),
            ("i8", int(self._is_asynchronous)),
            ("i8", int(self.is_on and insn.function.plan.stores_a_warps_sum(insn.instruction))),
            ("i8", self.strength.value),
            ("i8", self._count),
            ("i8", insn.function.taints.sources.origin_of(insn.instruction)),
            ("i64", insn.ir.constant("u64", self._sources).text),
            ("ptr", tables.array("i32", roots) if roots else "null"),
            *(("i32", each) for each in words),
            ("ptr", self._beyond),
        ]
