"""Compares a kernel's results and gradients with those of a reference function."""

import torch

# The root mean square error that is allowed, relative to the reference's. Tensor cores multiply
# fp32 as tf32, which has fp16's digits.
LIMITS = {torch.float32: 0.005, torch.float16: 0.008, torch.bfloat16: 0.03}


def assert_near(actual, expected, dtype):
    assert actual.shape == expected.shape
    error = (actual.float() - expected.float()).square().mean().sqrt()
    assert error <= LIMITS[dtype] * expected.float().square().mean().sqrt() + 1e-6


def compare(function, reference, inputs, backward=False):
    """The first of `inputs` gives the dtype, and the first of several results is compared."""
    results = []
    for each in (function, reference):
        own = {name: x.clone().requires_grad_(backward) for name, x in inputs.items()}
        result = each(**own)
        result = result[0] if isinstance(result, tuple) else result
        if backward:
            torch.manual_seed(1)
            result.backward(torch.randn(result.shape, device="cuda").to(result.dtype))
        results.append([result.detach(), *(x.grad for x in own.values() if backward)])
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected, next(iter(inputs.values())).dtype)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)
