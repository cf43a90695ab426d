"""Forms that only some targets have, and a program that launches forms on a GPU.

Forms are spelt as in `candidates.py`. The program reads a JSON list of PTX files, and prints the
error with which each one's launch is refused, or zero.
"""

import json
import sys
from ctypes import addressof, byref, c_uint64, c_void_p
from pathlib import Path

from isa.candidates import each
from isa.driver import CudaError, call


def registers(mark, kind, count):
    return "{" + ", ".join([f"{mark}{kind}"] * count) + "}"


def mma(modifiers, sums, a, b, c, more=""):
    given = registers("<", "b32", a), registers("<", "b32", b), registers("<", sums, c)
    return f"mma.sync.aligned.{modifiers} {registers('>', sums, c)}, {', '.join(given)}{more}"


def products():
    yield mma("m8n8k4.row.col.f32.f16.f16.f32", "f32", 2, 2, 8)
    yield mma("m16n8k8.row.col.f32.f16.f16.f32", "f32", 2, 1, 4)
    yield mma("m16n8k8.row.col.f32.tf32.tf32.f32", "f32", 4, 2, 4)
    yield mma("m8n8k16.row.col.s32.s8.s8.s32", "b32", 1, 1, 2)
    yield mma("m16n8k32.row.col.s32.s8.s8.s32", "b32", 4, 2, 4)
    yield mma("m16n8k64.row.col.s32.s4.s4.s32", "b32", 4, 2, 4)
    for how in ("xor", "and"):
        yield mma(f"m8n8k128.row.col.s32.b1.b1.s32.{how}.popc", "b32", 1, 1, 2)
    for kind in ("f16", "bf16"):
        yield mma(f"m16n8k16.row.col.f32.{kind}.{kind}.f32", "f32", 4, 2, 4)
    yield mma("m16n8k32.row.col.f32.e4m3.e5m2.f32", "f32", 4, 2, 4)
    for kind in ("e4m3", "e3m2", "e2m1"):
        yield mma(f"m16n8k32.row.col.kind::f8f6f4.f32.{kind}.{kind}.f32", "f32", 4, 2, 4)
    for scaled in (
        "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0",
        "m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3",
    ):
        yield mma(scaled, "f32", 4, 2, 4, ", <b32, {0, 0}, <b32, {0, 0}")
    yield "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {>f64, >f64}, {<f64}, {<f64}, {<f64, <f64}"
    yield f"wmma.load.a.sync.aligned.row.m16n16k16.f16 {registers('>', 'b32', 8)}, [g]"
    yield f"wmma.load.a.sync.aligned.row.m16n16k16.bf16 {registers('>', 'b32', 4)}, [g]"
    yield from each("wgmma.{0}.sync.aligned", "fence commit_group")
    yield from each("tcgen05.fence::{0}_thread_sync", "before after")
    yield "tcgen05.ld.sync.aligned.32x32b.x1.b32 {>b32}, [%t]"
    yield "tcgen05.ld.red.sync.aligned.32x32b.x2.max.f32 {>f32, >f32}, >f32, [%t]"
    yield "tcgen05.shift.cta_group::1.down [%t]"
    yield from each("tcgen05.mma.cta_group::1.kind::{0} [%t], <b64, <b64, <b32, <pred", "f16 i8")
    yield "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {>b32, >b32}, [S]"
    yield "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [S], {<b32}"


def numbers():
    yield from each("redux.sync.{0}.{1}.f32 >f32, <f32, -1", "min max", "_ abs.NaN")
    yield from each("cvt.rn.satfinite.{0}x2.f32 >b16, <f32, <f32", "e2m3 e3m2")
    yield ".reg .b8 four; cvt.rn.satfinite.e2m1x2.f32 four, <f32, <f32; cvt.rn.f16x2.e2m1x2 >b32, four"
    yield "cvt.rz.satfinite.ue8m0x2.f32 >b16, <f32, <f32"
    yield "cvt.rn.bf16x2.ue8m0x2 >b32, <b16"
    yield from each("cvt.rs.{0}x2.f32 >b32, <f32, <f32, <b32", "f16 bf16")
    yield "cvt.rs.satfinite.e4m3x4.f32 >b32, {<f32, <f32, <f32, <f32}, <b32"
    yield "cvt.rn.satfinite.tf32.f32 >b32, <f32"
    yield from each("{0}.rn.f32x2 >b64, <b64, <b64", "add mul")
    yield "add.rn.f32.f16 >f32, <f16, <f32"
    yield "max.f32 >f32, <f32, <f32, <f32"
    yield "fma.rn.oob.f16 >f16, <f16, <f16, <f16"


