"""SM90's tensor cores, copies, mbarriers and clusters, form by form.

    python -m isa.asynchronous [NAME]    prints hardware/sm90/isa-asynchronous.tsv, on whichever GPU it has

A row has the hash of a form's result. A product's inputs are small whole numbers for that, and the
row also has its first sums on random inputs. A product of f64 has only the hash, of any inputs.
"""

import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from isa import doubles, products, sparse
from isa.driver import CudaError, tensor_map, to_device
from isa.frame import SIZE, digest, noise, numbers, run

TABLE = Path(__file__).parents[1] / "hardware/sm90/isa-asynchronous.tsv"
WAIT = "{ AGAIN: mbarrier.try_wait.parity.shared.b64 p, [bar], 0; @!p bra AGAIN; }"
DUMP = """barrier.cluster.arrive; barrier.cluster.wait; shl.b32 r0, t, 2;
DUMP: add.u32 r2, tile, r0; ld.shared.u32 r1, [r2]; mad.lo.u32 r2, rank, 32768, r0; cvt.u64.u32 w0, r2;
add.u64 w0, w0, out; st.global.u32 [w0], r1; mad.lo.u32 r0, n, 4, r0; setp.lt.u32 p, r0, 32768; @p bra DUMP;"""
EXPECT = "cvt.u32.u64 r3, y; @first mbarrier.arrive.expect_tx.shared.b64 _, [bar], r3;"
COMMIT = "@first cp.async.bulk.commit_group; @first cp.async.bulk.wait_group 0;"
SIGNALS = "mbarrier::complete_tx::bytes"
ROWS = products.ROWS | sparse.ROWS | doubles.ROWS


def result(body, type_="u8", **options):
    given, before = (numbers(type_, SIZE, seed, False) for seed in (0, 1))
    return digest(
        run(body, given, before=None if options.get("blocks", 1) > 2 else before, **options)
    ), ""


def add(name, body, *more, **options):
    ROWS[name] = partial(result, body, *more, **options)


FROM_IN = "mul.wide.u32 w0, t, 32; add.u64 w0, w0, in; mad.lo.u32 r2, t, 16, tile;"
for size, rest in ((4, ""), (8, ", r3"), (16, ", r3"), (16, ", p")):
    form = f"cp.async.ca.shared.global [r2], [w0+32768], {size}{rest};"
    add(
        form,
        f"{FROM_IN} rem.u32 r3, t, {size + 1}; setp.lt.u32 p, r3, 5; {form} cp.async.wait_all; {DUMP}",
    )
add(
    "cp.async.mbarrier.arrive",
    f"""{FROM_IN} cp.async.cg.shared.global [r2], [w0+32768], 16; cp.async.mbarrier.arrive.shared.b64 [bar];
    bar.sync 0; @first mbarrier.arrive.shared.b64 _, [bar]; {WAIT} {DUMP}""",
)
_STEPS = [
    *(
        "init.shared.b64 [bar+8], 3",
        "arrive.shared.b64 w1, [bar+8]",
        "expect_tx.shared.b64 [bar+8], 48",
    ),
    *(
        "arrive.shared.b64 w2, [bar+8], 2",
        "complete_tx.shared.b64 [bar+8], 16",
        "complete_tx.shared.b64 [bar+8], 32",
    ),
    *("arrive_drop.shared.b64 w1, [bar+8]", "arrive.noComplete.shared.b64 w2, [bar+8], 1"),
    *(
        "complete_tx.shared.b64 [bar+8], 16",
        "arrive.expect_tx.shared.b64 w2, [bar+8], 16",
        "arrive.shared.b64 w1, [bar+8], 2",
    ),
]
_TESTS = (
    "test_wait.parity.shared.b64 p, [bar+8], 0",
    "test_wait.parity.shared.b64 p, [bar+8], 1",
    "test_wait.shared.b64 p, [bar+8], w1",
)
add(
    "mbarrier, step by step",
    "".join(
        f"mbarrier.{step};"
        + "".join(
            f"mbarrier.{test}; selp.u32 r0, 1, 2, p; st.global.u32 [out+{16 * at + 4 * n}], r0;"
            for n, test in enumerate(_TESTS[: 2 + bool(at)])
        )
        for at, step in enumerate(_STEPS)
    ),
    threads=1,
)
add(
    "cp.async.bulk, in",
    f"{EXPECT} @first cp.async.bulk.shared::cluster.global.{SIGNALS} [tile+16], [in+32800], 4000, [bar]; {WAIT} {DUMP}",
    y=4000,
)
add(
    "cp.async.bulk, out",
    f"@first cp.async.bulk.global.shared::cta.bulk_group [out+48], [tile+16], 4000; {COMMIT}",
)
for how, types in {
    "add": "u32 s32 u64 f32 f64 noftz.f16 noftz.bf16",
    **dict.fromkeys(("min", "max"), "u32 s32 u64 s64 f16 bf16"),
    **dict.fromkeys(("inc", "dec"), "u32"),
    **dict.fromkeys(("and", "or", "xor"), "b32 b64"),
}.items():
    for type_ in types.split():
        form = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{how}.{type_}"
        kind = type_.rpartition(".")[2]
        add(form, f"@first {form} [out], [tile], 4096; {COMMIT}", kind if "f" in kind else "u8")

