"""Computes an op on 16-bit tensors in fp32, as its CUDA kernel does."""

from __future__ import annotations

from typing import Any

import torch

from .on_cpu import map_tensors, tensors_in

DTYPES = (torch.float16, torch.bfloat16)
# The CPU kernels of these ops round on the way, and have up to 34 times the error that an H200 has.
# A test that takes one for its reference would fail a correct kernel.
_ROUND_ON_THE_WAY = {
    "_log_softmax",
    "embedding_dense_backward",
    "native_layer_norm_backward",
    "nll_loss2d_forward",
    "nll_loss_forward",
    "prod",
}
# The CPU kernels of these ops round a number among their arguments to 16 bits.
_ROUND_A_NUMBER = {"add", "add_", "sub", "sub_", "rsub"}


def is_less_exact_on_cpu(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    op = name.partition(".")[0]
    if op in _ROUND_A_NUMBER:
        if not any(isinstance(each, float) for each in (*args, *kwargs.values())):
            return False
    elif op not in _ROUND_ON_THE_WAY or kwargs.get("dtype") or (op == "_log_softmax" and args[2]):
        return False
    # With any other dtype among the tensors, the result's dtype is not known here.
    dtypes = {t.dtype for t in tensors_in([args, [*kwargs.values()]]) if t.is_floating_point()}
    return len(dtypes) == 1 and dtypes.issubset(DTYPES)


def in_float(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Computes an op in float32, and narrows the results."""
    wide = {
        id(t): (t, t.float()) for t in tensors_in([args, [*kwargs.values()]]) if t.dtype in DTYPES
    }
    narrow = {id(copy): tensor for tensor, copy in wide.values()}
    dtype = next((tensor.dtype for tensor in narrow.values()), torch.float32)

    def widen(tensor: Any) -> Any:
        return wide[id(tensor)][1] if id(tensor) in wide else tensor

    def restore(output: Any) -> Any:
        if id(output) in narrow:
            return narrow[id(output)].resize_(output.shape).copy_(output)
        return output.to(dtype) if output.dtype == torch.float32 else output

    options = {name: map_tensors(widen, value) for name, value in kwargs.items()}
    return map_tensors(restore, op(*map_tensors(widen, args), **options))
