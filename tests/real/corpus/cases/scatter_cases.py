"""torch-scatter's CUDA kernels against its own CPU code. Its source package has no tests."""

import pytest
import torch
import torch_scatter
from torch_scatter.testing import dtypes, reductions

SEGMENTS = 19
pytestmark = [
    pytest.mark.parametrize("dtype", dtypes, ids=str),
    pytest.mark.parametrize("shape", [(40,), (3000,), (70, 3), (300, 33), (900, 70)], ids=str),
]


def operands(shape, dtype):
    """Returns sorted indices, and whole numbers so small that their sums are exact in any order."""
    torch.manual_seed(0)
    return torch.randint(-2, 3, shape).to(dtype), torch.randint(SEGMENTS, shape[:1]).sort().values


def bounds_of(index):
    return torch.searchsorted(index, torch.arange(SEGMENTS + 1))


def compare(function, source, index, **options):
    expected = function(source, index, **options)
    torch.testing.assert_close(function(source.cuda(), index.cuda(), **options).cpu(), expected)


@pytest.mark.parametrize("reduce", reductions)
def test_scatter(shape, dtype, reduce):
    source, index = operands(shape, dtype)
    compare(torch_scatter.scatter, source, index[torch.randperm(len(index))], dim=0, reduce=reduce)


@pytest.mark.parametrize("reduce", reductions)
def test_segment_coo(shape, dtype, reduce):
    compare(torch_scatter.segment_coo, *operands(shape, dtype), reduce=reduce)


@pytest.mark.parametrize("reduce", reductions)
def test_segment_csr(shape, dtype, reduce):
    source, index = operands(shape, dtype)
    compare(torch_scatter.segment_csr, source, bounds_of(index), reduce=reduce)


def test_gather_coo(shape, dtype):
    source, index = operands(shape, dtype)
    compare(torch_scatter.gather_coo, source[:SEGMENTS], index)


def test_gather_csr(shape, dtype):
    source, index = operands(shape, dtype)
    compare(torch_scatter.gather_csr, source[:SEGMENTS], bounds_of(index))
