"""The ops whose CPU kernel is missing or slow, takes other arguments, or gives other results.

An adapter gets the op and the op's arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...torch_internals import internals
from . import attention, integers, products, scaled_products, ties, widening
from .arguments import into_out


def _softmax(op: Any, x: Any, dim: int, to_float: bool, **out: Any) -> Any:
    return op(x.float() if to_float else x, dim, False, **out)


def _softmax_backward(op: Any, grad: Any, output: Any, dim: int, dtype: Any) -> Any:
    return op(grad, output, dim, grad.dtype).to(dtype)


def _to_dtype(op: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    operands = (x.to(args[-1]) for x in args[:-1])
    return into_out(op.overloadpacket.default(*operands, **options), out)


def _histc(op: Any, x: Any, *args: Any) -> Any:
    return op(x, *args) if x.is_floating_point() else op(x.double(), *args).to(x.dtype)


def _in_floats(op: Any, *args: Any, **options: Any) -> Any:
    return widening.compute_in(widening.FLOATS, op, args, options)


def _nansum(op: Any, x: Any, *args: Any, **options: Any) -> Any:
    if not x.is_complex():
        return op(x, *args, **options)
    return torch.sum(torch.where(x.isnan(), 0, x), *(args or [None]), **options)


def _positions(op: Any, *args: Any, dtype: Any = torch.int64, **options: Any) -> Any:
    """A GPU gives positions in any dtype."""
    return op(*args, **options).to(dtype)


def _lu(op: Any, *args: Any, pivot: bool = True, **options: Any) -> Any:
    if not pivot:
        raise NotImplementedError("LU without pivoting")
    return op(*args, **options)


def _decomposed(op: Any, *args: Any) -> Any:
    return internals.decompositions[op](*args)


def _layer_norm(op: Any, x: Any, *args: Any) -> Any:
    """A GPU keeps the statistics of 16-bit inputs in float."""
    if x.dtype not in widening.HALVES:
        return op(x, *args)
    y, *statistics = op(
        x.float(), *(each.float() if torch.is_tensor(each) else each for each in args)
    )
    return y.to(x.dtype), *statistics


def _batch_norm(op: Any, *args: Any, **outs: Any) -> Any:
    """Outside training, a GPU returns the running statistics where the CPU returns none."""
    mean, variance, is_training, _, epsilon = args[3:]
    if is_training:
        return op(*args, **outs)
    y = into_out(op.overloadpacket.default(*args)[0], outs.get("out"))
    dtype = torch.promote_types(mean.dtype, torch.float32)
    statistics = mean.to(dtype, copy=True), (variance.to(dtype) + epsilon).rsqrt()
    return y, *map(into_out, statistics, (outs.get("save_mean"), outs.get("save_invstd")))


def _embedding_bag(op: Any, weight: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    """A GPU always returns each index's bag and each bag's size, and only for `max` the choices."""
    output, _, _, choices = op(weight, indices, offsets, *options)
    positions = torch.arange(len(indices), device="cpu")
    bags = torch.searchsorted(offsets.contiguous(), positions, right=True) - 1
    is_counted = indices != (options[5] if options[5:] else -1)
    sizes = bags[is_counted].bincount(minlength=len(offsets))
    choices = choices if choices.dim() == 2 else choices.new_empty(0)
    return output, bags.to(choices.dtype), sizes.to(choices.dtype), choices


def _unique(first: int, op: Any, *args: Any) -> Any:
    """`first` is the position of `return_inverse`, which `return_counts` follows."""
    values, *optional = op(*args)
    wanted = (*args[first:], False, False)
    return values.contiguous(), *(x if on else x.new_empty(0) for x, on in zip(optional, wanted))


ADAPTERS: dict[str, Callable[..., Any]] = {
    **{f"{name}{end}": _softmax for name in ("_softmax", "_log_softmax") for end in ("", ".out")},
    **{f"{name}_backward_data": _softmax_backward for name in ("_softmax", "_log_softmax")},
    **{
        f"{name}.dtype{end}": _to_dtype
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for end in ("", "_out")
    },
    **dict.fromkeys(products.NAMES, products.multiply),
    **{f"_fft_{kind}{end}": _in_floats for kind in ("r2c", "c2c", "c2r") for end in ("", ".out")},
    **dict.fromkeys(("native_layer_norm_backward", "native_batch_norm_backward"), _in_floats),
    **dict.fromkeys(("batch_norm_backward", "native_group_norm_backward"), _in_floats),
    **{
        f"{name}{end}": _batch_norm
        for name in ("native_batch_norm", "_native_batch_norm_legit")
        for end in ("", ".out")
    },
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _embedding_bag),
    **dict.fromkeys(("linalg_lu", "linalg_lu_factor_ex"), _lu),
    **dict.fromkeys(("nansum", "nansum.out"), _nansum),
    **dict.fromkeys(("tril_indices", "triu_indices"), _positions),
    "_fused_rms_norm_backward": _decomposed,
    "histc": _histc,
    "native_layer_norm": _layer_norm,
    "unique_consecutive": partial(_unique, 1),
    "unique_dim": partial(_unique, 3),
    **attention.ADAPTERS,
    **integers.ADAPTERS,
    **scaled_products.ADAPTERS,
    **ties.ADAPTERS,
}
