"""Runs on the virtual GPU: each op of torchvision's beside its CPU form, forward and backward."""

import pytest
import torch
from torch.testing import assert_close
from torchvision import ops

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 3e-2}


@pytest.fixture(autouse=True, params=range(3))
def seed(request):
    torch.manual_seed(request.param)


def boxes(count, size):
    corner = torch.rand(count, 2) * size * 0.6
    return torch.cat([corner, corner + 1 + torch.rand(count, 2) * size * 0.4], 1)


def compare(function, dtype, learnt, fixed=()):
    """The CPU computes halves in fp32."""
    learnt, fixed, sides = [t.to(dtype) for t in learnt], [t.to(dtype) for t in fixed], []
    for device, kind in (("cuda", dtype), ("cpu", torch.promote_types(dtype, torch.float32))):
        inputs = [each.detach().to(device, kind).requires_grad_() for each in learnt]
        out = function(*inputs, *(each.to(device, kind) for each in fixed))
        weights = torch.arange(out.numel()).cos().view(out.shape).to(dtype).to(out)
        sides.append([t.cpu().double() for t in (out, *torch.autograd.grad(out, inputs, weights))])
    for got, wanted in zip(*sides, strict=True):
        assert_close(got, wanted, rtol=0, atol=TOLERANCES[dtype] * wanted.abs().max().item())


@pytest.mark.parametrize("count", [1, 63, 700])
@pytest.mark.parametrize("threshold", [0.2, 0.7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_nms(count, threshold, dtype):
    given = boxes(count, 100).to(dtype), torch.randperm(count).to(dtype)
    assert_close(ops.nms(*(t.cuda() for t in given), threshold).cpu(), ops.nms(*given, threshold))


@DTYPES
@pytest.mark.parametrize(
    ("op", "options"),
    [
        (ops.roi_align, {"aligned": True}),
        (ops.roi_align, {"sampling_ratio": 2}),
        (ops.roi_pool, {}),
        (ops.ps_roi_align, {"sampling_ratio": 2}),
        (ops.ps_roi_pool, {}),
    ],
)
def test_regions(op, options, dtype):
    # Halves would round the edges of the bins otherwise than the CPU's fp32, but for whole boxes.
    corners = boxes(9, 20)
    corners = corners.round() if dtype == torch.float16 else corners
    regions = torch.cat([torch.randint(2, (9, 1)), corners], 1)
    compare(lambda *both: op(*both, 4, **options), dtype, [torch.randn(2, 32, 21, 23)], [regions])


@DTYPES
@pytest.mark.parametrize("masked", [False, True])
def test_deform_conv2d(masked, dtype):
    def convolve(x, offset, weight, bias, mask=None):
        return ops.deform_conv2d(x, offset, weight, bias, stride=(2, 1), padding=1, mask=mask)

    # The gradient jumps where a point crosses a pixel, so none lies near one.
    offset = torch.randint(-2, 2, (2, 36, 5, 8)) + torch.randint(1, 8, (2, 36, 5, 8)) / 8
    given = [torch.randn(2, 6, 9, 8), offset, torch.randn(4, 3, 3, 3), torch.randn(4)]
    compare(convolve, dtype, [*given, *[torch.rand(2, 18, 5, 8)] * masked])
