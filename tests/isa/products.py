"""The dense products in `asynchronous.py`'s table.

A lies in the first 16 KiB of `in`, B in the second, and the sums after those.
"""

import itertools
from functools import partial

import numpy as np

from isa.frame import digest, numbers, run

SAMPLES = 24
BITS = {"f16": 16, "bf16": 16, "tf32": 32, "s4": 4, "u4": 4, "b1": 1}
BITS |= dict.fromkeys(("e4m3", "e5m2", "s8", "u8"), 8)
# A sparse product's metadata follows the sums, with a word for each thread.
METADATA = "mul.wide.u32 w0, t, 4; add.u64 w0, w0, in; ld.global.b32 r7, [w0+65536];"
ROWS = {}


def listed(name, count):
    return "{" + ", ".join(f"{name}{at}" for at in range(count)) + "}"


def moved(name, count, offset):
    """From `in`, or with no offset to `out`. One register of all threads lies after another."""
    start = f"mul.wide.u32 w0, t, 4; add.u64 w0, w0, {'out' if offset is None else 'in'};"
    move = "st.global.b32 [w0+{1}], {0};" if offset is None else "ld.global.b32 {0}, [w0+{1}];"
    return start + "".join(
        move.format(f"{name}{at}", (offset or 0) + at % 64 * 512) for at in range(count)
    )


def stored(name, count):
    """Stores the registers, and moves `out` past them, so that one kernel can run several forms."""
    return f"{moved(name, count, None)} add.u64 out, out, {512 * count};"


def product(body, a, b, sums, result, threads, x=0, y=0, metadata=()):
    found = []
    for whole in (True, False):
        parts = (
            numbers(each, size, seed, whole)
            for seed, (each, size) in enumerate([(a, 2**14), (b, 2**14), (sums, 2**15)])
        )
        out = run(body, np.concatenate([*parts, *metadata]), x, y, threads)
        found.append(
            out if result == "s32" else out.view({"f32": np.float32, "f16": np.float16}[result]) + 0
        )
    samples = [] if result == "s32" else found[1][:SAMPLES]
    return digest(found[0]), " ".join(f"{each:.9g}" for each in samples)


def pairs():
    """The types of A and B, and of the sums."""
    yield from (
        ("f16", "f16", "f32"),
        ("f16", "f16", "f16"),
        ("bf16", "bf16", "f32"),
        ("tf32", "tf32", "f32"),
    )
    yield from itertools.product(("e4m3", "e5m2"), ("e4m3", "e5m2"), ("f32", "f16"))
    for bits in "84":
        yield from itertools.product((f"s{bits}", f"u{bits}"), (f"s{bits}", f"u{bits}"), ["s32"])


