"""Emits the code that carries a condition's taint from a branch to its join (see `branches.py`)."""

from __future__ import annotations

from collections import defaultdict

from kernelgate.emulator.analysis.flow import RETURN, BasicBlock
from kernelgate.emulator.codegen.abi import Use
from kernelgate.emulator.codegen.ir import Emitter, Slot, Value
from kernelgate.emulator.sanitizer.instrument.taints import Taints


class Joins:
    def __init__(self, ir: Emitter, taints: Taints, warp: Value, frame: Value) -> None:
        self._ir = ir
        self._taints = taints
        self._warp = warp
        self._frame = frame
        # For each branch: the lanes that have passed it with a tainted condition, and have not yet
        # reached its join.
        self._under_way = {branch: Slot(ir, "u32") for branch in taints.sources.regions}
        self._joining: dict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        for branch, region in taints.sources.regions.items():
            self._under_way[branch].set(0)
            self._joining[region.join].append(branch)

    def enter(self, block: BasicBlock, mask: Value) -> None:
        """Taints the results of the regions that join at `block`, before its first instruction."""
        for branch in self._joining[block]:
            slot = self._under_way[branch]
            lanes = slot.get() & mask
            with self._ir.unless(lanes.equals(0)):
                slot.set(slot.get() & ~mask)
                self._taint_results(branch, lanes)

    def leave(self, block: BasicBlock, mask: Value) -> None:
        """Handles a tainted branch condition, after the block's last instruction.

        A branch with a region records the tainted lanes, and any other branch reports a use. If the
        block returns, the regions that join at the return taint their results.
        """
        if block in self._under_way:
            if (lanes := self._taints.lanes(block.condition, mask)) is not None:
                self._under_way[block].set(self._under_way[block].get() | lanes)
        elif block.branch:
            self._taints.forbid(block.condition, Use.BRANCH, block.branch, self._warp, mask)
        if RETURN not in block.successors:
            return
        for branch in self._joining[RETURN]:
            lanes = self._under_way[branch].get() & mask
            with self._ir.unless(lanes.equals(0)):
                self._taint_results(branch, lanes)

    def _taint_results(self, branch: BasicBlock, lanes: Value) -> None:
        region = self._taints.sources.regions[branch]
        for register in sorted(region.registers, key=lambda each: each.name):
            self._taints.add(register, lanes)
        for start, size in sorted(region.frame_parts):
            self._ir.call("kg_taint_frame", "void", self._warp, lanes, self._frame + start, size)
