"""The order in which CUDA's `sort` and `topk` leave equal elements.

Routers of MoE models and their tests depend on it. A sort on a GPU is stable, except that a short
row goes through a bitonic network unless stability is asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .arguments import by_name, into_out

_NETWORK_SIZE = 32


@functools.cache
def _steps() -> list[tuple[Any, Any, Any]]:
    """Returns the network's steps: the two positions of each comparison, and its direction."""
    pairs, steps = torch.arange(_NETWORK_SIZE // 2, device="cpu"), []
    for level in range(_NETWORK_SIZE.bit_length() - 1):
        for stride in (1 << each for each in range(level, -1, -1)):
            first = 2 * pairs - (pairs & (stride - 1))
            steps.append((first, first + stride, (pairs & (1 << level)) != 0))
    return steps


def _are_equal(one: Any, other: Any) -> Any:
    return (one == other) | ((one != one) & (other != other))


def _has_ties(ordered: Any) -> bool:
    return bool(_are_equal(ordered[..., 1:], ordered[..., :-1]).any())


def _unstable_order(keys: Any, descending: bool) -> Any:
    """Returns the permutation that sorts each row as a GPU does."""
    ordered, order = keys.sort(stable=True, descending=descending)
    length = keys.shape[-1]
    if length > _NETWORK_SIZE or not _has_ties(ordered):
        return order
    # The network works on words that hold an element's rank above its position. The positions past
    # the row's end have a rank after all others.
    ranks = (~_are_equal(ordered, ordered.roll(1, -1))).cumsum(-1)
    words = torch.full((*keys.shape[:-1], _NETWORK_SIZE), past := length + 1, device="cpu")
    words = words.scatter_(-1, order, ranks) * _NETWORK_SIZE
    words += torch.arange(_NETWORK_SIZE, device="cpu")
    for first, second, direction in _steps():
        a, b = words[..., first], words[..., second]
        swaps = (
            (a // _NETWORK_SIZE < b // _NETWORK_SIZE) | (b >= past * _NETWORK_SIZE)
        ) == direction
        words[..., first], words[..., second] = torch.where(swaps, b, a), torch.where(swaps, a, b)
    return words[..., :length] % _NETWORK_SIZE


def _results(call: dict[str, Any], rows: Any, order: Any) -> tuple[Any, Any]:
    values, indices = (each.movedim(-1, call["dim"]) for each in (rows.gather(-1, order), order))
    if not call["self"].dim():
        values, indices = values.reshape(()), indices.reshape(())
    return (
        into_out(values.contiguous(), call.get("values")),
        into_out(indices.contiguous(), call.get("indices")),
    )


def _rows_of(call: dict[str, Any]) -> Any:
    return torch.atleast_1d(call["self"]).movedim(call["dim"], -1)


def _sort(call: dict[str, Any]) -> tuple[Any, Any]:
    rows = _rows_of(call)
    if call["stable"]:
        return _results(call, rows, rows.argsort(stable=True, descending=call["descending"]))
    return _results(call, rows, _unstable_order(rows, call["descending"]))


def _topk(call: dict[str, Any]) -> tuple[Any, Any]:
    """A GPU takes the elements that beat the kth in their order, and then those that equal it."""
    rows, k = _rows_of(call), call["k"]
    best, chosen = rows.topk(k, largest=call["largest"])
    is_last = _are_equal(rows, best[..., -1:] if k else rows)
    if k and is_last.count_nonzero() > is_last[..., 0].numel():
        stages = torch.where(is_last, 1, 2).byte()
        stages.scatter_(-1, chosen, is_last.gather(-1, chosen).byte())
        chosen = stages.argsort(stable=True)[..., :k]
    else:
        chosen = torch.cat((chosen[..., :-1].sort().values, chosen[..., -1:]), -1)
    if call["sorted"]:
        chosen = chosen.gather(-1, _unstable_order(rows.gather(-1, chosen), call["largest"]))
    return _results(call, rows, chosen)


def _kthvalue(op: Any, x: Any, k: int, dim: int = -1, *more: Any, **outs: Any) -> tuple[Any, Any]:
    """A GPU gives the first position that holds the value."""
    values, indices = op(x, k, dim, *more, **outs)
    if x.numel() > 1:
        kept = values if values.dim() == x.dim() else values.unsqueeze(dim)
        indices.copy_(_are_equal(x, kept).byte().argmax(dim).view(indices.shape))
    return values, indices


ADAPTERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("sort.stable", "sort.values_stable"), partial(by_name, _sort)),
    **dict.fromkeys(("topk", "topk.values"), partial(by_name, _topk)),
    "kthvalue.values": _kthvalue,
}