PEER = "xor.b32 r4, rank, 1; mapa.shared::cluster.u32 r5, tile, r4; mapa.shared::cluster.u32 r6, bar, r4;"
for name, body in {
    "st and atom on another block's memory": "mad.lo.u32 r5, t, 8, r5; st.shared::cluster.u32 [r5], rank; atom.shared::cluster.add.u32 r0, [r5+4], t;",
    "a generic address in another block": "cvt.u64.u32 w1, tile; cvta.shared.u64 w1, w1; mapa.u64 w1, w1, r4; getctarank.u64 r0, w1; mad.wide.u32 w1, t, 4, w1; st.u32 [w1], r0;",
    "the rank in an address": "getctarank.shared::cluster.u32 r0, r5; shr.u32 r1, tile, 24; @first st.shared.v2.u32 [tile], {r0, r1};",
    "st.async": f"{EXPECT} mad.lo.u32 r5, t, 8, r5; st.async.weak.shared::cluster.{SIGNALS}.v2.b32 [r5], {{t, rank}}, [r6]; {WAIT}",
    "red.async": f"{EXPECT} mad.lo.u32 r5, t, 8, r5; cvt.u64.u32 w1, t; red.async.relaxed.cluster.shared::cluster.{SIGNALS}.add.u64 [r5], w1, [r6]; {WAIT}",
    "a remote arrival": f"@first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r6]; {WAIT}",
    "cp.async.bulk, between blocks": f"{EXPECT} @first cp.async.bulk.shared::cluster.shared::cta.{SIGNALS} [r5], [tile+4096], 1024, [r6]; {WAIT}",
    "cp.reduce.async.bulk, between blocks": f"{EXPECT} @first cp.reduce.async.bulk.shared::cluster.shared::cta.{SIGNALS}.max.s32 [r5], [tile+4096], 1024, [r6]; {WAIT}",
    "cp.async.bulk, multicast": f"""{EXPECT} setp.lt.and.u32 p, rank, 2, first; shl.b32 r0, 5, rank; {{ .reg .b16 h; cvt.u16.u32 h, r0; mad.wide.u32 w1, rank, 64, in;
        @p cp.async.bulk.shared::cluster.global.{SIGNALS}.multicast::cluster [tile], [w1+32768], 1024, [bar], h; }} {WAIT}""",
}.items():
    add(name, f"{PEER} {body} {DUMP}", y=1024, blocks=4)

TYPES = dict(
    zip(
        ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32ftz", "tf32"),
        range(12),
        strict=True,
    )
)


