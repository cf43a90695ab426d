"""The products of f64 in `asynchronous.py`'s table, which agree with a GPU's in every bit.

A lies in the first 16 KiB of `in`, B in the second, and the sums after those.
"""

import itertools
from functools import partial

import numpy as np

from isa.frame import SIZE, digest, noise, run
from isa.products import listed

MODES = ("", ".rn", ".rz", ".rm", ".rp")
REGISTERS = ".reg .f64 left<8>, right<4>, given<4>, sums<4>;"
ROWS = {}


def inputs():
    """Yields numbers of mixed sizes, of the least and the greatest, zeros, infinities and NaNs."""
    bits = noise(4).view(np.uint64)
    drawn = noise(5, SIZE // 8).astype(np.int64)
    usual = np.ldexp(bits.view(np.int64) / 2.0**63, drawn % 16 - 8)
    is_sum = np.arange(usual.size) >= usual.size // 2
    yield usual
    yield np.ldexp(usual, np.where(is_sum, -1040, -520))
    yield np.ldexp(usual, np.where(is_sum, 1015, 508))
    yield np.copysign(drawn % 4 == 0, usual)
    special = np.where(drawn < 16, np.copysign(np.inf, usual), usual * (drawn < 224))
    yield special
    nans = bits | np.uint64(0x7FF << 52)
    for share in (16, 128):
        is_nan = noise(6, SIZE // 8) < share
        yield np.where(is_nan, nans, special.view(np.uint64))


def result(body, threads):
    found = [run(REGISTERS + body, each.view(np.uint8), threads=threads) for each in inputs()]
    return digest(np.concatenate(found)), ""


def loaded(name, count, offset):
    return "".join(f"ld.global.f64 {name}{at}, [w0+{offset + 1024 * at}];" for at in range(count))


for m, k in ((8, 4), (16, 4), (16, 8), (16, 16)):
    a, b, c = m * k // 32, k // 4, m // 4
    form = f"mma.sync.aligned.m{m}n8k{k}.row.col.f64.f64.f64.f64"
    given = ", ".join(map(listed, ("sums", "left", "right", "given"), (c, a, b, c)))
    body = "mad.wide.u32 w0, t, 8, in; mad.wide.u32 w1, t, 8, out;"
    body += loaded("left", a, 0) + loaded("right", b, 2**14) + loaded("given", c, 2**15)
    for turn, mode in enumerate(MODES):
        body += f"{form}{mode} {given};"
        body += "".join(
            f"st.global.f64 [w1+{1024 * (4 * turn + at)}], sums{at};" for at in range(c)
        )
    ROWS[f"{form}, in each rounding mode"] = partial(result, body, 128)

for (first, second), stride in zip(
    itertools.permutations(("row", "col")), (", 12", ""), strict=True
):
    shape = "sync.aligned.m8n8k4"
    form = f"wmma.mma.sync.aligned.{first}.{second}.m8n8k4"
    body = f"""wmma.load.a.{first}.{shape}.shared.f64 {{left0}}, [tile]{stride};
        add.u64 w0, in, 16384; wmma.load.b.{second}.{shape}.global.f64 {{right0}}, [w0]{stride};
        add.u64 w0, in, 32768; wmma.load.c.{first}.{shape}.f64 {{given0, given1}}, [w0]{stride};"""
    for turn, mode in enumerate(MODES):
        body += f"""{form}{mode}.f64.f64.f64.f64 {{sums0, sums1}}, {{left0}}, {{right0}}, {{given0, given1}};
            wmma.store.d.{second}.{shape}.global.f64 [out+{1024 * turn}], {{sums0, sums1}}{stride};"""
    ROWS[f"{form}.f64.f64.f64.f64, in each rounding mode"] = partial(result, body, 32)
