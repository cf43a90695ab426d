"""What a Triton kernel computes with, and so how far two of its configurations may differ."""

from __future__ import annotations

import re
from typing import NamedTuple

FLOAT32, BFLOAT16 = 2.0**-23, 2.0**-7
_TYPE = r"(?:\dx|[<(]|[:,>] |to )"
# Each float format's epsilon, which is the distance from 1 to the next number, and the pattern that
# shows the format in Triton's IR.
_EPSILONS = (
    # Loading fp8 rounds nothing, so only a conversion to it counts.
    (2.0**-2, r"tt\.fp_to_fp .*-> \S*f8E5"),
    (2.0**-3, r"tt\.fp_to_fp .*-> \S*f8E4"),
    # A conversion to integers is taken for quantisation to 8 bits.
    (BFLOAT16, rf"{_TYPE}bf16\b|arith\.fpto[su]i"),
    (2.0**-10, rf"{_TYPE}f16\b|inputPrecision = tf32\b"),
    (FLOAT32, rf"{_TYPE}f32\b"),
    (2.0**-52, rf"{_TYPE}f64\b"),
)
_FLOAT_BITS = rf"tt\.bitcast .*{_TYPE}b?f\d"
_INTEGER_ATOMIC = r"(%[\w.]+) = tt\.atomic_(?:rmw|cas) .*-> \S*i\d+"


class Arithmetic(NamedTuple):
    # The epsilon of the narrowest float format, or zero in a kernel that has only integers.
    epsilon: float
    # Whether the kernel rounds floats to integers.
    quantises: bool = False
    # Whether the kernel's integers may be the bits of floats, or depend on the order of its blocks.
    has_opaque_integers: bool = False
    # Whether the kernel has the multiplication that `tl.rand` is made of.
    is_random: bool = False


# The arithmetic to assume for a kernel whose IR is not available.
UNKNOWN = Arithmetic(BFLOAT16, quantises=True, has_opaque_integers=True)


def read(ir: str) -> Arithmetic:
    """Returns a kernel's arithmetic, read from the text of its Triton IR."""
    epsilon = next((each for each, pattern in _EPSILONS if re.search(pattern, ir)), 0.0)
    results = set(re.findall(_INTEGER_ATOMIC, ir))
    uses_order = any(re.search(rf"{re.escape(name)}(?![\w.]| =)", ir) for name in results)
    return Arithmetic(
        epsilon,
        quantises=bool(re.search(r"arith\.fpto[su]i|tt\.fp_to_fp", ir)),
        has_opaque_integers=uses_order or bool(re.search(_FLOAT_BITS, ir)),
        is_random="tt.mulhiui" in ir,
    )


def loosest(one: Arithmetic, other: Arithmetic) -> Arithmetic:
    return Arithmetic(
        max(one.epsilon, other.epsilon),
        one.quantises or other.quantises,
        one.has_opaque_integers or other.has_opaque_integers,
        one.is_random or other.is_random,
    )
