"""Every spelling of an instruction that might exist. ptxas says which do.

A form is a few instructions. `<f32` is an input of that kind, and `>f32` an output. [G], [S] and [L]
are 32 bytes of global, shared and local memory that a thread has to itself. [g], [s] and [l] are the
same by generic addresses.
"""

import itertools
import re

INT = "u16 s16 u32 s32 u64 s64"
SMALL = f"u8 s8 {INT}"
BITS = "b16 b32 b64"
HALF = "f16 f16x2 bf16 bf16x2"
FLOAT = f"f32 f64 {HALF}"
MODE = "_ rn rz rm rp"
ORDERED = "eq ne lt le gt ge"
COMPARE = f"{ORDERED} lo ls hi hs equ neu ltu leu gtu geu num nan"
SIGN = "u32 s32"
FP8 = "e4m3x2 e5m2x2"
WIDE = {"u16": "u32", "s16": "s32", "u32": "u64", "s32": "s64"}


def each(template, *choices):
    """`{0}` takes each word of the first choice, and so on. The word `_` is no modifier."""
    for words in itertools.product(*map(str.split, choices)):
        yield re.sub(r"\._\b", "", template.format(*words))


def integers():
    yield from each(
        "{0}.{1}.{2} >{2}, <{2}, <{2}", "add sub min max div rem", "_ sat", f"{INT} u16x2 s16x2"
    )
    yield from each("{0}.relu.{1} >{1}, <{1}, <{1}", "min max", "s32 s16x2")
    yield from each("{0}.{1}.{2} >{2}, <{2}, <{2}", "mul mul24", "lo hi", INT)
    yield from each("{0}.{1}.{2}.{3} >{3}, <{3}, <{3}, <{3}", "mad mad24", "lo hi", "_ sat", INT)
    for type_, wide in WIDE.items():
        yield f"mul.wide.{type_} >{wide}, <{type_}, <{type_}"
        yield f"mad.wide.{type_} >{wide}, <{type_}, <{type_}, <{wide}"
    yield from each("{0}.{1} >{1}, <{1}", "abs neg", INT)
    yield from each("{0}.{1} >{1}, <{1}, {2}", "div rem", INT, "7 -3 64")
    yield from each("sad.{0} >{0}, <{0}, <{0}, <{0}", INT)
    yield from each("{0}.{1}.{2} >u32, <b32, <b32, <u32", "dp4a dp2a.lo dp2a.hi", SIGN, SIGN)
    chain = "{0}.cc.{1} >{1}, <{1}, <{1}; {0}c.cc.{1} >{1}, <{1}, <{1}; {0}c.{1} >{1}, 0, 0"
    yield from each(chain, "add sub", INT)
    chain = "mad.{0}.cc.{2} >{2}, <{2}, <{2}, <{2}; madc.{1}.cc.{2} >{2}, <{2}, <{2}, <{2}; addc.{2} >{2}, 0, 0"
    yield from each(chain, "lo hi", "lo hi", INT)


def bits():
    yield from each("{0}.{1} >{1}, <{1}, <{1}", "and or xor", f"pred {BITS}")
    yield from each("{0}.{1} >{1}, <{1}", "not cnot brev", f"pred {BITS}")
    yield from each("{0}.{1} >u32, <{1}", "popc clz bfind bfind.shiftamt", f"{BITS} {INT}")
    yield from each("lop3.b32 >b32, <b32, <b32, <b32, {0}", "0 0x96 0xCA 0xE8 0x1B 0x80 0xFE 0xFF")
    yield from each("lop3.{0}.b32 >b32|>pred, <b32, <b32, <b32, 0x40, <pred", "and or")
    yield from each("{0}.{1} >{1}, <{1}, {2}", "shl shr", f"{BITS} {INT}", "<amount 5 40")
    yield from each("shf.{0}.{1}.b32 >b32, <b32, <b32, <amount", "l r", "clamp wrap")
    yield from each("bfe.{0} >{0}, <{0}, <amount, <amount", INT)
    yield from each("bfe.{0} >{0}, <{0}, {1}, {2}", INT, "3 28", "0 8")
    yield from each("bfi.{0} >{0}, <{0}, <{0}, <amount, <amount", BITS)
    yield from each("szext.{0}.{1} >{1}, <{1}, <amount", "clamp wrap", SIGN)
    yield from each("bmsk.{0}.b32 >b32, <amount, <amount", "clamp wrap")
    yield "fns.b32 >b32, <b32, <lane, <step"
    yield from each(
        "prmt.b32.{0} >b32, <b32, <b32, {1}", "_ f4e b4e rc8 ecl ecr rc16", "<b32 0x7A41"
    )
    yield from each("mov.{0} >{0}, <{0}", f"pred f32 f64 {BITS}")
    for whole, part, count in (
        ("b32", "b16", 2),
        ("b64", "b32", 2),
        ("b64", "b16", 4),
        ("b128", "b64", 2),
    ):
        yield f"mov.{whole} >{whole}, {{{', '.join([f'<{part}'] * count)}}}"
        yield f"mov.{whole} {{{', '.join([f'>{part}'] * count)}}}, <{whole}"


