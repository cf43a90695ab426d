"""Forms that an SM90 lacks, beside the host code of NVIDIA's headers, or else numpy."""

import ctypes

import numpy as np
import pytest

from emulated import launch
from isa import forms

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("blackwell")]
HEAD = ".version 8.8\n.target sm_100a\n.address_size 64\n"
# Each is the instruction on the device, and plain C++ on the host.
CONVERSIONS = {
    "to_e2m1": "__nv_cvt_float2_to_fp4x2(pair, __NV_E2M1, cudaRoundNearest)",
    "to_e2m3": "__nv_cvt_float2_to_fp6x2(pair, __NV_E2M3, cudaRoundNearest)",
    "to_e3m2": "__nv_cvt_float2_to_fp6x2(pair, __NV_E3M2, cudaRoundNearest)",
    "from_e2m1": "bits(__nv_cvt_fp4x2_to_halfraw2(word, __NV_E2M1))",
    "from_e2m3": "bits(__nv_cvt_fp6x2_to_halfraw2(word & 0x3F3F, __NV_E2M3))",
    "from_e3m2": "bits(__nv_cvt_fp6x2_to_halfraw2(word & 0x3F3F, __NV_E3M2))",
    "from_ue8m0": "bits(__nv_cvt_e8m0x2_to_bf162raw(word))",
    **{
        f"to_ue8m0_{source}_{limit}_{mode}": f"__nv_cvt_{source}_to_e8m0x2({given}, __NV_{limit}, cudaRound{mode})"
        for source, given in (("float2", "pair"), ("bfloat162raw", "halves"))
        for limit in ("NOSAT", "SATFINITE")
        for mode in ("Zero", "PosInf")
    },
}
START = """
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
template <class T> __host__ __device__ unsigned bits(T pair) { return pair.x | pair.y << 16; }
#define BOTH(name, result)                                                                    \\
  __host__ __device__ unsigned one_##name(float2 pair) {                                      \\
    unsigned word;                                                                            \\
    memcpy(&word, &pair, 4);                                                                  \\
    __nv_bfloat162_raw halves;                                                                \\
    halves.x = word, halves.y = word >> 16;                                                   \\
    return result;                                                                            \\
  }                                                                                           \\
  extern "C" __global__ void name(unsigned* out, float2* in) {                                \\
    int at = blockIdx.x * 64 + threadIdx.x;                                                   \\
    out[at] = one_##name(in[at]);                                                             \\
  }                                                                                           \\
  extern "C" void host_##name(unsigned* out, float2* in, int count) {                         \\
    for (int at = 0; at < count; at++) out[at] = one_##name(in[at]);                          \\
  }
"""
SOURCE = START + "".join(f"BOTH({name}, {call})\n" for name, call in CONVERSIONS.items())


def floats(position):
    return np.array(forms.column("f32", position), np.uint32).view(np.float32)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_agrees_with_nvidias_host_code(module_shop, name):
    ptx = module_shop.ptx(SOURCE, "compute_120a", "-w").decode()
    assert all(f"{kind}x2" in ptx for kind in ("e2m1", "e2m3", "e3m2", "ue8m0"))
    host = ctypes.CDLL(module_shop.nvcc(SOURCE, ["compute_120a"], "-w", "-cudart=static"))
    steps = np.arange(-2048, 2048, dtype=np.float32) / 64
    pairs = np.concatenate([floats(0), floats(1), steps]).repeat(2)[1:-127].copy()
    got, wanted = np.zeros((2, pairs.size // 2), np.uint32)
    launch(ptx, name, got.size // 64, 64, got, pairs)
    getattr(host, f"host_{name}")(wanted.ctypes, pairs.ctypes, wanted.size)
    wrong = got != wanted
    assert not wrong.any(), [
        *zip(pairs.reshape(-1, 2)[wrong], got[wrong], wanted[wrong], strict=True)
    ][:4]


def halves(position):
    return np.array(forms.column("f16", position), np.uint16).view(np.float16).astype(np.float32)


def pairs(position):
    return np.array(forms.column("f32x2", position), np.uint64).view(np.float32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("add.rn.f32x2 >f32x2, <f32x2, <f32x2", lambda: pairs(0) + pairs(1)),
        ("mul.f32x2 >f32x2, <f32x2, <f32x2", lambda: pairs(0) * pairs(1)),
        ("add.rn.f32.f16 >f32, <f16, <f32", lambda: halves(0) + floats(1)),
        (
            "max.f32 >f32, <f32, <f32, <f32",
            lambda: np.fmax.reduce([floats(n) + 0 for n in range(3)]),
        ),
        (
            "min.NaN.abs.f32 >f32, <f32, <f32, <f32",
            lambda: abs(np.stack([*map(floats, range(3))])).min(0),
        ),
        (
            "redux.sync.max.abs.NaN.f32 >f32, <f32, -1",
            lambda: abs(floats(0)).reshape(-1, 32).max(1).repeat(32),
        ),
    ],
)
def test_a_form_agrees_with_numpy(form, expected):
    ((output,),) = forms.results([form], launch, head=HEAD)
    np.testing.assert_array_equal(output.copy().view(np.float32).ravel(), expected())


def test_stochastic_rounding_goes_up_as_often_as_the_lost_part_says():
    form = "cvt.rs.bf16x2.f32 >b32, 0f3F804000, 0f3F800000, <b32"
    ((output,),) = forms.results([form], launch, head=HEAD)
    noise, (low, high) = np.array(forms.column("b32", 0)) >> 16, output.copy().view(np.uint16).T
    assert (low == 0x3F80).all()
    assert (high == 0x3F80 + (noise >= 0xC000)).all()