def memory():
    signals = "mbarrier::complete_tx::bytes"
    yield f"ld.global.v8.f32 {registers('>', 'f32', 8)}, [G]"
    yield f"st.global.v4.b64 [G], {registers('<', 'b64', 4)}"
    yield from each("ld.global.{0}.f32 >f32, [G]", "L2::128B L2::256B L1::no_allocate")
    yield "createpolicy.fractional.L2::evict_last.b64 >b64, 1.0"
    yield "discard.global.L2 [G], 128"
    yield "cp.async.ca.shared.global [S], [G], 4"
    yield f"cp.async.bulk.shared::cluster.global.{signals} [S], [G], 16, [S]"
    yield "cp.async.bulk.global.shared::cta.bulk_group.cp_mask [G], [S], 16, <b16"
    tensor = f"cp.async.bulk.tensor.2d.shared::cluster.global.{{}}{signals}{{}} [S], [%g, {{{{{{}}}}}}], [S]"
    yield tensor.format("", "", "%t, %t")
    yield tensor.format("", ".cta_group::2", "%t, %t")
    yield tensor.format("tile::gather4.", "", "%t, %t, %t, %t, %t")
    yield "tensormap.replace.tile.rank.global.b1024.b32 [G], <b32"
    yield "tensormap.replace.tile.swizzle_atomicity.global.b1024.b32 [G], 1"
    yield "st.bulk.shared::cta [S], 64, 0"
    yield f"st.async.shared::cluster.{signals}.u32 [S], <b32, [S]"
    yield "st.async.release.gpu.global.u32 [G], <b32"
    yield "multimem.ld_reduce.add.u32 >b32, [g]"
    yield "multimem.ld_reduce.add.e4m3x4 >b32, [g]"
    yield f"clusterlaunchcontrol.try_cancel.async.shared::cta.{signals}.b128 [S], [S]"
    yield f"clusterlaunchcontrol.try_cancel.async.shared::cta.{signals}.multicast::cluster::all.b128 [S], [S]"


def control():
    yield "mbarrier.init.shared.b64 [S], 1"
    yield "mbarrier.try_wait.parity.shared.b64 >pred, [S], 0"
    yield "barrier.cluster.arrive; barrier.cluster.wait"
    yield "mapa.shared::cluster.u32 >b32, <b32, 1"
    yield from each("fence.{0}", "proxy.async acq_rel.cluster sc.gpu")
    yield "griddepcontrol.wait"
    yield "nanosleep.u32 1"
    yield "setmaxnreg.dec.sync.aligned.u32 40"
    yield "shfl.down.b32 >b32, <b32, 1, 31"
    yield "vote.ballot.b32 >b32, <pred"
    yield "mov.u32 >u32, %aggr_smem_size"
    yield "tex.1d.v4.s32.s32 {>s32, >s32, >s32, >s32}, [%g, {%t}]"


FORMS = [form for family in (products, numbers, memory, control) for form in family()]


def error_of(ptx):
    call("cuModuleLoadData", byref(module := c_void_p()), ptx.encode())
    call("cuModuleGetFunction", byref(function := c_void_p()), module, b"forms")
    null = c_uint64()
    arguments = (c_void_p * 3)(*[addressof(null)] * 3)
    try:
        call("cuLaunchKernel", function, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)
    except CudaError as error:
        return int(str(error).split()[-1])
    return 0


if __name__ == "__main__":
    print(json.dumps(list(map(error_of, json.loads(Path(sys.argv[1]).read_text())))))
