"""Extends the context of one instruction with the sanitizer's view of that instruction."""

from __future__ import annotations

from typing import Protocol

from kernelgate.emulator.analysis.affine import Affine
from kernelgate.emulator.analysis.opcodes import traits_of
from kernelgate.emulator.analysis.traits import Control
from kernelgate.emulator.codegen.insn import FunctionContext, InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.ptx.model import Address, Instruction, Operand, Register, leaves
from kernelgate.emulator.sanitizer.instrument.analyses.plan import AccessPlan
from kernelgate.emulator.sanitizer.instrument.taints import Taint, Taints


class InstrumentedFunction(FunctionContext, Protocol):
    """The state of a function, with what the sanitizer knows of its accesses and registers."""

    plan: AccessPlan
    taints: Taints


class InstrumentedInsn(InsnContext):
    """An instruction with the taints of its operands, which `taints.py` explains.

    An instruction that moves values between lanes or through memory sets the taints of its results
    itself. Any other leaves them to `propagation.py`, and its translator needs only InsnContext.
    """

    function: InstrumentedFunction

    def __init__(
        self,
        instruction: Instruction,
        function: InstrumentedFunction,
        result: tuple[Affine | None, bool],
    ) -> None:
        super().__init__(instruction, function, result)
        self._taints: dict[str, tuple[Value | None, Value | None]] = {}
        self._in_memory: set[str] = set()

    def finish(self) -> None:
        super().finish()
        calls = traits_of(self.instruction).control is Control.CALLS
        if calls or any(isinstance(each, Address) for each in self.instruction.operands):
            self.function.taints.exchanged = 0
        for register, _ in self._writes:
            if register.name in self._in_memory:
                continue
            taint, computed = self._taints.get(register.name, (None, None))
            self.function.taints.set(register, taint, computed)

    def taint(self, which: int | Operand) -> Value | None:
        return self.function.taints.get(self.operand(which))

    def computed(self, which: int | Operand) -> Value:
        """Returns the lanes in which the operand, if tainted, is computed and not a plain copy."""
        return self.function.taints.computed(self.operand(which))

    def stored_taint(self, which: int | Operand) -> Taint | None:
        taint = self.taint(which)
        return None if taint is None else Taint(taint, self.computed(which))

    def set_taint(
        self, taint: Value | None, which: int | Operand = 0, computed: Value | None = None
    ) -> None:
        """Sets a result's taint. Without `computed`, the value counts as computed in all lanes."""
        for register in leaves(self.operand(which)):
            if isinstance(register, Register):
                self._taints[register.name] = taint, computed

    def leave_taint_in_memory(self, result: Register) -> None:
        """Puts the present taint of a product's result in memory, where the runtime updates it."""
        self._in_memory.add(result.name)
        self.function.taints.spill(result)

    @property
    def has_set_taints(self) -> bool:
        return bool(self._taints or self._in_memory)

    def instrument(self, function: str, *arguments: Value | int) -> None:
        """Emits a call to a sanitizer function, if all checks are on."""
        if self.function.plan.sanitizes:
            self.ir.call(function, "void", self.warp, *arguments)
