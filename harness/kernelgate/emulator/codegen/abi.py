"""The layouts and constants that generated code shares with the runtime.

`runtime/warp.h` explains each field. The runtime is compiled with a static assertion of each offset
and number here.
"""

import ctypes
from collections.abc import Iterator
from ctypes import c_int64, c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum

from kernelgate.emulator.codegen.ir import WARP

MAX_THREADS = 1024
# The most bytes that one thread loads or stores at once.
WIDEST_ACCESS = 32
MAX_ELEMENTS = 8
# How many loads the sanitizer tells apart as the origins of a value.
ORIGINS = 64
# MAX_WORDS is the number of registers that fit in the scratch memory. RANK_STRIDE is the distance
# between the shared memories of consecutive blocks in a cluster.
MAX_WORDS, RANK_STRIDE = 136, 2**24
# The address root (see `sanitizer/instrument/roots.py`) of the module's first variable. Lower roots
# are offsets of kernel parameters.
FIRST_VARIABLE = 2**20
# The number of bytes at the start of shared memory that CUDA reserves for itself.
RESERVED_SHARED = 1024


class Space(IntEnum):
    """A state space.

    GLOBAL covers everything that has a host address, generic addresses included.
    """

    GLOBAL = 0
    SHARED = 1
    LOCAL = 2


class Wrapping(IntEnum):
    NONE = 0
    UNSIGNED = 1
    SIGNED = 2


class Collective(IntEnum):
    """A kind of warp collective. Threads synchronise only at collectives of the same kind."""

    SYNC = 0
    SHUFFLE = 1
    VOTE = 2
    MATCH = 3
    REDUCE = 4


class Strength(IntEnum):
    PLAIN = 0
    VOLATILE = 1
    ATOMIC = 2
    SIGNAL = 3


class Use(IntEnum):
    """A use that an uninitialised value must not reach."""

    RESULT = 0
    ADDRESS = 1
    BRANCH = 2


# These enumerations count from zero, as their counterparts in `warp.h` do.
Format = IntEnum(
    "Format", "F16 BF16 TF32 E4M3 E5M2 E3M2 E2M3 E2M1_IN_A_BYTE E2M1 S8 U8 S4 U4", start=0
)
Reduction = IntEnum("Reduction", "NONE ADD MIN MAX INC DEC AND OR XOR", start=0)
Pending = IntEnum("Pending", "COPY STORE PRODUCT", start=0)
Kind = IntEnum("Kind", "F16 TF32 F8F6F4 I8 F4", start=0)


class Rounded(IntEnum):
    ADD = 0
    MUL = 1
    FMA = 2
    DIV = 3
    SQRT = 4


class Direction(IntEnum):
    RZ = 0
    RM = 1
    RP = 2


class Taints(ctypes.Structure):
    _fields_ = (
        ("bytes", c_uint8 * (WARP * MAX_ELEMENTS)),
        ("computed", c_uint32 * MAX_ELEMENTS),
    )


class Scratch(ctypes.Structure):
    _fields_ = (
        ("data", c_uint8 * (WARP * WIDEST_ACCESS)),
        ("addresses", c_uint64 * WARP),
        ("words", c_uint32 * (WARP * MAX_WORDS)),
        ("rows", c_uint8 * (WARP * WIDEST_ACCESS)),
        ("taints", Taints),
    )


class Specials(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32 * 3) for name in ("ctaid", "nctaid", "ntid", "cluster_nctaid")),
        ("envreg", c_uint32 * 3),
        *((name, c_uint32) for name in ("smid", "nsmid", "nwarpid", "is_explicit_cluster")),
        *((name, c_uint32) for name in ("dynamic_smem_size", "total_smem_size")),
        ("gridid", c_uint64),
    )


class KnownRange(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("first", "choices", "start", "size"))


class Warp(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("scratch", "shared", "local", "parameters", "variables")),
        *((name, c_void_p) for name in ("known", "covered", "specials", "tid")),
        ("fuel", c_int64),
        *((name, c_uint32) for name in ("mine", "alive", "shared_size", "index", "rank_offset")),
    )


class TensorMap(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("address", "unused")),
        ("strides", c_uint64 * 4),
        *((name, c_uint32 * 5) for name in ("sizes", "box", "steps")),
        *((name, c_uint8) for name in ("last_axis", "type", "interleave", "swizzle", "fills_nans")),
    )


def assertions() -> Iterator[str]:
    """Yields the C conditions that hold if the runtime's layouts and numbers match this file."""
    for record in (Taints, Scratch, Specials, KnownRange, Warp, TensorMap):
        for name, *_ in record._fields_:
            yield f"offsetof({record.__name__}, {name}) == {getattr(record, name).offset}"
    yield f"sizeof(KnownRange) == {ctypes.sizeof(KnownRange)}"
    yield f"MAX_THREADS == {MAX_THREADS} && ORIGINS == {ORIGINS}"
    yield f"FIRST_VARIABLE == {FIRST_VARIABLE} && sizeof(TensorMap) == 128"
    yield f"MAX_WORDS == {MAX_WORDS} && RANK_STRIDE == {RANK_STRIDE}"
    of_products = Format, Reduction, Pending, Kind
    for numbers in (Space, Wrapping, Collective, Strength, Use, Rounded, Direction, *of_products):
        for number in numbers:
            yield f"{numbers.__name__.upper()}_{number.name} == {number.value}"
