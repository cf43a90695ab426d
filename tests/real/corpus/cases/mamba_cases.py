"""mamba-ssm's kernels against its `_ref` functions. Its source package tests none of them so."""

from functools import partial

import pytest
import torch
from comparing import compare, normal
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref
from mamba_ssm.ops.triton import layernorm_gated, selective_state_update

BATCH, STATE = 2, 8
pytestmark = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)


def decay(*shape):
    return -0.5 * torch.rand(shape, device="cuda")


@pytest.mark.parametrize("length", [16, 100, 128, 372, 1024, 2100])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("gated", [False, True], ids=["plain", "gated"])
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_selective_scan(dtype, length, groups, gated, backward):
    torch.manual_seed(0)
    width = 4
    inputs = {
        "u": normal(BATCH, width, length, dtype=dtype),
        "delta": normal(BATCH, width, length, dtype=dtype),
        "A": decay(width, STATE),
        "B": normal(BATCH, groups, STATE, length, dtype=dtype),
        "C": normal(BATCH, groups, STATE, length, dtype=dtype),
        "D": normal(width),
        "delta_bias": normal(width),
    }
    if gated:
        inputs["z"] = normal(BATCH, width, length, dtype=dtype)
    pair = selective_scan_fn, selective_scan_ref
    compare(*(partial(each, delta_softplus=True) for each in pair), inputs, backward)


@pytest.mark.parametrize("width", [64, 100, 2048])
@pytest.mark.parametrize("state", [16, 64])
def test_selective_state_update(dtype, width, state):
    torch.manual_seed(0)
    inputs = {name: normal(BATCH, width, dtype=dtype) for name in ("x", "dt", "z")}
    inputs |= {name: normal(BATCH, state, dtype=dtype) for name in "BC"}
    inputs |= {"state": normal(BATCH, width, state, dtype=dtype), "A": decay(width, state)}
    inputs |= {"D": normal(width), "dt_bias": normal(width)}
    module = selective_state_update
    pair = module.selective_state_update, module.selective_state_update_ref
    compare(*(partial(each, dt_softplus=True) for each in pair), inputs)


@pytest.mark.parametrize("width", [64, 1000])
@pytest.mark.parametrize("norm_first", [False, True])
def test_gated_norm(dtype, width, norm_first):
    torch.manual_seed(0)
    inputs = {name: normal(BATCH, 37, width, dtype=dtype) for name in "xz"}
    inputs |= {"weight": normal(width), "bias": normal(width)}
    pair = layernorm_gated.rmsnorm_fn, layernorm_gated.rms_norm_ref
    compare(*(partial(each, norm_before_gate=norm_first) for each in pair), inputs, backward=True)
