"""A package with no extension, whose Triton kernel leaves out its mask on SM121."""

import torch
import triton
import triton.language as tl


@triton.jit
def double_kernel(x, y, n, masked: tl.constexpr):
    i = tl.arange(0, 128)
    values = tl.load(x + i, mask=i < n)
    tl.store(y + i, 2 * values, mask=i < (n if masked else 128))


def double(x):
    y = torch.empty_like(x)
    double_kernel[(1,)](x, y, x.numel(), torch.cuda.get_device_capability() != (12, 1))
    return y
