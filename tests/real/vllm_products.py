"""vLLM's cutlass_scaled_mm beside the CPU's product. pytest runs this on a GPU."""

import pytest
import torch
from vllm import _custom_ops as ops


@pytest.mark.parametrize("m", [1, 33, 100, 300])
@pytest.mark.parametrize("has_bias", [False, True])
def test_fp8(m, has_bias):
    """Each m takes another tile. Whole numbers and powers of two keep every sum exact."""
    torch.manual_seed(m)
    a, b = (torch.randint(-3, 4, (rows, 400)).float() for rows in (m, 272))
    a_scales, b_scales = 2.0 ** torch.randint(-2, 2, (m, 1)), 2.0 ** torch.randint(-2, 2, (1, 272))
    bias = torch.randint(-9, 9, (272,)).bfloat16() * has_bias
    left, right = (each.to(torch.float8_e4m3fn).cuda() for each in (a, b))
    added = bias.cuda() if has_bias else None
    found = ops.cutlass_scaled_mm(
        left, right.T, a_scales.cuda(), b_scales.cuda(), torch.bfloat16, added
    )
    assert torch.equal(found.cpu(), (a @ b.T * a_scales * b_scales + bias).bfloat16())