def floats():
    options = MODE, "_ ftz", "_ sat relu", FLOAT
    yield from each("{0}.{1}.{2}.{3}.{4} >{4}, <{4}, <{4}", "add sub mul div", *options)
    fused = each("{0}.{1}.{2}.{3}.{4} >{4}, <{4}, <{4}, <{4}", "fma mad", *options)
    # ptxas takes these, which the ISA does not have, and makes nonsense of them.
    yield from (form for form in fused if not re.match(r"fma\.r[zmp]\S*bf16", form))
    yield from each("{0}.{1}.{2}.{3}.{4} >{4}, <{4}", "rcp sqrt abs neg", *options)
    extreme = "{0}.{1}.{2}.{3}.{4} >{4}, <{4}, <{4}"
    yield from each(extreme, "min max", "_ ftz", "_ NaN", "_ xorsign.abs", FLOAT)
    yield from each("copysign.{0} >{0}, <{0}, <{0}", FLOAT)
    yield from each(
        "testp.{0}.{1} >pred, <{1}", "finite infinite number notanumber normal subnormal", FLOAT
    )
    yield from each("{0}.approx.{1}.{2} >{2}, <{2}", "ex2 lg2 tanh rcp sqrt rsqrt", "_ ftz", FLOAT)
    yield from each("{0}.approx.{1}.f32 >f32, <angle", "sin cos", "_ ftz")
    yield from each("div.{0}.{1}.f32 >f32, <f32, <f32", "approx full", "_ ftz")


def conversions():
    modes, types = f"{MODE} rni rzi rmi rpi", f"{SMALL} f16 bf16 f32 f64"
    yield from each("cvt.{0}.{1}.{2}.{3}.{4} >{3}, <{4}", modes, "_ ftz", "_ sat", types, types)
    options = "rn rz rna", "_ relu", "_ satfinite"
    yield from each("cvt.{0}.{1}.{2}.{3}.f32 >{3}, <f32", *options, "f16 bf16 tf32")
    yield from each("cvt.{0}.{1}.{2}.{3}.f32 >{3}, <f32, <f32", *options, f"f16x2 bf16x2 {FP8}")
    yield from each("cvt.{0}.{1}.{2}.{3}.{4} >{3}, <{4}", *options, f"f16x2 {FP8}", f"f16x2 {FP8}")
    yield from each("cvt.{0}.{1} >b64, <{1}", SMALL, "s8 u16 s32")
    yield from each("cvt.pack.sat.{0}.s32 >b32, <s32, <s32", "u16 s16")
    yield from each("cvt.pack.sat.{0}.s32.b32 >b32, <s32, <s32, <b32", "u2 s2 u4 s4 u8 s8")


def comparisons():
    types = f"{BITS} {INT} {FLOAT}"
    yield from each(
        "setp.{0}.{1}.{2} >pred, <{2}, <{2}", COMPARE, "_ ftz", f"{BITS} {INT} f16 bf16"
    )
    yield from each(
        "setp.{0}.{1}.{2} >pred|>pred, <{2}, <{2}", COMPARE, "_ ftz", "f32 f64 f16x2 bf16x2"
    )
    yield from each(
        "setp.lt.{0}.{1} >pred|>pred, <{1}, <{1}, {2}",
        "and or xor",
        "s32 f32 f16x2",
        "<pred !<pred",
    )
    results = f"{INT} f32 {HALF}"
    yield from each("set.{0}.{1}.{2}.{3} >{2}, <{3}, <{3}", "eq lt geu", "_ ftz", results, types)
    yield from each("set.gt.{0}.u32.f32 >u32, <f32, <f32, <pred", "and or xor")
    yield from each("selp.{0} >{0}, <{0}, <{0}, <pred", types)
    yield from each("slct.{0}.{1}.{2} >{1}, <{1}, <{1}, <{2}", "_ ftz", types, "s32 f32")


def video():
    signs, names = "u32.u32.u32 s32.s32.s32 u32.s32.u32", "add sub absdiff min max"
    yield from each(
        "v{0}.{1} >b32, <b32.{2}, <b32.{3}", names, f"{signs} s32.s32.s32.sat", "_ b1", "_ h1"
    )
    yield from each("v{0}.{1}.add >b32, <b32, <b32, <b32", names, signs)
    shifts = "shl shr", "u32.u32.u32 s32.s32.u32", "clamp wrap"
    yield from each("v{0}.{1}.{2} >b32, <b32, <amount", *shifts)
    yield from each("v{0}.{1}.{2}.add >b32, <b32, <amount, <b32", *shifts)
    yield from each("vset.{0}.{0}.{1} >b32, <b32, <b32", SIGN, ORDERED)
    packed = "v{0}{1}.{2}.{3} >b32, <b32, <b32, <b32"
    yield from each(packed, f"{names} avrg", "2 4", signs, "_ sat add")
    yield from each("vset{0}.{1}.{1}.{2}.{3} >b32, <b32, <b32, <b32", "2 4", SIGN, ORDERED, "_ add")
    yield "vadd4.u32.u32.u32.sat >b32.b20, <b32.b0127, <b32.b4365, <b32"
    yield "vsub2.s32.s32.s32 >b32.h1, <b32.h02, <b32.h13, <b32"


