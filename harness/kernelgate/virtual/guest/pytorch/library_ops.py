"""The strides and waits of the ops that call cuDNN or cuSOLVER, where a dry run cannot follow."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..errors import for_the_caller, forward
from ..torch_internals import internals, set_layout_of_convolution
from .dry_runs import Outcome
from .on_cpu import map_tensors

NAMES = re.compile(
    r"convolution(_backward)?|_batch_norm_with_update|cholesky"
    r"|_?linalg_(eig|eigvals|eigh|svd|lstsq|ldl_factor_ex|matrix_exp)"
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _empty_on(device: Any, like: Any) -> Any:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)


def _cudnns_layout(x: Any, weight: Any) -> Any:
    layout = _CHANNELS_LAST.get(x.dim())
    is_suggested = layout in (internals.suggested_format(each) for each in (x, weight))
    return layout if is_suggested and x.dtype != torch.float64 else torch.contiguous_format


def _in_cudnns_layout(result: Any, x: Any, weight: Any) -> Any:
    """The dry run of a convolution takes torch's own kernels, since cuDNN is off."""
    if x.dim() == 3:
        # A convolution over one axis runs as one over two, on a contiguous input.
        x, weight = x.new_empty(1, 1, 1, 1), weight.unsqueeze(2)
    if (layout := _cudnns_layout(x, weight)) == torch.contiguous_format:
        return result

    def rearranged(tensor: Any) -> Any:
        if tensor.dim() == 3:
            return rearranged(tensor.unsqueeze(2)).squeeze(2)
        return torch.empty_like(tensor, memory_format=layout) if tensor.dim() > 1 else tensor

    return map_tensors(rearranged, result)


def install() -> None:
    """Makes torch.compile expect cuDNN's layout too, though cuDNN is off."""
    usual = internals.layout_of_convolution

    def layout_of_convolution(x: Any, weight: Any, backend: Any) -> Any:
        return _cudnns_layout(x, weight) if x.is_cuda else usual(x, weight, backend)

    set_layout_of_convolution(layout_of_convolution)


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
