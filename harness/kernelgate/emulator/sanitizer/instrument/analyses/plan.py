"""What the checks need to know of each access in one routine, before its code is written.

An access's strength says what it can race with:

- PLAIN races with every other but a SIGNAL.
- VOLATILE and ATOMIC race with PLAIN. In shared memory, a VOLATILE load races with such a store.
- SIGNAL is how threads wait for one another: a load of a flag that a branch depends on, a
  compare-and-swap, and the load that prepares one. It races only with the VOLATILE store that gives
  a flag in shared memory its first value.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from kernelgate.emulator.analysis.affine import ones
from kernelgate.emulator.analysis.flow import BasicBlock, instructions_of
from kernelgate.emulator.analysis.opcodes import inputs_of, outputs_of, traits_of
from kernelgate.emulator.analysis.traits import Operation, Sync
from kernelgate.emulator.codegen.abi import FIRST_VARIABLE, Root, Strength
from kernelgate.emulator.codegen.layout import KernelLayout
from kernelgate.emulator.codegen.registers import Symbols
from kernelgate.emulator.ptx.model import Address, Instruction, Register, leaves
from kernelgate.emulator.sanitizer.instrument.analyses.dataflow import fed_by, feeding
from kernelgate.emulator.sanitizer.instrument.analyses.roots import Roots

ANYWHERE = 0, ones(32)
_ATOMIC = {"relaxed", "acquire", "release", "mmio"}
_WAITS = (Sync.BARRIER, Sync.WARP_COLLECTIVE)
_MAX_BYPASSED = 32
# The prefix of the names of the tables in libdevice, CUDA's maths library.
_LIBDEVICE = "__cudart_"


class AccessPlan:
    def __init__(
        self,
        layout: KernelLayout,
        symbols: Symbols,
        blocks: Sequence[BasicBlock],
        roots: Roots | None,
        sanitizes: bool,
    ) -> None:
        self._layout, self._symbols, self._blocks = layout, symbols, blocks
        self._instructions = instructions_of(blocks)
        self._roots, self.sanitizes = roots, sanitizes

    def parameters_behind(self, address: Address) -> list[Root]:
        """Returns the parameters and variables that an address derives from, and an end mark.

        The list is empty if the address may come from elsewhere.
        """
        found = self._roots and self._roots.of(address.base).only(int)
        if not found:
            return []
        ways = sorted(map(sorted, found.ways))
        listed = (
            Root(offset=root, ways=sum(1 << at for at, way in enumerate(ways) if root in way))
            for root in sorted(map(int, found.roots))
        )
        return [*listed, Root(offset=-1, ways=ones(len(ways)))]

    def shared_behind(self, address: Address) -> tuple[int, int]:
        """Returns the start and the end of the shared variables that an address derives from."""
        found = self._roots and self._roots.of(address.base).only(str)
        variables = filter(
            None, map(self._symbols.variable, map(str, found.roots if found else ()))
        )
        spans = [(self._layout.shared_offset(each), each) for each in variables]
        if not spans:
            return ANYWHERE
        ends = (ANYWHERE[1] if each.external else start + each.size for start, each in spans)
        return min(start for start, _ in spans), max(ends)

    def reads_the_launchs_constants(self, load: Instruction) -> bool:
        """Returns whether a load reads constant memory or a kernel parameter.

        The `.param` variables that a call passes are on the stack, and do not count.
        """
        if self._symbols.in_kernel and any(each.startswith("param") for each in load.modifiers):
            bases = (each.base for each in load.operands if isinstance(each, Address))
            return not any(base and base.name in self._symbols.frame.offsets for base in bases)
        return "const" in load.modifiers

    def is_a_lookup_of_libdevice(self, access: Instruction) -> bool:
        """Returns whether an access is one of libdevice's table lookups.

        `sin` and `cos` index tables and a local array by their argument, always within bounds.
        """
        if not self._roots or not self._libdevice_tables:
            return False
        if traits_of(access).operation not in (Operation.LOAD, Operation.STORE):
            return False
        if "local" in access.modifiers:
            return self._names_libdevice_tables
        bases = [each.base for each in access.operands if isinstance(each, Address)]
        found = self._roots.of(bases[0]).only(int) if bases else None
        return found is not None and found.roots <= set(self._libdevice_tables.values())

    @cached_property
    def _libdevice_tables(self) -> dict[str, int]:
        """Maps the name of each libdevice table to its address root."""
        roots = enumerate(self._layout.globals, FIRST_VARIABLE)
        return {name: root for root, name in roots if name.startswith(_LIBDEVICE)}

    @cached_property
    def _names_libdevice_tables(self) -> bool:
        named = (each.name for instruction in self._instructions for each in inputs_of(instruction))
        return not self._libdevice_tables.keys().isdisjoint(named)

    def strength(self, instruction: Instruction) -> Strength:
        traits = traits_of(instruction)
        modifiers = set(instruction.modifiers)
        if traits.is_atomic:
            return Strength.SIGNAL if "cas" in modifiers else Strength.ATOMIC
        if traits.operation is Operation.LOAD:
            decides = modifiers & {*_ATOMIC, "volatile", "cg", "cv"} and any(
                each.name in self._deciding for each in outputs_of(instruction)
            )
            if decides or "acquire" in modifiers or instruction.operands[1] in self._retried:
                return Strength.SIGNAL
        elif traits.operation is Operation.STORE and modifiers & {"cg", "wt"}:
            return Strength.VOLATILE
        if modifiers & _ATOMIC:
            return Strength.ATOMIC
        return Strength.VOLATILE if "volatile" in modifiers else Strength.PLAIN

    @cached_property
    def _deciding(self) -> set[str]:
        """Returns the registers that may decide a branch.

        Stores to `.param` count, since a return value may decide a branch in the caller.
        """
        names = [block.condition.name for block in self._blocks if block.condition]
        for each in self._instructions:
            if traits_of(each).operation is Operation.STORE and "param" in each.modifiers:
                names += (operand.name for operand in inputs_of(each))
        return feeding(self._instructions, names)

    @cached_property
    def _retried(self) -> set[object]:
        """Returns the addresses of the atomics that code may precede with a plain load."""
        return {
            operand
            for each in self._instructions
            if traits_of(each).is_atomic and {"cas", "min", "max"} & set(each.modifiers)
            for operand in each.operands
            if isinstance(operand, Address)
        }

    def stores_a_warps_sum(self, instruction: Instruction) -> bool:
        """Returns whether the instruction stores a float sum from a butterfly reduction.

        Such a reduction gives every lane the sum, but the last bits differ between lanes if a
        multiplication was fused in.
        """
        if traits_of(instruction).operation is not Operation.STORE:
            return False
        stored = leaves(instruction.operands[1])
        return any(isinstance(each, Register) and each.name in self._warp_sums for each in stored)

    @cached_property
    def _warp_sums(self) -> set[str]:
        all_ = self._instructions
        swapped = fed_by(all_, (each for each in all_ if "bfly" in each.modifiers))
        sums = (
            each
            for each in all_
            if traits_of(each).operation in (Operation.ADD, Operation.FUSED_MULTIPLY_ADD)
            and each.modifiers[-1].startswith(("f", "bf"))
            and any(term.name in swapped for term in inputs_of(each))
        )
        return fed_by(all_, sums)

    def bypassed(self, block: BasicBlock) -> list[Instruction]:
        """Returns the barriers and warp collectives that only some paths to `block` pass.

        Any that can run again after the block are left out.
        """
        waits, found = self._bypassed
        bits = found[block.number]
        listed = list[Instruction]()
        while bits and len(listed) < _MAX_BYPASSED:
            listed.append(waits[bits.bit_length() - 1])
            bits &= ones(bits.bit_length() - 1)
        return listed

    @cached_property
    def _bypassed(self) -> tuple[list[Instruction], list[int]]:
        """Returns the barriers and warp collectives, and each block's bit set of those bypassed.

        A function may be called again, so only those in the kernel's own body count.
        """
        waits = list[Instruction]()
        own = []
        for block in self._blocks:
            found = [
                each
                for each in block.instructions
                if self._symbols.in_kernel and traits_of(each).sync in _WAITS
            ]
            own.append(ones(len(found)) << len(waits))
            waits += found
        some = [0] * len(own)
        every = [0] + [-1] * (len(own) - 1)
        again = [0] * len(own)
        for block in self._blocks:
            for after in (each.number for each in block.successors if each.number > block.number):
                some[after] |= some[block.number] | own[block.number]
                every[after] &= every[block.number] | own[block.number]
            inside = sum(own[each.number] for each in block.loop)
            for each in block.loop:
                again[each.number] |= inside
        return waits, [s & ~e & ~a for s, e, a in zip(some, every, again, strict=True)]
