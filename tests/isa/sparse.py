"""The sparse products in `asynchronous.py`'s table. Their inputs lie as in `products.py`."""

import itertools
from functools import partial

import numpy as np

from isa.frame import SIZE, digest, noise, numbers, run
from isa.products import BITS, METADATA, listed, moved, pairs, product, stored, wgmma

# The values that four bits of metadata may have.
ORDERED = (0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110)
UNORDERED = (*ORDERED, 0b0001, 0b0010, 0b0110, 0b0011, 0b0111, 0b1011)
OF_TF32 = (0b0100, 0b1110)
ROWS = {}


def metadata(type_, values):
    """Returns a word for each of 128 threads, made of the values."""
    values = OF_TF32 if type_ == "tf32" else values
    drawn = np.array(values, np.uint8)[noise(3, 1024) % len(values)]
    return drawn[::2] | drawn[1::2] << 4


def selectors(type_, registers):
    """Returns the valid selectors, if each 8 rows of A have so many registers."""
    return range(4 // registers // (1 if BITS[type_] > 8 else 2))


for (a, b, sums), registers in itertools.product(pairs(), (1, 2)):
    if a[0] == "e" and (registers, sums) != (2, "f32"):
        continue
    count = 2 if sums == "f16" else 4
    given = ", ".join(map(listed, "dabc", (count, 2 * registers, 2 * registers, count)))
    shape = f"sync.aligned.m16n8k{registers * 256 // BITS[a]}.row.col"
    body = f"{moved('a', 4, 0)}{moved('b', 4, 2**14)}{moved('c', 4, 2**15)}"
    for at, opcode in enumerate(("mma.sp", "mma.sp::ordered_metadata")):
        body += METADATA.replace("65536", str(65536 + 512 * at))
        saturates = ".satfinite" * (sums == "s32" and at)
        for selector in selectors(a, registers):
            body += f"{opcode}.{shape}{saturates}.{sums}.{a}.{b}.{sums} {given}, r7, {selector};"
            body += stored("d", count)
    words = metadata(a, UNORDERED), metadata(a, ORDERED)
    name = f"mma.sp.{shape}.{sums}.{a}.{b}.{sums}, with each selector, unordered and ordered"
    ROWS[name] = partial(product, body, a, b, sums, sums, 32, metadata=words)


def add_wgmma(a, *given, selector=0, **options):
    name, arguments = wgmma(a, *given, selector=selector, **options)
    ROWS[name] = partial(product, *arguments, metadata=[metadata(a, UNORDERED)])


for a, b, sums in pairs():
    if BITS[a] > 4 and (a == b or a in ("e4m3", "s8")):
        add_wgmma(a, b, sums, 24)
        if a == b:
            add_wgmma(a, b, sums, 16, 64, in_registers=True, selector=selectors(a, 2)[-1])
for swizzle, turned in itertools.product((0, 32, 64, 128), ((0, 0), (1, 1))):
    add_wgmma("bf16", "bf16", "f32", 80, swizzle, turned, selector=1)
for options in (
    {"signs": (1, -1)},
    {"adds": 0},
    {"start": 64},
    {"swizzle": 32, "leading": 768},
    {"swizzle": 0, "leading": 1152},
    {"start": 384, "phase": 3},
    {"turned": (0, 1), "in_registers": True},
):
    add_wgmma("f16", "f16", "f32", 8, **options)
add_wgmma("e4m3", "e4m3", "f16", 256, 64)
add_wgmma("tf32", "tf32", "f32", 16, 32, leading=1280)


def skipping_nans(form):
    """The metadata takes the first two of each four rows of B, and the other two are NaNs."""
    given = numbers("f16", SIZE, 0, True).view(np.uint32).copy()
    given[2**12 + 1 : 2**13 : 2] = 0xFFFFFFFF
    operands = "{d0, d1}, {a0, a1}, {b0, b1}, {c0, c1}, r7, 0"
    body = f"""{moved("a", 2, 0)}{moved("b", 2, 2**14)}{moved("c", 2, 2**15)}
        mov.b32 r7, 0x44444444; {form} {operands}; {moved("d", 2, None)}"""
    return digest(run(body, given, threads=32).view(np.float16) + 0), ""


_OF_HALVES = "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
ROWS[f"{_OF_HALVES}, with NaNs in the rows of B that it skips"] = partial(skipping_nans, _OF_HALVES)
