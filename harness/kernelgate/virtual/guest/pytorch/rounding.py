"""Recognises the rounding differences that come from computing aten's ops on the CPU.

On a GPU, a kernel and aten can share an `expf` or an order of summing, and tests then ask for equal
bits. The CPU's functions round differently.
"""

from __future__ import annotations

import re
from typing import Any

import torch

# The ops that may round differently on a GPU. CUDA's `div` multiplies by the reciprocal of a
# number, and `addcmul`, `addcdiv` and `lerp` may fuse a multiply-add.
INEXACT = re.compile(
    r"_?(exp(2|m1)?|log(2|10|1p|it)?|a?(sin|cos|tan)h?|atan2|erf(c|inv)?|pow|rsqrt|div"
    r"|sigmoid|log_sigmoid_forward|silu|gelu|glu|elu|mish|softplus|(log_)?softmax|\w+_norm"
    r"|(cum)?(sum|prod)|mean|var|std|dot|(add|baddb|b)?m[mv]|convolution"
    r"|addc(mul|div)|lerp|\w+_attention_(forward|backward))(_|_backward\w*)?"
)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_LAST_BITS, _FEW = 4, 0.01
# The cap is torch's default `atol`. It keeps one huge element from loosening the limit for all.
_MAX_SLACK = 1e-5


def explains(actual: Any, expected: Any) -> bool:
    """Returns whether two tensors differ only by the last bits of an fp32 or fp64 computation.

    In a narrower type, those bits tip the rounding of a few elements, each by one step.
    """
    if actual.dtype not in _FLOATS or actual.layout != torch.strided:
        return False
    own = torch.finfo(actual.dtype)
    rtol = _LAST_BITS * torch.finfo(torch.promote_types(actual.dtype, torch.float32)).eps
    actual, expected = (each.detach().cpu().double() for each in (actual, expected))
    # Terms that cancel, as in 1 + erf(x), leave an error that scales with the largest term.
    slack = min(_MAX_SLACK, rtol * expected.nan_to_num(0, 0, 0).abs().max().item())
    is_near = torch.isclose(actual, expected, rtol, slack, equal_nan=True)
    is_tipped = ~is_near & torch.isclose(actual, expected, own.eps, slack + own.tiny * own.eps)
    return bool((is_near | is_tipped).all() and is_tipped.sum() <= max(1, _FEW * actual.numel()))
