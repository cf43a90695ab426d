"""Finds the routines and variables that one kernel can reach, and lays the variables out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernelgate.emulator.analysis.opcodes import traits_of
from kernelgate.emulator.analysis.polling import may_poll
from kernelgate.emulator.analysis.traits import Control
from kernelgate.emulator.codegen.abi import RESERVED_SHARED
from kernelgate.emulator.codegen.structs import round_up
from kernelgate.emulator.errors import BadPtxError, LackingError, check_size
from kernelgate.emulator.ptx.model import Instruction, Named, Operands, Routine, Variable, leaves
from kernelgate.emulator.ptx.module import PtxModule, undefined

MAX_INSTRUCTIONS = 200_000
MAX_PARAMETER_BYTES = 2**16
_MAX_SHARED = _MAX_LOCAL = 2**20
# If calls may be recursive, a thread gets this many bytes beyond one frame for each function.
_RECURSION_STACK = 2**15
FRAME_ALIGNMENT = 16
# The name that stands for the callee of an indirect call.
_INDIRECT = ""
# The functions that the runtime supplies, each as `kg_NAME`.
BUILT_IN = ("vprintf", "__assertfail", "malloc", "free")


def place(variables: Iterable[Variable], start: int = 0, least: int = 1) -> tuple[list[int], int]:
    """Lays variables out in order, and returns their offsets and the end of the last one."""
    offsets = []
    for variable in variables:
        offsets.append(round_up(start, max(variable.alignment, least)))
        start = offsets[-1] + variable.size
    return offsets, start


def callee_of(call: Instruction) -> Named | None:
    """Returns the function that a call names, or None for an indirect call."""
    first = next((each for each in call.operands if not isinstance(each, Operands)), None)
    return first if isinstance(first, Named) else None


def _reaches_other_blocks(instruction: Instruction) -> bool:
    """Returns whether the instruction involves other blocks of the cluster.

    `.shared::cluster` does not count, since a tensor copy names it for its own block's memory too.
    """
    return traits_of(instruction).spans_cluster or any(
        each.startswith("multicast") or each == "cta_group::2" for each in instruction.modifiers
    )


@dataclass(frozen=True)
class Frame:
    """A function's part of a thread's local memory. Its results and parameters come first."""

    offsets: dict[str, int]
    size: int


class SharedVariable(NamedTuple):
    name: str
    start: int
    # The size in bytes, or None for dynamic shared memory, whose size the launch gives.
    size: int | None


class KernelLayout:
    def __init__(self, module: PtxModule, kernel: str) -> None:
        self.module = module
        self.kernel = module.routine(kernel)
        if not self.kernel.is_kernel:
            raise BadPtxError("this is no kernel", kernel)
        self.routines = {kernel: self.kernel}
        # `outer` has the module's variables that the kernel names. `pointed_to` has the functions
        # that an indirect call may reach.
        self.outer: dict[str, Variable] = {}
        self.pointed_to: dict[str, None] = {}
        self.instructions: list[Instruction] = []
        self._calls: dict[str, set[str]] = {}
        self._reach_all()
        self.globals = [v.name for v in self.outer.values() if v.space in ("global", "const")]
        offsets, self.parameter_bytes = place(self.kernel.parameters)
        self.parameters = {
            v.name: at for v, at in zip(self.kernel.parameters, offsets, strict=True)
        }
        check_size("bytes of parameters", self.parameter_bytes, MAX_PARAMETER_BYTES)
        self.uses_clusters = any(map(_reaches_other_blocks, self.instructions))
        # Whether any routine has an instruction by which a loop may wait for another thread.
        self.polls = any(map(may_poll, self.instructions))
        self._place_shared()
        self._place_frames()

    def _reach_all(self) -> None:
        while True:
            while unread := [r for name, r in self.routines.items() if name not in self._calls]:
                for routine in unread:
                    self._read(routine)
            if not any(_INDIRECT in calls for calls in self._calls.values()):
                return
            # Another kernel may have made the object whose virtual function this kernel calls.
            for name in self.module.routines_with_address():
                self._reach_routine(name, pointed_to=True)
            if self.routines.keys() == self._calls.keys():
                return

    def _reach_routine(self, name: str, pointed_to: bool) -> None:
        if name not in self.routines:
            routine = self.module.routine(name)
            if routine.is_kernel:
                raise LackingError("launches from device code")
            self.routines[name] = routine
        if pointed_to:
            self.pointed_to[name] = None

    def _read(self, routine: Routine) -> None:
        name = next(name for name, each in self.routines.items() if each is routine)
        calls = self._calls[name] = set()
        self.instructions += routine.instructions
        check_size("instructions", len(self.instructions), MAX_INSTRUCTIONS)
        for instruction in routine.instructions:
            if traits_of(instruction).control is Control.CALLS:
                callee = callee_of(instruction)
                calls.add(callee.name if callee else _INDIRECT)
                if callee and self.module.has_routine(callee.name):
                    self._reach_routine(callee.name, pointed_to=False)
                elif callee and callee.name not in BUILT_IN:
                    raise undefined(callee.name)
            for leaf in (each for operand in instruction.operands for each in leaves(operand)):
                outer = isinstance(leaf, Named) and leaf.name not in routine.variables
                if isinstance(leaf, Named) and outer and self.module.has_variable(leaf.name):
                    variable = self.outer[leaf.name] = self.module.variable(leaf.name)
                    if variable.external and variable.space != "shared":
                        raise undefined(leaf.name)

    def _place_shared(self) -> None:
        own = [v for routine in self.routines.values() for v in routine.variables.values()]
        if any(variable.space in ("global", "const") for variable in own):
            raise LackingError("a global variable that is declared within a function")
        self._all_shared = shared = [v for v in (*own, *self.outer.values()) if v.space == "shared"]
        static = [variable for variable in shared if not variable.external]
        offsets, end = place(static, RESERVED_SHARED)
        dynamic = [variable.alignment for variable in shared if variable.external]
        self.dynamic_shared = round_up(end, max([16, *dynamic])) if dynamic else end
        check_size("bytes of shared memory", self.dynamic_shared, _MAX_SHARED)
        # Variables are keyed by identity, since two functions may declare the same name.
        self._shared = {id(variable): at for variable, at in zip(static, offsets, strict=True)}

    def shared_offset(self, variable: Variable) -> int:
        return self._shared.get(id(variable), self.dynamic_shared)

    def shared_variables(self) -> list[SharedVariable]:
        return [
            SharedVariable(
                each.name, self.shared_offset(each), None if each.external else each.size
            )
            for each in self._all_shared
        ]

    def _place_frames(self) -> None:
        local = {
            name: [
                variable
                for variable in routine.variables.values()
                if variable.space in ("local", "param")
                and not (routine.is_kernel and variable.name in self.parameters)
            ]
            for name, routine in self.routines.items()
        }
        self.frame_alignment = unit = max(
            [FRAME_ALIGNMENT, *(each.alignment for found in local.values() for each in found)]
        )
        self.frames = {}
        for name, variables in local.items():
            offsets, end = place(variables, least=FRAME_ALIGNMENT)
            names = (variable.name for variable in variables)
            self.frames[name] = Frame(dict(zip(names, offsets, strict=True)), round_up(end, unit))
        # A built-in function's frame holds its arguments.
        extra = 128 if any(self._calls.values()) else 0
        if self._recurs():
            extra = _RECURSION_STACK
        self.local = round_up(sum(frame.size for frame in self.frames.values()) + extra, unit)
        check_size("bytes of local memory", self.local, _MAX_LOCAL)

    def _recurs(self) -> bool:
        left = {name: set(calls) for name, calls in self._calls.items()}
        while ends := [name for name, calls in left.items() if not calls & {_INDIRECT, *left}]:
            for name in ends:
                del left[name]
        return bool(left)
