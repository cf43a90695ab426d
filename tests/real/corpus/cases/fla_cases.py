"""flash-linear-attention's kernels against its `naive` functions. Its packages have no tests."""

from functools import partial

import pytest
import torch
from comparing import compare, normal
from fla import ops
from fla.modules.norm.layernorm import layer_norm, layer_norm_ref, rms_norm, rms_norm_ref
from fla.ops.gated_delta_rule.naive import naive_recurrent_gated_delta_rule
from fla.ops.gla.naive import naive_recurrent_gla
from fla.ops.hgrn import chunk_hgrn, fused_recurrent_hgrn
from fla.ops.hgrn.naive import naive_recurrent_hgrn
from fla.ops.simple_gla.naive import naive_recurrent_simple_gla
from torch.nn.functional import logsigmoid, normalize

HEADS, WIDTH, DTYPE = 2, 64, torch.float16
pytestmark = [
    pytest.mark.parametrize("batch", [1, 3]),
    pytest.mark.parametrize("length", [5, 63, 65, 100, 130, 200]),
]
both_ways = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


def projections(batch, length):
    torch.manual_seed(0)
    return {name: normal(batch, length, HEADS, WIDTH, dtype=DTYPE) for name in "qkv"}


def gate(*shape):
    return logsigmoid(normal(*shape))


@both_ways
@pytest.mark.parametrize("way", ["chunk", "fused_recurrent"])
def test_simple_gla(batch, length, way, backward):
    inputs = projections(batch, length) | {"g": gate(batch, length, HEADS)}
    compare(getattr(ops, f"{way}_simple_gla"), naive_recurrent_simple_gla, inputs, backward)


@both_ways
def test_gla(batch, length, backward):
    inputs = projections(batch, length) | {"gk": gate(batch, length, HEADS, WIDTH)}
    compare(ops.fused_recurrent_gla, naive_recurrent_gla, inputs, backward)


@pytest.mark.parametrize("way", ["chunk", "fused_recurrent"])
def test_gated_delta_rule(batch, length, way):
    inputs = projections(batch, length)
    inputs |= {name: normalize(inputs[name], dim=-1) for name in "qk"}
    inputs["beta"] = normal(batch, length, HEADS, dtype=DTYPE).sigmoid()
    inputs["g"] = gate(batch, length, HEADS)
    compare(getattr(ops, f"{way}_gated_delta_rule"), naive_recurrent_gated_delta_rule, inputs)


@both_ways
@pytest.mark.parametrize("function", [chunk_hgrn, fused_recurrent_hgrn], ids=["chunk", "recurrent"])
def test_hgrn(batch, length, function, backward):
    torch.manual_seed(0)
    inputs = {"x": normal(batch, length, 100), "g": gate(batch, length, 100)}
    compare(function, naive_recurrent_hgrn, inputs, backward)


@pytest.mark.parametrize("pair", [(layer_norm, layer_norm_ref), (rms_norm, rms_norm_ref)])
def test_norm(batch, length, pair):
    torch.manual_seed(0)
    inputs = {"x": normal(batch, length, 200), "weight": normal(200), "bias": normal(200)}
    compare(*(partial(each, eps=1e-5) for each in pair), inputs, backward=True)
