"""Computes an op in a wider dtype, where its CPU kernel is less exact than its CUDA kernel.

A test that takes such an op for its reference would otherwise fail a correct kernel.
"""

from __future__ import annotations

from typing import Any

import torch

from ..on_cpu import map_tensors, tensors_in
from .arguments import into_out

# Each dtype that is to be replaced, and its replacement.
Widening = dict[Any, Any]
HALVES = (torch.float16, torch.bfloat16)
FLOATS: Widening = {**dict.fromkeys(HALVES, torch.float32), torch.complex32: torch.complex64}
FP4 = getattr(torch, "float4_e2m1fn_x2", None)
# The dtypes that many CPU kernels lack.
_RARE: Widening = {
    **FLOATS,
    **{dtype: torch.float32 for name, dtype in vars(torch).items() if name.startswith("float8_")},
    **dict.fromkeys((torch.uint16, torch.uint32, torch.uint64), torch.int64),
    FP4: torch.uint8,
}
# In 16 bits, the CPU kernels of these ops round on the way, and have up to 34 times the error that
# an H200 has.
_ROUND_ON_THE_WAY = {
    "_log_softmax",
    "embedding_dense_backward",
    "grid_sampler_2d",
    "grid_sampler_3d",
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


def for_exactness(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Widening | None:
    """Returns the dtypes in which to compute this call, or None if its own are exact enough."""
    op = name.partition(".")[0]
    if op not in _ALL or _sets_the_results_dtype(op, args, kwargs):
        return None
    if op in _ROUND_A_NUMBER and not any(isinstance(x, float) for x in (*args, *kwargs.values())):
        return None
    # With several dtypes among the tensors, the result's dtype is not known here.
    dtypes = {t.dtype for t in tensors_in([args, [*kwargs.values()]]) if t.is_floating_point()}
    if dtypes == {torch.float32}:
        is_strided = op in _ADD_IN_TURN_IF_STRIDED and args[1] not in (-1, args[0].dim() - 1)
        return {torch.float32: torch.float64} if is_strided or op in _ADD_IN_TURN else None
    is_half = len(dtypes) == 1 and dtypes.issubset(HALVES)
    return FLOATS if is_half and op in _INEXACT_IN_HALVES else None


def _sets_the_results_dtype(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if op in ("_softmax", "_log_softmax", "_foreach_norm"):
        return any(args[2:])
    return bool(kwargs.get("dtype"))


def for_lack_of_a_kernel(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Widening:
    """Returns dtypes that the CPU is likelier to have a kernel for, if there are any."""
    given = [*args, *kwargs.values()]
    dtypes = [*(t.dtype for t in tensors_in(given)), *filter(_is_dtype, given)]
    if wider := {each: _RARE[each] for each in dtypes if each in _RARE}:
        return wider
    # A float64 holds each value of these exactly.
    return {
        each: torch.float64 for each in dtypes[:1] if each.itemsize <= 4 and not each.is_complex
    }


def _is_dtype(value: Any) -> bool:
    return isinstance(value, torch.dtype)


def _converted(tensor: Any, dtype: Any) -> Any:
    """torch cannot convert fp4, whose ops only move bytes."""
    return tensor.view(dtype) if FP4 in (tensor.dtype, dtype) else tensor.to(dtype)


def compute_in(wider: Widening, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Computes an op with each dtype in `wider` replaced, and narrows the results."""
    given = (t for t in tensors_in([args, [*kwargs.values()]]) if t.dtype in wider)
    pairs = {id(tensor): (tensor, _converted(tensor, wider[tensor.dtype])) for tensor in given}
    originals = {id(copy): tensor for tensor, copy in pairs.values()}
    narrower = {copy.dtype: tensor.dtype for tensor, copy in reversed(pairs.values())}
    for wide, narrow in list(narrower.items()):
        # An op of complex numbers may have real results, and the reverse.
        if wide.is_complex or narrow == torch.float16:
            narrower.setdefault(wide.to_real(), narrow.to_real())
            narrower.setdefault(wide.to_complex(), narrow.to_complex())

    def widen(value: Any) -> Any:
        if _is_dtype(value):
            return wider.get(value, value)
        return map_tensors(lambda each: pairs[id(each)][1] if id(each) in pairs else each, value)

    def restore(output: Any) -> Any:
        if id(output) not in originals:
            return _converted(output, narrower.get(output.dtype, output.dtype))
        tensor = originals[id(output)]
        return into_out(_converted(output, tensor.dtype), tensor)

    options = {name: widen(value) for name, value in kwargs.items()}
    return map_tensors(restore, op(*map(widen, args), **options))