for (a, b, sums), (m, registers) in itertools.product(pairs(), [(16, 1), (16, 2), (8, 1)]):
    for saturates in ["", ".satfinite"] if sums == "s32" else [""] * (m == 16):
        count, k = m // (8 if sums == "f16" else 4), registers * 128 // BITS[a]
        form = f"mma.sync.aligned.m{m}n8k{k}.row.col{saturates}.{sums}.{a}.{b}.{sums}"
        given = (
            listed("d", count),
            listed("a", registers * m // 8),
            listed("b", registers),
            listed("c", count),
        )
        body = f"{moved('a', 4, 0)}{moved('b', 2, 2**14)}{moved('c', 4, 2**15)}{form} {', '.join(given)};{moved('d', count, None)}"
        ROWS[form] = partial(product, body, a, b, sums, sums, 32)

for type_, sums in (
    ("f16", "f32"),
    ("f16", "f16"),
    ("bf16", "f32"),
    ("tf32", "f32"),
    ("s8", "s32"),
    ("u8", "s32"),
):
    shapes = [(16, 16, 8)] if type_ == "tf32" else [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
    for (m, n, k), (first, second) in itertools.product(shapes, [("row", "col"), ("col", "row")]):
        shape, types = (
            f"sync.aligned.m{m}n{n}k{k}",
            f"{sums}.{sums}" if type_ == "f16" else f"{sums}.{type_}.{type_}.{sums}",
        )
        a, b = (
            listed(name, 8 if type_ == "f16" else side * k * BITS[type_] // 1024)
            for name, side in (("a", m), ("b", n))
        )
        c, form = (
            listed("c", 4 if sums == "f16" else 8),
            f"wmma.mma.sync.aligned.{first}.{second}.m{m}n{n}k{k}.{types}",
        )
        body = f"""wmma.load.a.{first}.{shape}.shared.{type_} {a}, [tile], 48;
            add.u64 w0, in, 16384; wmma.load.b.{second}.{shape}.global.{type_} {b}, [w0], 32;
            add.u64 w0, in, 32768; wmma.load.c.{first}.{shape}.{sums} {c}, [w0], 32;
            {form} {c}, {a}, {b}, {c}; wmma.store.d.{second}.{shape}.global.{sums} [out], {c}, 32;"""
        ROWS[form] = partial(product, body, type_, type_, sums, sums, 32)


def wgmma(
    a,
    b,
    sums,
    n,
    swizzle=128,
    turned=(0, 0),
    in_registers=False,
    signs=(1, 1),
    adds=1,
    start=0,
    phase=0,
    selector=None,
    suffix="",
    leading=None,
):
    """Returns a row's name, and the arguments of `product`. A product with a selector is sparse."""
    is_sparse = selector is not None
    shape = f"m64n{n}k{(256 << is_sparse) // BITS[a]}"
    form = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.{shape}.{sums}.{a}.{b}{suffix}"
    count = n // (4 if sums == "f16" else 2)
    given = [listed("c", count), listed("a", 4) if in_registers else "x", "y"]
    given += ["r7", selector, "p"] if is_sparse else ["p"]
    given += [*(signs if sums != "s32" else ()), *(turned[in_registers:] if BITS[a] == 16 else ())]
    body = f"""{moved("a", 4, 0)}{moved("c", count, 2**15)}{METADATA * is_sparse}
        and.b32 r0, tile, 0x3FFFF; shr.u32 r0, r0, 4; cvt.u64.u32 w0, r0; add.u64 x, x, w0; add.u64 y, y, w0;
        setp.ne.u32 p, {adds}, 0; wgmma.fence.sync.aligned; {form} {", ".join(map(str, given))};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {moved("c", count, None)}"""
    offset, stride = (leading or 2048, max(8 * swizzle, 128)) if swizzle or n < 256 else (128, 256)
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    x, y = (
        at + start >> 4 | offset >> 4 << 16 | stride >> 4 << 32 | phase << 49 | mode << 62
        for at in (0, 2**14)
    )
    name = f"{form}, swizzle {swizzle}, transposed {turned}, signs {signs}, adds {adds}, from {start}, phase {phase}"
    name += ", A in registers" * in_registers + f", selector {selector}" * is_sparse
    name += f", leading {leading}" * bool(leading)
    return name, (body, a, b, sums, sums, 128, x, y)


def add_wgmma(*given, **options):
    name, arguments = wgmma(*given, **options)
    ROWS[name] = partial(product, *arguments)


for a, b, sums in pairs():
    if BITS[a] > 4 and (a == b or sums != "s32"):
        add_wgmma(a, b, sums, 24)
        add_wgmma(a, b, sums, 64, 64, in_registers=True)
for swizzle, turned in itertools.product((0, 32, 64, 128), itertools.product((0, 1), (0, 1))):
    add_wgmma("bf16", "bf16", "f32", 80, swizzle, turned)
for options in (
    {"signs": (1, -1)},
    {"signs": (-1, -1)},
    {"adds": 0},
    {"start": 96},
    {"start": 384},
    {"start": 384, "phase": 3},
    {"turned": (0, 1), "in_registers": True},
):
    add_wgmma("f16", "f16", "f32", 8, **options)
for swizzle in (0, 32, 64):
    add_wgmma("e4m3", "e4m3", "f16", 256, swizzle)
add_wgmma("s8", "u8", "s32", 16, suffix=".satfinite")


# Single bits, `wmma` of under 8 bits, and the four products of 8 by 8 that m8n8k4 makes of halves.


def in_turn(forms, a, b, c, d):
    """Returns a body that runs each form on so many registers of A, B, C and D."""
    given = ", ".join(map(listed, "dabc", (d, a, b, c)))
    loads = moved("a", a, 0) + moved("b", b, 2**14) + moved("c", c, 2**15)
    return loads + "".join(f"{form} {given}; {stored('d', d)}" for form in forms)


for m, k in ((8, 128), (16, 128), (16, 256)):
    form = f"mma.sync.aligned.m{m}n8k{k}.row.col.s32.b1.b1.s32"
    counts = m * k // 1024, k // 128, m // 4, m // 4
    body = in_turn([f"{form}.xor.popc", f"{form}.and.popc"], *counts)
    ROWS[f"{form}, xor and and"] = partial(product, body, "b1", "b1", "s32", "s32", 32)
add_wgmma("b1", "b1", "s32", 24, suffix=".and.popc")
add_wgmma("b1", "b1", "s32", 16, 64, in_registers=True, suffix=".and.popc")

for type_, how in (("b1", ".xor.popc"), ("b1", ".and.popc"), ("s4", ""), ("u4", "")):
    shape = f"sync.aligned.m8n8k{128 // BITS[type_]}"
    form = f"wmma.mma{how}.sync.aligned.row.col.m8n8k{128 // BITS[type_]}.s32.{type_}.{type_}.s32"
    body = f"""wmma.load.a.row.{shape}.shared.{type_} {{a0}}, [tile], 256;
        add.u64 w0, in, 16384; wmma.load.b.col.{shape}.global.{type_} {{b0}}, [w0];
        add.u64 w0, in, 32768; wmma.load.c.col.{shape}.s32 {{c0, c1}}, [w0], 32;
        {form} {{c0, c1}}, {{a0}}, {{b0}}, {{c0, c1}}; wmma.store.d.row.{shape}.global.s32 [out], {{c0, c1}};"""
    ROWS[form] = partial(product, body, type_, type_, "s32", "s32", 32)

for result, sums in (("f32", "f32"), ("f32", "f16"), ("f16", "f16")):
    orders = itertools.product(("row", "col"), repeat=2)
    forms = [f"mma.sync.aligned.m8n8k4.{a}.{b}.{result}.f16.f16.{sums}" for a, b in orders]
    body = in_turn(forms, 2, 2, *(4 if each == "f16" else 8 for each in (sums, result)))
    name = f"mma.sync.aligned.m8n8k4.{result}.f16.f16.{sums}, in each order"
    ROWS[name] = partial(product, body, "f16", "f16", sums, result, 32)
