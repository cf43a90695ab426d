"""Answers a case of aten with the ops whose strides would fail an assertion of torch.compile.

torch.compile calls the kernel of each op that it cannot generate, and asserts that the result has
the sizes and strides of the op's fake tensor.
"""

import contextlib

import torch
from torch._inductor import lowering
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from host import aten_calls


def form(tensor):
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [(size, stride if size > 1 and tensor.numel() else 0) for size, stride in axes]


def faked(op, args, kwargs):
    """Returns the fake result, or None if its size depends on values or torch has no rule for it."""
    with contextlib.suppress(Exception), FakeTensorMode() as mode:
        args, kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
        return op(*args, **kwargs)


class Assertions(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.checked, self.failed = set(), set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_called = op in lowering.fallbacks and not op._schema.is_mutable
        expected = faked(op, args, kwargs) if is_called else None
        result = op(*args, **kwargs)
        for real, fake in zip(tree_leaves(result), tree_leaves(expected), strict=False):
            if torch.is_tensor(real) and torch.is_tensor(fake) and real.layout == torch.strided:
                (self.checked if form(real) == form(fake) else self.failed).add(op.__name__)
        return result


def answer(case):
    with Assertions() as mode:
        aten_calls.answer(case)
    return {"checked": sorted(mode.checked), "failed": sorted(mode.failed)}
