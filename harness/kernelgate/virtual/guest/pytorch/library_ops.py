"""The strides and waits of the ops that call cuDNN or cuSOLVER, where a dry run cannot follow."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..errors import for_the_caller, forward
from ..torch_internals import internals
from .dry_runs import Outcome
from .on_cpu import map_tensors

NAMES = re.compile(
    r"convolution(_backward)?|_batch_norm_with_update|cholesky"
    r"|_?linalg_(eig|eigvals|eigh|svd|lstsq|ldl_factor_ex|matrix_exp)"
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _empty_on(device: Any, like: Any) -> Any:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)


def _in_cudnns_layout(result: Any, x: Any, weight: Any) -> Any:
    """The dry run of a convolution takes torch's own kernels, since cuDNN is off."""
    layout = _CHANNELS_LAST.get(x.dim())
    suggested = (internals.suggested_format(each) for each in (x, weight))
    if not layout or x.dtype == torch.float64 or layout not in suggested:
        return result
    return map_tensors(
        lambda each: torch.empty_like(each, memory_format=layout) if each.dim() > 1 else each,
        result,
    )


def _check_for_cudnn(x: Any, *parameters: Any) -> None:
    """`batch_norm` makes its parameters contiguous for cuDNN, and this form of it does not."""
    takes_cudnn = x.dim() > 2 and all(
        each is not None and each.dtype in (torch.float32, torch.float64) for each in parameters
    )
    if takes_cudnn and not all(each.is_contiguous() for each in parameters):
        raise for_the_caller(RuntimeError("Expected contiguous tensors in cudnn_batch_norm"))


def complete(op: Any, args: tuple[Any, ...], outcome: Outcome) -> Outcome:
    """Returns the outcome of one of these ops, given that of its dry run."""
    name = op.__name__
    if name.startswith("convolution"):
        x, weight = args[1:3] if "backward" in name else args[:2]
        return outcome._replace(result=_in_cudnns_layout(outcome.result, x, weight))
    if name.startswith("_batch_norm"):
        _check_for_cudnn(*args[:5])
        return outcome
    if outcome.is_complete:
        return outcome
    # On an H100, no CUDA graph can hold the other ops.
    outcome = outcome._replace(waits=True)
    if name not in ("_linalg_svd.default", "linalg_eig.default"):
        return outcome
    # torch's meta functions give CUDA's strides unless they are told of another device.
    shaped = forward(op, _empty_on("meta", args[0]), *args[1:])
    return outcome._replace(result=map_tensors(lambda t: _empty_on(args[0].device, t), shaped))
