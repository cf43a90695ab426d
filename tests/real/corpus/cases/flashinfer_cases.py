"""Ops that FlashInfer compiles at run time, against the references of its trace templates."""

import flashinfer
import pytest
import torch
from comparing import assert_near, normal
from flashinfer.trace.templates import activation, norm

pytestmark = [
    pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str),
    pytest.mark.parametrize("rows", [1, 19, 99]),
    pytest.mark.parametrize("width", [128, 1024, 3584, 11008]),
]


@pytest.mark.parametrize("name", ["silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"])
def test_activation(name, dtype, rows, width):
    torch.manual_seed(0)
    x = normal(rows, 2 * width, dtype=dtype)
    expected = getattr(activation, f"_{name}_reference")(x)
    assert_near(getattr(flashinfer, name)(x), expected, dtype)


@pytest.mark.parametrize("name", ["rmsnorm", "gemma_rmsnorm"])
def test_norm(name, dtype, rows, width):
    torch.manual_seed(0)
    x, weight = normal(rows, width, dtype=dtype), normal(width, dtype=dtype)
    expected = getattr(norm, f"_{name}_reference")(x, weight)
    assert_near(getattr(flashinfer, name)(x, weight), expected, dtype)
