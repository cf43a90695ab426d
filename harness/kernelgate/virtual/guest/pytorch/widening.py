"""Computes an op in a wider dtype, where its CPU kernel is less exact than its CUDA kernel.

A test that takes such an op for its reference would otherwise fail a correct kernel.
"""

from __future__ import annotations

from typing import Any

import torch

from .on_cpu import map_tensors, tensors_in

HALVES = (torch.float16, torch.bfloat16)
# In 16 bits, the CPU kernels of these ops round on the way, and have up to 34 times the error that
# an H200 has.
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
# The CPU kernels of these ops add term by term, where a GPU adds in a tree. Over 32,000 terms in
# fp32, they have up to 120 times the error that an H200 has.
_ADD_IN_TURN = {
    *("_cdist_forward", "_foreach_norm", "linalg_vector_norm", "addmv", "addmv_"),
    *("_log_softmax_backward_data", "_softmax_backward_data", "embedding_dense_backward"),
    *("native_batch_norm_backward", "native_group_norm_backward", "native_layer_norm_backward"),
}
# These ops do the same, except along the last dimension.
_ADD_IN_TURN_IF_STRIDED = {"_softmax", "_log_softmax"}
_INEXACT_IN_HALVES = _ROUND_ON_THE_WAY | _ROUND_A_NUMBER
_ALL = _INEXACT_IN_HALVES | _ADD_IN_TURN | _ADD_IN_TURN_IF_STRIDED


def wider_dtype(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns the dtype in which to compute this call, or None if its own is exact enough."""
    op = name.partition(".")[0]
    if op not in _ALL or _sets_the_results_dtype(op, args, kwargs):
        return None
    if op in _ROUND_A_NUMBER and not any(isinstance(x, float) for x in (*args, *kwargs.values())):
        return None
    # With several dtypes among the tensors, the result's dtype is not known here.
    dtypes = {t.dtype for t in tensors_in([args, [*kwargs.values()]]) if t.is_floating_point()}
    if dtypes == {torch.float32}:
        is_strided = op in _ADD_IN_TURN_IF_STRIDED and args[1] not in (-1, args[0].dim() - 1)
        return torch.float64 if is_strided or op in _ADD_IN_TURN else None
    is_half = len(dtypes) == 1 and dtypes.issubset(HALVES)
    return torch.float32 if is_half and op in _INEXACT_IN_HALVES else None


def _sets_the_results_dtype(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if op in ("_softmax", "_log_softmax", "_foreach_norm"):
        return any(args[2:])
    return bool(kwargs.get("dtype"))


def compute_in(wide: Any, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Computes an op with its narrower tensors in the dtype `wide`, and narrows the results."""
    narrower = HALVES if wide == torch.float32 else (torch.float32,)
    given = (t for t in tensors_in([args, [*kwargs.values()]]) if t.dtype in narrower)
    pairs = {id(tensor): (tensor, tensor.to(wide)) for tensor in given}
    narrow = {id(copy): tensor for tensor, copy in pairs.values()}
    dtype = next((tensor.dtype for tensor in narrow.values()), wide)

    def widen(tensor: Any) -> Any:
        return pairs[id(tensor)][1] if id(tensor) in pairs else tensor

    def restore(output: Any) -> Any:
        if id(output) not in narrow:
            return output.to(dtype) if output.dtype == wide else output
        tensor = narrow[id(output)]
        if tensor.shape != output.shape:
            tensor.resize_(output.shape)
        return tensor.copy_(output)

    options = {name: map_tensors(widen, value) for name, value in kwargs.items()}
    return map_tensors(restore, op(*map_tensors(widen, args), **options))
