"""The values of PTX's special registers, such as `%tid` and `%laneid`."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import IntEnum

from kernelgate.emulator.analysis.affine import Affine, affine, constant, ones, uniform
from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.ir import WARP, Value
from kernelgate.emulator.errors import LackingError

_LANES = range(WARP)
# The special registers whose values depend at most on the lane, and are the same in every warp.
_BY_LANE: dict[str, Callable[[int], int]] = {
    "laneid": lambda lane: lane,
    "lanemask_eq": lambda lane: 1 << lane,
    "lanemask_lt": ones,
    "lanemask_le": lambda lane: ones(lane + 1),
    "lanemask_gt": lambda lane: ~ones(lane + 1),
    "lanemask_ge": lambda lane: ~ones(lane),
    "reserved_smem_offset_begin": lambda _: 0,
    "reserved_smem_offset_0": lambda _: 0,
    "reserved_smem_offset_1": lambda _: 0,
    "reserved_smem_offset_end": lambda _: abi.RESERVED_SHARED,
    "reserved_smem_offset_cap": lambda _: abi.RESERVED_SHARED,
    "current_graph_exec": lambda _: 0,
}
_WIDE = ("gridid", "clock64", "globaltimer", "current_graph_exec")
_CLOCKS = {"clock": 0, "clock_hi": 32, "clock64": 0}
_CLOCKS |= {"globaltimer": 0, "globaltimer_lo": 0, "globaltimer_hi": 32}
_NAME = re.compile(r"%(envreg|\w+?)(?:\.([xyz])|(?<=envreg)([0-2]))?")


class Tiling(IntEnum):
    """How a block's threads fall into warps. A kernel is compiled once for each tiling in use.

    The values from 1 to 16 are row widths (`blockDim.x`) that divide a warp.
    """

    IRREGULAR = 0
    ROWS_OF_1 = 1
    ROWS_OF_2 = 2
    ROWS_OF_4 = 4
    ROWS_OF_8 = 8
    ROWS_OF_16 = 16
    # Each warp lies within one row.
    ALONG_ROWS = 32

    @classmethod
    def of(cls, block: tuple[int, ...]) -> Tiling:
        x, y, z = block
        if x % WARP == 0 or y == z == 1:
            return cls.ALONG_ROWS
        return cls(x) if WARP % x == 0 and (z == 1 or x * y % WARP == 0) else cls.IRREGULAR


def _parse(name: str) -> tuple[str, int]:
    found = _NAME.fullmatch(name)
    if not found:
        raise LackingError(f"the special register or variable {name}")
    return found[1], "xyz".find(found[2]) if found[2] else int(found[3] or 0)


def special_affine(name: str, tiling: Tiling) -> Affine | None:
    name, axis = _parse(name)
    bits = 64 if name in _WIDE else 1 if name == "is_explicit_cluster" else 32
    if name in _BY_LANE:
        return affine(bits, 0, map(_BY_LANE[name], _LANES))
    narrow = Tiling.IRREGULAR < tiling < Tiling.ALONG_ROWS
    if name == "ntid":
        return constant(32, tiling) if narrow and not axis else uniform(32, ones(11))
    if name != "tid":
        return uniform(bits, ones(31) if name in ("ctaid", "nctaid") else -1)
    if tiling is Tiling.IRREGULAR:
        return None
    if axis == 0:
        return affine(32, 0 if narrow else ones(10) & -WARP, (lane % tiling for lane in _LANES))
    rows = WARP // tiling if axis == 1 else 1
    return affine(32, ones(10) & -rows, (lane * rows // WARP for lane in _LANES))


def special_value(name: str, tiling: Tiling, warp: Value) -> Value:
    """Returns a special register's value. For an affine register, returns lane 0's value alone."""
    known = special_affine(name, tiling)
    if known and not known.unknown:
        return warp.ir.constant(f"u{known.bits}", known.lanes[0])
    name, axis = _parse(name)
    if name == "tid":
        row = (warp + abi.Warp.tid.offset).load("ptr") + axis * abi.MAX_THREADS * 4
        return row.load("u32", 1 if known else WARP)
    if name == "warpid":
        return (warp + abi.Warp.index.offset).load("u32")
    kind = f"u{known.bits if known else 32}"
    if name in _CLOCKS:
        return (warp.ir.call("kg_nanoseconds", "u64") >> _CLOCKS[name]).to(kind)
    return _of_block((warp + abi.Warp.specials.offset).load("ptr"), name, axis).to(kind)


def _of_block(specials: Value, name: str, axis: int) -> Value:
    def get(name: str, axis: int = axis) -> Value:
        return _of_block(specials, name, axis)

    match name:
        case "clusterid" | "nclusterid":
            return get(name.replace("cluster", "cta")) / get("cluster_nctaid")
        case "cluster_ctaid":
            return get("ctaid") - get("clusterid") * get("cluster_nctaid")
        case "cluster_nctarank":
            return get("cluster_nctaid", 0) * get("cluster_nctaid", 1) * get("cluster_nctaid", 2)
        case "cluster_ctarank":
            x, y, z = (get("cluster_ctaid", each) for each in range(3))
            return (z * get("cluster_nctaid", 1) + y) * get("cluster_nctaid", 0) + x
        case "aggr_smem_size":
            return get("total_smem_size") + abi.RESERVED_SHARED
    if name not in abi.Specials.FIELDS:
        raise LackingError(f"%{name}")
    field = specials + (abi.Specials.FIELDS[name].offset + 4 * axis)
    return field.load("u64" if name in _WIDE else "u32")