def add_tensor(direction, type_, sizes, box, at, blocks=1, before="", **options):
    size = int("".join(filter(str.isdigit, type_))) // 8
    strides = [size * int(np.prod(sizes[:axis])) + 16 * axis for axis in range(1, len(sizes))]
    strides = [-(-each // 16) * 16 for each in itertools.accumulate(strides, max)]
    counts = (
        -(-each // step)
        for each, step in zip(box[1:], options.get("steps", [1] * 5)[1:], strict=False)
    )
    where, rank = f"[x, {{{', '.join(map(str, at))}}}]", f"tensor.{len(sizes)}d"
    if direction == "load":
        many = (".multicast::cluster", ", 3") if blocks > 1 else ("", "")
        form = f"cp.async.bulk.{rank}.shared::cluster.global.{SIGNALS}{many[0]} [tile+128], {where}, [bar]{many[1]}"
        body = f"{before} {EXPECT} setp.eq.and.u32 p, rank, 0, first; @p {form}; {WAIT} {DUMP}"
    else:
        opcode, how = ("cp", "") if direction == "store" else ("cp.reduce", f".{direction}")
        body = f"@first {opcode}.async.bulk.{rank}.global.shared::cta{how}.tile.bulk_group {where}, [tile]; {COMMIT}"
    kind = "f32" if "f32" in type_ else type_ if "f" in type_ else "u8"

    def described(out):
        address = to_device(numbers(kind, SIZE, 2, False)) if direction == "load" else out
        return to_device(tensor_map(address, TYPES[type_], sizes, strides, box, **options))

    name = f"tensor {direction} of {type_}{sizes}, box {box} at {at} {options or ''}{', multicast' * (blocks > 1)}{', replaced' * bool(before)}"
    add(name, body, kind, x=described, y=size * box[0] * int(np.prod(list(counts))), blocks=blocks)


for swizzle, direction in itertools.product(range(4), ("load", "store")):
    add_tensor(direction, "f16", [100, 30], [8 << swizzle, 20], [64, 16], swizzle=swizzle)
    add_tensor(direction, "u8", [160, 30], [16, 20], [16, 2], swizzle=swizzle)
for type_ in TYPES:
    add_tensor("load", type_, [40, 9], [32, 8], [16, -2], fill=int("f" in type_))
for rank, direction in itertools.product(range(1, 6), ("load", "store")):
    add_tensor(
        direction, "u32", [12, 3, 4, 2, 3][:rank], [8, 2, 3, 2, 2][:rank], [8, 2, 2, 0, 2][:rank]
    )
add_tensor("load", "u32", [40, 20], [16, 7], [-4, 3], steps=[1, 3])
add_tensor("load", "u32", [40, 20], [16, 8], [4, 3], steps=[2, 2])
add_tensor("load", "bf16", [64, 40], [64, 16], [0, 8], blocks=2, swizzle=3)
for type_, how in (
    ("f16", "add"),
    ("bf16", "add"),
    ("f32", "add"),
    ("s32", "min"),
    ("u64", "max"),
    ("u32", "xor"),
    ("u32", "inc"),
):
    add_tensor(how, type_, [40, 9], [16, 8], [32, 4], swizzle=3 if type_ == "u64" else 0)
_REPLACED = "".join(
    f"@first tensormap.replace.tile.{field}.global.b1024.b{bits} [x], {value};"
    for field, bits, value in (
        ("global_address", 64, "in"),
        ("global_dim", 32, "1, 5"),
        ("global_stride", 64, "0, 512"),
        ("swizzle_mode", 32, "2"),
        ("elemtype", 32, "10"),
        ("fill_mode", 32, "1"),
    )
)
_FENCES = "fence.proxy.tensormap::generic.release.gpu; bar.sync 0; fence.proxy.tensormap::generic.acquire.gpu [x], 128;"
add_tensor("load", "u16", [64, 40], [32, 16], [0, 0], before=_REPLACED + _FENCES)


def encodes(offset=0, type_=6, sizes=(64, 64), strides=(128,), box=(8, 8), **options):
    tensor_map(to_device(noise()) + offset, type_, sizes, strides, box, **options)
    return "accepted", ""


_THREE = {"sizes": (16, 8, 8), "strides": (32, 256), "box": (16, 8, 8)}
for changes in [
    *({"offset": each} for each in (8, 16)),
    *({"type_": each, "sizes": (128, 8), "box": (128, 8)} for each in (12, 13, 14, 15, 16)),
    *({"sizes": each} for each in ((0, 8), (2**32, 8), (2**32 + 1, 8), (8, 2**32), ())),
    *({"strides": (each,)} for each in (0, 16, 136, 2**40 - 16, 2**40)),
    *({"box": each} for each in ((4, 8), (0, 8), (8, 0), (256, 8), (264, 8), (8, 257), (256, 256))),
    *({"box": (256, each), "type_": 7} for each in (226, 227, 228, 229, 256)),
    *({"box": (256, 256), "type_": 7, "steps": (1, each)} for each in (2, 8)),
    *({"steps": each} for each in ((0, 1), (8, 8), (9, 1), (1, 9), (1, 0))),
    *(
        {"swizzle": s, "box": (w, 8)}
        for s, w in ((1, 16), (1, 24), (2, 32), (2, 40), (3, 64), (3, 72), (4, 64), (6, 64), (7, 8))
    ),
    *({"fill": f, "type_": t, "box": (16, 8)} for f, t in ((1, 1), (1, 5), (1, 9), (2, 6))),
    *({"promotion": each} for each in (3, 4)),
    *({"sizes": (8,) * n, "strides": (16,) * n, "box": (8, *[1] * (n - 1))} for n in (1, 5, 6)),
    *({"interleave": each} for each in (1, 3)),
    *(
        _THREE | {"interleave": i, "swizzle": s, "offset": o}
        for i, s, o in ((1, 0, 16), (2, 1, 0), (2, 1, 16), (2, 0, 0), (1, 3, 0))
    ),
]:
    ROWS[f"cuTensorMapEncodeTiled with {changes}"] = partial(encodes, **changes)

# Each of these may end its process's use of the GPU.
_SOUND = set(ROWS)
add_tensor("load", "f16", [64, 8], [32, 8], [4, 0])
add_tensor("store", "f16", [64, 8], [32, 8], [-8, 0])
add(
    "a bulk copy to an odd address",
    f"{EXPECT} @first cp.async.bulk.shared::cluster.global.{SIGNALS} [tile+8], [in], 16, [bar]; {WAIT}",
    y=16,
)
add("too many arrivals", "@first mbarrier.arrive.shared.b64 _, [bar], 2;")
add(
    "a block that the cluster lacks",
    "mapa.shared::cluster.u32 r5, tile, 3; st.shared::cluster.u32 [r5], 0;",
    blocks=2,
)
RISKY = [name for name in ROWS if name not in _SOUND]


def row(name):
    try:
        found = ROWS[name]()
    except CudaError as error:
        found = str(error), ""
    return "\t".join([name, *found])


def rows(names):
    """After a fault, the rest need a new process."""
    for at, name in enumerate(names):
        print(line := row(name), flush=True)
        if "\terror" in line and "cuTensorMap" not in name and names[at + 1 :]:
            return subprocess.run([sys.executable, "-m", "isa.asynchronous", names[at + 1]])
    return None


if __name__ == "__main__":
    rows(list(ROWS)[list(ROWS).index(sys.argv[1]) if sys.argv[1:] else 0 :])
