"""The kernel that surrounds each form of `asynchronous.py`'s table, and the inputs of that kernel."""

import hashlib

import numpy as np

from isa.driver import launch, to_device, to_host

SIZE = 1 << 16
# Each kernel has `out`, `in`, and two numbers. `tile` starts as a copy of the first 32 KiB of `in`,
# `bar` is an mbarrier that awaits one arrival, and `first` holds in thread 0 alone.
KERNEL = """.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry kernel(.param .u64 p0, .param .u64 p1, .param .u64 p2, .param .u64 p3) CLUSTER {
.reg .b64 out, in, x, y, w<4>;
.reg .b32 t, n, rank, tile, bar, a<8>, b<8>, c<128>, d<8>, r<8>;
.reg .pred first, p;
ld.param.u64 out, [p0]; ld.param.u64 in, [p1]; ld.param.u64 x, [p2]; ld.param.u64 y, [p3];
mov.u32 t, %tid.x; mov.u32 n, %ntid.x; mov.u32 rank, %ctaid.x; mov.u32 tile, memory;
add.u32 bar, tile, 32768; setp.eq.u32 first, t, 0; shl.b32 r0, t, 2;
FILL: cvt.u64.u32 w0, r0; add.u64 w0, w0, in; ld.global.u32 r1, [w0]; add.u32 r2, tile, r0;
st.shared.u32 [r2], r1; mad.lo.u32 r0, n, 4, r0; setp.lt.u32 p, r0, 32768; @p bra FILL;
@first mbarrier.init.shared.b64 [bar], 1;
fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
BODY
barrier.cluster.arrive; barrier.cluster.wait;
ret;
}"""


def kernel(body, blocks=1):
    cluster = f".explicitcluster .reqnctapercluster {blocks}" * (blocks > 1)
    return KERNEL.replace("CLUSTER", cluster).replace("BODY", body)


def noise(seed=0, size=SIZE):
    return np.frombuffer(hashlib.shake_128(bytes([seed])).digest(size), np.uint8)


def numbers(type_, size, seed, whole):
    """So many bytes of that type: from -3 to 3, or else between -1 and 1."""
    if type_[0] in "su" or type_ == "b1":
        return noise(seed, size)
    drawn = noise(seed, 4 * size).view(np.uint32)
    values = (drawn % 7 - 3.0 if whole else drawn / 2.0**31 - 1).astype(np.float32)
    halves = values.astype(np.float16).view(np.uint16)
    encoded = {
        "f16": halves,
        "bf16": (values.view(np.uint32) >> 16).astype(np.uint16),
        "e5m2": (halves >> 8).astype(np.uint8),
    }
    scaled = (values / 256).astype(np.float16).view(np.uint16)
    encoded["e4m3"] = (scaled >> 8 & 0x80 | scaled >> 7 & 0x7F).astype(np.uint8)
    return encoded.get(type_, values).view(np.uint8)[:size]


def digest(data):
    return hashlib.sha256(data.tobytes()).hexdigest()[:16]


def run(body, given, x=0, y=0, threads=128, blocks=1, before=None):
    out = to_device(np.zeros(SIZE * max(1, blocks // 2), np.uint8) if before is None else before)
    launch(
        kernel(body, blocks),
        blocks,
        threads,
        out,
        to_device(given),
        x(out) if callable(x) else x,
        y,
    )
    return to_host(out, SIZE * max(1, blocks // 2))
