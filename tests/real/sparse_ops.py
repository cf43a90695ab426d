"""Runs on the virtual GPU: torch's OpInfo ops on sparse tensors, beside the same on the CPU."""

import itertools

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

LAYOUTS = [getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")]
MOST_SAMPLES = 6


def samples_of(op, layout):
    """Returns the op's sparse samples, or else its dense ones with the first tensor made sparse."""
    try:
        return list(op.sample_inputs_sparse(layout, "cpu", torch.float32))
    except NotImplementedError:
        dense = op.sample_inputs("cpu", torch.float32)
    blocks = {"blocksize": (1, 1)} if layout in (torch.sparse_bsr, torch.sparse_bsc) else {}
    matrices = [each for each in dense if torch.is_tensor(each.input) and each.input.dim() == 2]
    for each in matrices:
        each.input = each.input.to_sparse(layout=layout, **blocks)
    return matrices


@pytest.mark.parametrize("in_place", [False, True], ids=["new", "in_place"])
@pytest.mark.parametrize(
    ("op", "layout"),
    [
        pytest.param(op, layout, id=f"{op.full_name}-{layout}")
        for op, layout in itertools.product(op_db, LAYOUTS)
        if "rand" not in op.name and "empty" not in op.name
        if op.supports_sparse_layout(layout) or op.name in ("mm", "addmm", "add", "index_select")
    ],
)
def test_op(op, layout, in_place):
    torch.manual_seed(0)
    function = op.inplace_variant if in_place else op.op
    samples, compared = samples_of(op, layout) if function else [], 0
    for sample in samples[:: len(samples) // MOST_SAMPLES + 1]:
        given = (sample.input, *sample.args), sample.kwargs
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cuda, given)
        try:
            wanted = function(*given[0], **given[1])
        except (RuntimeError, TypeError):
            continue
        got = function(*args, **kwargs)
        torch.testing.assert_close(
            (got, args), (wanted, given[0]), equal_nan=True, check_device=False
        )
        compared += 1
    if not compared:
        pytest.skip("The CPU takes none of these samples.")
