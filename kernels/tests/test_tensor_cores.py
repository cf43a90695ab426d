"""The ops that take another kind of tensor core on each target."""

import pytest
import torch

from llm_kernels import ops, reference


def whole_numbers(rows, width, device):
    """So that every sum is exact, however few digits a tensor core keeps."""
    return torch.randint(-3, 4, (rows, width), device=device).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(0, 8, 8), (3, 5, 0), (1, 1, 1), (128, 64, 128), (130, 70, 300)]
)
def test_scaled_gemm(device, m, n, k):
    scales = (torch.rand(rows, device=device) for rows in (m, n))
    args = whole_numbers(m, k, device), whole_numbers(n, k, device), *scales
    torch.testing.assert_close(ops.scaled_gemm(*args), reference.scaled_gemm(*args))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(2, 0, 8), (1, 1, 1), (3, 64, 64), (2, 200, 40)], ids=str)
def test_attention(device, dtype, shape):
    args = *torch.randn(3, *shape, device=device).to(dtype), 0.2
    # The kernel rounds its weights, too.
    room = torch.finfo(dtype).eps
    found, wanted = ops.attention(*args), reference.attention(*args)
    torch.testing.assert_close(found, wanted, rtol=room, atol=room / 2)


@pytest.mark.parametrize(
    ("dtype", "width", "keys", "words"),
    [
        (torch.float32, 8, 4, "float16"),
        (torch.float16, 65, 4, "at most 64"),
        (torch.float16, 8, 5, "one shape"),
    ],
)
def test_attention_refuses(device, dtype, width, keys, words):
    query, key = (torch.ones(1, tokens, width, dtype=dtype, device=device) for tokens in (4, keys))
    with pytest.raises(RuntimeError, match=words):
        torch.ops.llm_kernels.attention(query, key, key, 1.0)
