"""Generates one instruction's memory access. Every access is checked against what it may reach.

Common access patterns are tested and performed inline. The runtime's `memory.c` handles the other
patterns and any access that fails the inline test, which is how the runtime gets to see a fault.
"""

from __future__ import annotations

from collections.abc import Sequence

from kernelgate.emulator.analysis import affine
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.abi import Space, Use, Wrapping
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import ALL_LANES, WARP, Slot, Value
from kernelgate.emulator.codegen.registers import RegisterValue
from kernelgate.emulator.errors import LackingError
from kernelgate.emulator.ptx.model import Address, Named, Operand
from kernelgate.emulator.sanitizer.instrument.accesses import AccessInstrumentation
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn
from kernelgate.emulator.sanitizer.instrument.taints import Taint

_SPACES = {
    **dict.fromkeys(("global", "const", "param", "param::entry", "param::func"), Space.GLOBAL),
    **dict.fromkeys(("shared", "shared::cta", "shared::cluster"), Space.SHARED),
    "local": Space.LOCAL,
}
# A load whose lanes lie within this many elements reads the whole span, and then shuffles each
# lane's element into place.
_WIDEST_SPAN = 2 * WARP


def generic_of_shared(insn: InsnContext, address: Value) -> Value:
    """Converts a shared address, in any block of the cluster, to a generic address."""
    start = insn.field("shared", "u64")
    if insn.function.tables.layout.uses_clusters:
        start -= insn.field("rank_offset", "u32").to("u64")
    return address.to("u64") + start


def generic_address(insn: InstrumentedInsn, which: int | Operand, space: str) -> Value:
    """Returns an address operand as a generic address, whose bounds the runtime must check."""
    operand = insn.operand(which)
    if not isinstance(operand, Address) or not operand.base:
        raise insn.damaged()
    insn.function.taints.forbid(operand.base, Use.ADDRESS, insn.instruction, insn.warp, insn.mask)
    address = insn.held(operand.base).whole + operand.offset
    named = insn.function.symbols.variable(operand.base.name)
    if _SPACES.get(space) is Space.SHARED or (named and named.space == "shared"):
        return generic_of_shared(insn, address.to("u32"))
    return address.to("u64")


