"""Lets an op on sparse tensors run as an op on the dense tensors that hold their parts.

A sparse tensor is split into a list of a `_Form` and its parts. `OnCpu` treats that as any list of
tensors, so its tracking of races, captures and uncomputed values covers sparse tensors too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import forward
from ..torch_internals import internals
from . import uncomputed
from .on_cpu import map_tensors, tensors_in

# The dispatch keys of sparse tensors on a GPU, each with that of the same layouts on the CPU.
CPU_KEYS = {"SparseCUDA": "SparseCPU", "SparseCsrCUDA": "SparseCsrCPU"}
_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)


@dataclass(frozen=True)
class _Form:
    """What a sparse tensor has besides its parts."""

    layout: Any
    shape: Any
    is_coalesced: bool
    # The `id` of the argument that the tensor is or stands for, or 0 for a new tensor.
    argument: int


def _split(tensor: Any, argument: int) -> Any:
    if tensor.layout == torch.strided:
        return tensor
    is_coo = tensor.layout == torch.sparse_coo
    form = _Form(tensor.layout, tensor.shape, is_coo and tensor.is_coalesced(), argument)
    if is_coo:
        return [form, internals.coo_indices(tensor), internals.coo_values(tensor)]
    if tensor.layout in _BY_ROWS:
        return [form, tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [form, tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def _join(form: _Form, *parts: Any) -> Any:
    # A CPU kernel trusts the indices, and one that no kernel has computed could crash it.
    is_checked = parts[-1].is_cpu and uncomputed.is_in(parts[:-1])
    options = {"size": form.shape, "device": parts[-1].device, "check_invariants": is_checked}
    if form.layout == torch.sparse_coo:
        return forward(torch.sparse_coo_tensor, *parts, is_coalesced=form.is_coalesced, **options)
    return forward(torch.sparse_compressed_tensor, *parts, layout=form.layout, **options)


def _assign(tensor: Any, source: Any) -> Any:
    if tensor.layout != torch.sparse_coo:
        return tensor.resize_as_sparse_(source).copy_(source)
    tensor.data = source
    return tensor


def _map_split(function: Callable[..., Any], value: Any) -> Any:
    """Returns `value` with `function(form, *parts)` in place of each split tensor."""
    if isinstance(value, dict):
        return {name: _map_split(function, each) for name, each in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    if value and isinstance(value[0], _Form):
        return function(*value)
    mapped = [_map_split(function, each) for each in value]
    return mapped if isinstance(value, list) else tuple(mapped)


def call_on_parts(run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `run` with the sparse tensors split, and joins those among its results.

    An argument that `run` returns takes the parts that it is returned with.
    """
    given = {id(tensor): tensor for tensor in tensors_in([args, [*kwargs.values()]])}

    def split(value: Any) -> Any:
        return map_tensors(lambda tensor: _split(tensor, id(tensor)), value)

    def join(form: _Form, *parts: Any) -> Any:
        result = _join(form, *parts)
        return _assign(given[form.argument], result) if form.argument else result

    return _map_split(join, run(*split(args), **{k: split(v) for k, v in kwargs.items()}))


def call_on_wholes(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `op` with the split tensors joined, and splits the sparse ones among its results."""
    joined: dict[int, Any] = {}

    def join(form: _Form, *parts: Any) -> Any:
        return joined.setdefault(form.argument, _join(form, *parts))

    result = op(*_map_split(join, args), **_map_split(join, kwargs))
    arguments = {id(tensor): argument for argument, tensor in joined.items()}
    return map_tensors(lambda tensor: _split(tensor, arguments.get(id(tensor), 0)), result)