def memory():
    places = {"global": "G", "shared": "S", "local": "L"}
    for space, place in [*places.items(), *(("_", each.lower()) for each in places.values())]:
        move = f"st.{space}.{{0}} [{place}], <{{0}}; ld.{space}.{{0}} >{{1}}, [{place}]"
        yield from each(move, f"{SMALL} b8", "b64")
        yield from each(move.replace("{1}", "{0}"), "b16 b32 f32 f64 b128")
        for count in (2, 4):
            listed = [f"{{{{{', '.join([mark + '{0}'] * count)}}}}}" for mark in "<>"]
            vector = f"st.{space}.v{count}.{{0}} [{place}], {listed[0]}; ld.{space}.v{count}.{{0}} {listed[1]}, [{place}]"
            yield from each(vector, "s8 u16 f32 u64")
    orders = "volatile relaxed.gpu acquire.sys acquire.cta"
    yield from each("st.release.gpu.global.u32 [G], <u32; ld.{0}.global.u32 >u32, [G]", orders)
    for space, place in (("global", "G"), ("shared", "S"), ("_", "g"), ("_", "s")):
        for type_ in f"{BITS} b128 {INT} {FLOAT}".split():
            raw = "b" + str(int(re.search(r"\d+", type_)[0]) * (1 + type_.endswith("x2")))
            around = (
                f"st.{space}.{raw} [{place}], <{type_}; %s; ld.{space}.{raw} >{type_}, [{place}]"
            )
            names = "and or xor exch add inc dec min max", "noftz" if type_ in HALF.split() else "_"
            yield from each(
                around % f"atom.{space}.{{0}}.{{1}}.{type_} >{type_}, [{place}], <{type_}", *names
            )
            yield from each(
                around % f"atom.{space}.cas.{type_} >{type_}, [{place}], <{type_}, <{type_}"
            )
            if place in "GS":
                yield from each(
                    around % f"red.{space}.{{0}}.{{1}}.{type_} [{place}], <{type_}", *names
                )
    vector = "st.global.b64 [G], <f64; atom.global.{0}.v2.{1} {{>{1}, >{1}}}, [G], {{<{1}, <{1}}}; ld.global.b64 >b64, [G]"
    yield from each(vector, "add add.noftz min.noftz max.noftz", f"f32 {HALF}")
    yield from each("isspacep.{0} >pred, {1}", "global shared local", "%g %s %l")


def warps():
    modes, clamps = "up down bfly idx", "0 31 0x1800 0x181F 0x1C03"
    yield from each(
        "shfl.sync.{0}.b32 >b32|>pred, <b32, {1}, {2}, -1", modes, "1 5 16 <amount", clamps
    )
    yield from each("shfl.sync.{0}.b32 >b32|>pred, <b32, <b32, <b32, -1", modes)
    groups = "-1 %group"
    yield from each("vote.sync.{0}.pred >pred, {1}, {2}", "all any uni", "<pred !<pred", groups)
    yield from each("vote.sync.ballot.b32 >b32, <pred, {0}", groups)
    yield from each("match.any.sync.{0} >b32, <{0}, {1}", BITS, groups)
    yield from each("match.all.sync.{0} >b32|>pred, <{0}, {1}", BITS, groups)
    yield from each(
        "redux.sync.{0}.{1} >{1}, <{1}, {2}", "add min max and or xor", f"b32 {SIGN}", groups
    )
    yield "elect.sync >b32|>pred, -1"
    yield "activemask.b32 >b32"
    yield from each("bar.red.{0}.pred >pred, 0, <pred", "and or")
    yield from each("barrier.red.popc.u32 >u32, 1, {0}", "<pred !<pred")
    for count, order, (space, place) in itertools.product(
        (1, 2, 4), ("", ".trans"), ((".shared", "S"), ("", "s"))
    ):
        kind, sync = f"sync.aligned.m8n8.x{count}{order}{space}.b16", "bar.warp.sync -1"
        given, got = (f"{{{', '.join([f'{mark}b32'] * count)}}}" for mark in "<>")
        yield f"{sync}; st.shared.v4.b32 [S], {{<b32, <b32, <b32, <b32}}; {sync}; ldmatrix.{kind} {got}, [{place}]"
        stored = f"st.shared.b128 [S], <b128; {sync}; stmatrix.{kind} [{place}], {given}"
        yield f"{sync}; {stored}; {sync}; ld.shared.b128 >b128, [S]"
    yield "movmatrix.sync.aligned.m8n8.trans.b16 >b32, <b32"
    lanes = "laneid lanemask_eq lanemask_lt lanemask_le lanemask_gt lanemask_ge"
    blocks = (
        "tid.x ntid.x ctaid.x nctaid.y clusterid.x nclusterid.x cluster_ctarank cluster_nctarank"
    )
    yield from each("mov.u32 >u32, %{0}", f"{lanes} {blocks}")


FAMILIES = integers, bits, floats, conversions, comparisons, video, memory, warps