class Access:
    """A memory access in which each thread reads or writes `count` elements of `size` bytes."""

    def __init__(
        self,
        insn: InstrumentedInsn,
        which: int | Operand,
        size: int,
        count: int = 1,
        space: str | None = None,
    ) -> None:
        """Resolves the address. Pass `space` if the instruction names several state spaces."""
        self._insn = insn
        self._ir = insn.ir
        self._size = size
        self._count = count
        self._mask = insn.mask
        operand = insn.operand(which)
        space = insn.take(*_SPACES) if space is None else space
        if not isinstance(operand, Address) or size * count > abi.WIDEST_ACCESS:
            raise insn.damaged()
        self.space, self._address = self._resolve(operand, space)
        if self.space is Space.SHARED and insn.function.tables.layout.uses_clusters:
            self._leave_rank_out(reaches_others=space == "shared::cluster")
            space = space if self.space is Space.SHARED else ""
        known = self._address.affine
        self._offsets = known.offsets * (WARP // len(known.lanes)) if known else ()
        if known and not all(abs(offset) < 2**30 for offset in self._offsets):
            self._address = RegisterValue(None, self._address.whole)
            self._offsets = ()
        self._low = min(self._offsets, default=0)
        self._span = max(self._offsets, default=0) - self._low + size * count
        self.instrumentation = AccessInstrumentation(
            insn, operand, self.space, space, size * count, count
        )
        tables = insn.function.tables
        self._slot = tables.ranges
        if self.space is Space.GLOBAL or self.instrumentation.is_on:
            tables.ranges += 1
        self._is_parameter = self._is_within_parameters(operand, space)

    def _resolve(self, operand: Address, space: str) -> tuple[Space, RegisterValue]:
        insn = self._insn
        base = operand.base
        found = _SPACES.get(space, Space.GLOBAL)
        symbols = insn.function.symbols
        held = (
            insn.held(base)
            if base
            else RegisterValue(affine.constant(64, 0), self._ir.constant("u64", 0))
        )
        variable = symbols.variable(base.name) if isinstance(base, Named) else None
        # A function's parameters, and the arguments of any call, are in local memory.
        if variable and variable.name in symbols.frame.offsets:
            found = Space.LOCAL
        elif variable and variable.space == "shared":
            found = Space.SHARED
        elif space.startswith("param") and not symbols.in_kernel:
            found = Space.LOCAL
        if held.value.bits < (64 if found is Space.GLOBAL else 32):
            raise LackingError(f"{insn.instruction.mnemonic} with a short address")
        return found, held.truncated(64 if found is Space.GLOBAL else 32).plus(operand.offset)

    def _leave_rank_out(self, reaches_others: bool) -> None:
        insn, address = self._insn, self._address
        if reaches_others:
            self.space = Space.GLOBAL
            self._address = RegisterValue(None, generic_of_shared(insn, address.whole))
        else:
            known = affine.add(address.affine, affine.uniform(32, -abi.RANK_STRIDE))
            value = address.value if known else address.whole
            self._address = RegisterValue(known, value - insn.field("rank_offset", "u32"))

    def _is_within_parameters(self, operand: Address, space: str) -> bool:
        symbols, base = self._insn.function.symbols, operand.base
        if not (space and isinstance(base, Named) and symbols.is_kernel_parameter(base.name)):
            return False
        start = self._insn.function.tables.layout.parameters[base.name]
        return symbols.holds_parameter(start + operand.offset, self._span)

    @property
    def _is_regular(self) -> bool:
        """Returns whether all lanes are aligned whenever the first lane is."""
        whole = self._size * self._count
        return bool(self._offsets) and not any(offset % whole for offset in self._offsets)

    @property
    def _is_contiguous(self) -> bool:
        return self._offsets == tuple(lane * self._size * self._count for lane in range(WARP))

    @property
    def addresses(self) -> Value:
        return self._address.whole

    def redirect(self, addresses: Value, lanes: int | Value) -> None:
        """Makes `lanes` access `addresses` for the warp, whichever lanes are active."""
        self._address = RegisterValue(None, addresses)
        self._offsets = ()
        self._low = 0
        self._span = self._size * self._count
        self._mask = self._mask.like(lanes)
        self._is_parameter = False

    def taints(self) -> list[Taint | None]:
        """Returns the taint of each element that `load` is about to return."""
        self.instrumentation.check_address(self._mask)
        if not (self.instrumentation.is_on or self.instrumentation.is_on_the_stack):
            return [None] * self._count
        start = self._call(self.instrumentation.load_check, "ptr")
        computed = start + abi.Taints.computed.offset
        if affine.is_uniform(self._address.affine):
            start += self._mask.intrinsic("cttz", flag=True)
        lanes = 1 if affine.is_uniform(self._address.affine) else WARP
        loaded = [
            Taint((start + at * WARP).load("u8", lanes), (computed + 4 * at).load("u32"))
            for at in range(self._count)
        ]
        return self.instrumentation.with_address(loaded)

    def load(self, volatile: bool = False) -> list[Value]:
        kind = f"u{self._size * 8}"
        size = self._size
        ir = self._ir
        if self._is_parameter:
            start = self._address.value.cast("inttoptr", "ptr")
            return [(start + at * size).load(kind) for at in range(self._count)]
        uniform = affine.is_uniform(self._address.affine)
        short = self._count == 1 and self._is_regular and self._span <= _WIDEST_SPAN * size
        if not uniform and not short:
            start = self._call(f"kg_load_{size}x{self._count}", "ptr")
            return [(start + at * size * WARP).load(kind, WARP) for at in range(self._count)]
        fits, direct = self._test()
        found = Slot(ir, "ptr")
        found.set(direct)
        with ir.unless(fits):
            found.set(self._call("kg_load_span", "ptr"))
        start = found.get()
        if self._span == size * self._count:
            # One load reads all the elements, since a flag and the value beside it must be read
            # together.
            whole = start.load(kind, self._count, volatile)
            return [whole.lane(at) for at in range(self._count)]
        span = start.load(kind, self._span // size, volatile)
        if self._is_contiguous:
            return [span]
        return [span.permuted([(offset - self._low) // size for offset in self._offsets])]

    def store(self, values: Sequence[Value], taints: Sequence[Taint | None]) -> None:
        self.instrumentation.prepare_store(taints, self._mask)
        if self.instrumentation.is_on_the_stack:
            self._call("kg_sanitize_stack_store", "void")
        ir = self._ir
        after = self._ir.fresh("l")
        if self._count == 1 and self._is_contiguous and not self.instrumentation.is_on:
            fits, direct = self._test()
            whole = ir.fresh("l")
            otherwise = ir.fresh("l")
            ir.branch(fits & self._mask.equals(ALL_LANES), whole, otherwise, likely=True)
            ir.place(whole)
            direct.store(values[0].splat())
            ir.jump(after)
            ir.place(otherwise)
        self._insn.spill(*values)
        if self._count == 1 and self.instrumentation.is_on:
            self._call(f"kg_sanitize_store_{self._size}", "void", self._insn.scratch("data"))
        else:
            self._call(f"kg_store_{self._size}x{self._count}", "void")
        ir.jump(after)
        ir.place(after)

    def copy_to(self, target: Access, sizes: Value) -> None:
        """Copies to `target` for `cp.async`.

        Each lane reads `sizes` bytes and zero-fills the rest.
        """
        self.instrumentation.check_address(self._mask)
        self._insn.spill(sizes)
        self._call("kg_fetch_rows", "void")
        target.instrumentation.prepare_copy(self._mask)
        target._call("kg_put_rows", "void")

    def prepare_atomic(self, taints: Sequence[Taint | None], replaces: bool) -> Value:
        """Checks an atomic access, and returns a pointer to the active lanes' host addresses."""
        self.instrumentation.prepare_store(taints, self._mask)
        if not self.instrumentation.is_on:
            return self._call("kg_resolve", "ptr")
        self._call("kg_sanitize_atomic", "void", int(replaces))
        return self._insn.scratch("addresses")

    def _test(self) -> tuple[Value, Value]:
        """Emits the inline check of bounds and alignment on the whole warp's span.

        Returns whether the span is accessible, inactive lanes included, and a pointer to its start.
        """
        insn, address = self._insn, self._address
        first = address.value + self._low
        fits = (first & self._size * self._count - 1).equals(0)
        if self.space is Space.GLOBAL:
            known = insn.field("known") + self._slot * abi.KnownRange.SIZE
            choices = (known + abi.KnownRange.choices.offset).load("u64")
            fits &= first - (known + abi.KnownRange.first.offset).load("u64") < choices
            if address.affine and address.affine.widened and address.narrow is not None:
                offsets, signed, _ = address.affine.widened
                lowest = address.narrow + (min(offsets) + (2**31 if signed else 0))
                fits &= lowest <= affine.ones(32) - (max(offsets) - min(offsets))
            return fits, first.cast("inttoptr", "ptr")
        window = self.space.name.lower()
        size = first.like(WARP * insn.function.tables.layout.local)
        size = insn.field("shared_size", "u32") if self.space is Space.SHARED else size
        start, end = self.instrumentation.shared_part
        fits &= (first >= start) & (first.to("u64") + self._span <= size.min(end).to("u64"))
        return fits, insn.field(window) + first.to("u64")

    def _call(self, function: str, result: str, *more: int | Value) -> Value:
        insn, address, ir = self._insn, self._address, self._ir
        if not self._offsets:
            insn.scratch("addresses").store(address.value.to("u64").splat())
        first = address.value.to("u64") if self._offsets else ir.constant("u64", 0)
        narrow = 0 if address.narrow is None else address.narrow
        return ir.call(
            function, result, insn.warp, self._describe(), first, narrow, self._mask, *more
        )

    def _describe(self) -> Value:
        """Returns a pointer to a constant that describes the access to the runtime."""
        tables, known = self._insn.function.tables, self._address.affine
        offsets = self._offsets
        wrapping = Wrapping.NONE
        scale = 1
        if known and known.widened:
            offsets, signed, scale = known.widened
            wrapping = Wrapping.SIGNED if signed else Wrapping.UNSIGNED
        description = abi.Access(
            offsets=tables.array("i32", offsets) if offsets else "null",
            scale=scale,
            low=self._low,
            span=self._span,
            number=self._insn.number,
            slot=self._slot,
            space=self.space,
            size=self._size * self._count,
            wrapping=wrapping,
            regular=self._is_regular,
            contiguous=self._is_contiguous,
            **self.instrumentation.fields(self._offsets),
        )
        return self._insn.pointer_to(description)
