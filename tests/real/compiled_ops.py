"""Runs on the virtual GPU: what torch.compile makes of torch's OpInfo ops, beside eager on the CPU."""

import os

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

# Their values are random, or are not defined.
UNDEFINED = ("empty", "rand", "normal", "uniform", "dropout", "bernoulli", "multinomial", "cauchy")
UNDEFINED += ("exponential", "geometric", "rrelu", "fractional", "lowrank", "resize", "jiterator")
OPS = [
    op
    for op in op_db
    if torch.float32 in op.supported_dtypes("cuda") & op.supported_dtypes("cpu")
    and not any(word in op.name for word in UNDEFINED)
    and not op.name.startswith(("linalg", "fft", "sparse", "signal", "_", "torch."))
][:: int(os.environ["EVERY"])]


def size(sample):
    return sum(t.numel() for t in tree_leaves([sample.input, sample.args]) if torch.is_tensor(t))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_op(op):
    torch.manual_seed(0)
    torch._dynamo.reset()
    sample = max(op.sample_inputs("cpu", torch.float32), key=size)
    given = (sample.input, *sample.args), sample.kwargs
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cuda, given)
    if "device" in kwargs:
        kwargs["device"] = "cuda"
    wanted = op.op(*given[0], **given[1])
    got = torch.compile(lambda: op.op(*args, **kwargs))()
    torch.testing.assert_close(
        got, wanted, rtol=1e-4, atol=1e-4, equal_nan=True, check_device=False
    )
