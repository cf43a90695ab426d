"""Affine analysis: what is known at compile time of how an integer varies across a warp.

Most addresses are a warp-uniform base plus a constant for each lane. Such a register is kept as
lane 0's value alone, and an access through it is one vector load. None stands for a value of which
nothing is known.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Widened(NamedTuple):
    """A term of an affine value: `scale` times a 32-bit value that was extended to 64 bits.

    The 32-bit value may wrap within the warp, and the affine offsets hold only if it does not. Lane
    0 of the 32-bit value is therefore kept too.
    """

    offsets: tuple[int, ...]
    signed: bool
    scale: int


class Affine(NamedTuple):
    """A value that equals U + lanes[n] in lane n, where U is warp-uniform.

    `unknown` is the mask of the bits that may be set in U.
    """

    bits: int
    unknown: int
    # The constant for each lane. A single entry stands for 32 equal ones.
    lanes: tuple[int, ...]
    widened: Widened | None = None

    @property
    def is_uniform(self) -> bool:
        return len(self.lanes) == 1 and not self.widened

    @property
    def constant(self) -> int | None:
        return self.lanes[0] if self.is_uniform and not self.unknown else None

    @property
    def offsets(self) -> tuple[int, ...]:
        """Returns each lane's signed distance from lane 0."""
        return tuple(signed(each - self.lanes[0], self.bits) for each in self.lanes)


def ones(bits: int) -> int:
    return (1 << bits) - 1


def signed(number: int, bits: int) -> int:
    return (number + (1 << bits - 1) & ones(bits)) - (1 << bits - 1)


def affine(bits: int, unknown: int, lanes: Iterable[int], widened: Widened | None = None) -> Affine:
    mask = ones(bits)
    kept = tuple(each & mask for each in lanes)
    return Affine(bits, unknown & mask, kept[:1] if len(set(kept)) == 1 else kept, widened)


@functools.cache
def uniform(bits: int, unknown: int = -1) -> Affine:
    return affine(bits, unknown, [0])


def constant(bits: int, number: int) -> Affine:
    return Affine(bits, 0, (number & ones(bits),))


def is_uniform(value: Affine | None) -> bool:
    return value is not None and value.is_uniform


def _from_lowest(bits: int) -> int:
    return -(bits & -bits)


def _bits_of_sum(a: int, b: int) -> int:
    return _from_lowest(a | b) & ones((a + b).bit_length()) if a & b else a | b


def _bits_of_product(a: int, b: int) -> int:
    return -((a & -a) * (b & -b)) & ones((a * b).bit_length())


def _any(numbers: Iterable[int]) -> int:
    return functools.reduce(operator.or_, numbers)


def _pairs(a: Affine, b: Affine) -> Iterable[tuple[int, int]]:
    size = max(len(a.lanes), len(b.lanes))
    return zip(a.lanes * (size // len(a.lanes)), b.lanes * (size // len(b.lanes)), strict=True)


def _disjoint(a: Affine) -> Affine | None:
    """Rewrites a value so that adding U causes no carry, or returns None if it cannot.

    Without carries, each bit can be treated on its own.
    """
    if a.widened:
        return None
    if _any(a.lanes) & a.unknown:
        least = min(a.lanes)
        a = affine(a.bits, _bits_of_sum(a.unknown, least), [each - least for each in a.lanes])
    return None if _any(a.lanes) & a.unknown else a


def add(a: Affine | None, b: Affine | None) -> Affine | None:
    if not a or not b or (a.widened and not b.is_uniform) or (b.widened and not a.is_uniform):
        return None
    lanes = (x + y for x, y in _pairs(a, b))
    return affine(a.bits, _bits_of_sum(a.unknown, b.unknown), lanes, a.widened or b.widened)


def multiply(a: Affine | None, b: Affine | None) -> Affine | None:
    if not a or not b:
        return None
    if a.constant is not None:
        a, b = b, a
    if (factor := b.constant) is not None:
        wide = a.widened and a.widened._replace(scale=signed(a.widened.scale * factor, 64))
        lanes = (each * factor for each in a.lanes)
        return affine(a.bits, _bits_of_product(a.unknown, factor), lanes, wide)
    if not (a.is_uniform and b.is_uniform):
        return None
    x, y = (_bits_of_sum(each.unknown, each.lanes[0]) for each in (a, b))
    return affine(a.bits, _bits_of_product(x, y), [0])


def negate(a: Affine | None) -> Affine | None:
    return a and multiply(a, constant(a.bits, -1))


def bitwise(how: Callable[[int, int], int], a: Affine | None, b: Affine | None) -> Affine | None:
    """Returns the affine result of a bitwise operation. `how` is `and`, `or` or `xor`."""
    a = a and _disjoint(a)
    b = b and _disjoint(b)
    if not a or not b:
        return None
    unknown = a.unknown | b.unknown
    if any(each.lanes[0] & unknown != lane & unknown for each in (a, b) for lane in each.lanes):
        return None
    lanes = [how(x, y) & ~unknown for x, y in _pairs(a, b)]
    if how is operator.and_:
        unknown &= (a.unknown | a.lanes[0]) & (b.unknown | b.lanes[0])
    return affine(a.bits, unknown, lanes)


def shift_right(a: Affine | None, amount: int, is_signed: bool) -> Affine | None:
    if not (a := a and _disjoint(a)):
        return None
    read = functools.partial(signed, bits=a.bits) if is_signed else int
    return affine(a.bits, read(a.unknown) >> amount, (read(each) >> amount for each in a.lanes))


def resize(a: Affine | None, bits: int, is_signed: bool = False) -> Affine | None:
    if not a or a.bits == bits:
        return a
    if bits < a.bits:
        return affine(bits, a.unknown, a.lanes)
    if apart := _disjoint(a):
        read = functools.partial(signed, bits=a.bits) if is_signed else int
        return affine(bits, read(apart.unknown), map(read, apart.lanes))
    if (a.bits, bits) != (32, 64):
        return None
    return affine(64, -1, a.offsets, Widened(a.offsets, is_signed, 1))


def join(a: Affine | None, b: Affine | None) -> Affine | None:
    """Returns the lattice join: an affine value that describes both `a` and `b`.

    The join widens by dropping any upper bound, so that a loop counter reaches its fixed point at
    once.
    """
    if a == b:
        return a
    if not a or not b or a.offsets != b.offsets or a.widened != b.widened:
        return None
    unknown = _from_lowest(a.unknown | b.unknown | (a.lanes[0] - b.lanes[0] & ones(a.bits)))
    return affine(a.bits, unknown, a.lanes, a.widened)
