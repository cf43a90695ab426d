"""The three fused kernels of attention, which have no CPU form: flash, efficient and cuDNN's.

Each is computed in float. Tensors here have the dimensions batch, head, token and channel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from .. import draws
from .arguments import by_name

# The efficient kernel pads each row of its log-sum-exp to a multiple of this.
_QUERIES_IN_A_BLOCK = 32
# The values of the efficient kernel's `custom_mask_type`.
_NOT_CAUSAL, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = range(3)
# These arguments are None or False in every call that `scaled_dot_product_attention` makes.
_NOT_MODELLED = ("return_debug_mask", "alibi_slopes", "block_table", "seqused_k", "seqlen_k")


@dataclass(frozen=True)
class _Attention:
    query: Any
    key: Any
    value: Any
    scale: float | None
    dropout: float
    seed: int
    bias: Any = None
    # How many keys before and after its own position a query sees. None means all of them.
    window: tuple[int | None, int | None] = (None, None)
    # Whether the last query stands at the last key, and not the first at the first.
    aligns_ends: bool = False
    # Where each sequence starts among the queries and the keys, if sequences are packed.
    starts: tuple[Any, Any] = (None, None)

    def sequences(self) -> Iterator[tuple[slice, slice, _Attention]]:
        """Yields the queries and the keys of each packed sequence, and the attention within it."""
        if self.starts[0] is None:
            yield slice(None), slice(None), self
            return
        ranges = (map(slice, each.tolist(), each.tolist()[1:]) for each in self.starts)
        for queries, keys, seed in zip(*ranges, itertools.count(self.seed)):
            part = {"key": self.key[:, :, keys], "value": self.value[:, :, keys], "seed": seed}
            yield queries, keys, replace(self, query=self.query[:, :, queries], **part)

    def factor(self) -> float:
        return 1 / math.sqrt(self.query.shape[-1]) if self.scale is None else self.scale

    def for_each_head(self, shared: Any) -> Any:
        return shared.float().repeat_interleave(self.query.shape[1] // shared.shape[1], 1)

    def scores(self) -> Any:
        scores = self.query.float() @ self.for_each_head(self.key).mT
        scores *= self.factor()
        if self.bias is not None:
            scores += self.bias
        rows, columns = scores.shape[-2:]
        own = torch.arange(rows, device="cpu")[:, None] + (columns - rows) * self.aligns_ends
        keys, (before, after) = torch.arange(columns, device="cpu"), self.window
        if before is not None:
            scores.masked_fill_(keys < own - before, -math.inf)
        if after is not None:
            scores.masked_fill_(keys > own + after, -math.inf)
        return scores

    def dropped(self, weights: Any) -> Any:
        if not self.dropout:
            return weights
        generator = torch.Generator("cpu").manual_seed(self.seed)
        is_kept = torch.rand(weights.shape, generator=generator, device="cpu") >= self.dropout
        return torch.where(is_kept, weights / (1 - self.dropout), 0)


def _weights(scores: Any, log_sums: Any) -> Any:
    """Returns the softmax in the place of the scores. A query that sees no key gets zeros."""
    return scores.sub_(log_sums.masked_fill(log_sums.isinf(), math.inf)[..., None]).exp_()


def _forward(whole: _Attention) -> tuple[Any, Any]:
    """Returns the output, and the log-sum-exp of each query's scores."""
    log_sums = whole.query.new_zeros(whole.query.shape[:3], dtype=torch.float32)
    output = log_sums.new_zeros(*log_sums.shape, whole.value.shape[-1])
    for queries, _, part in whole.sequences():
        scores = part.scores()
        log_sums[:, :, queries] = scores.logsumexp(-1)
        weights = part.dropped(_weights(scores, log_sums[:, :, queries]))
        output[:, :, queries] = weights @ part.for_each_head(part.value)
    return output.to(whole.query.dtype), log_sums


def _backward(whole: _Attention, grad: Any, output: Any, log_sums: Any) -> list[Any]:
    """Returns the gradients of the query, the key, the value and the scores.

    A caller that splits the keys among devices passes the output and log-sum-exp of them all.
    """
    of_query, of_key, of_value = map(torch.zeros_like, (whole.query, whole.key, whole.value))
    of_scores = None
    for queries, keys, part in whole.sequences():
        given = grad[:, :, queries].float()
        weights = _weights(part.scores(), log_sums[:, :, queries])
        of_scores = part.dropped(given @ part.for_each_head(part.value).mT)
        of_scores -= (given * output[:, :, queries]).sum(-1, keepdim=True)
        # The kernels round both of these for their tensor cores.
        of_scores, weights = (x.to(grad.dtype).float() for x in (of_scores * weights, weights))
        of_query[:, :, queries] = of_scores @ part.for_each_head(part.key) * part.factor()
        for total, of_heads in (
            (of_key, of_scores.mT @ part.query.float() * part.factor()),
            (of_value, part.dropped(weights).mT @ given),
        ):
            total[:, :, keys] = of_heads.unflatten(1, (total.shape[1], -1)).sum(2)
    return [of_query, of_key, of_value, of_scores]


def _seed_in(call: dict[str, Any]) -> int:
    """Returns the seed that the forward pass has saved, or else a new one."""
    saved = call.get("rng_state", call.get("philox_seed"))
    if not call["dropout_p"]:
        return 0
    if saved is not None:
        return int(saved.flatten()[0])
    return int(draws.draw(partial(torch.randint, 2**62, (), device="cpu")))


def _attention_of(call: dict[str, Any], heads_first: Callable[[Any], Any], **more: Any) -> Any:
    for name in _NOT_MODELLED:
        if call.get(name) is not None and call[name] is not False:
            raise NotImplementedError(f"fused attention with `{name}`")
    query, key, value = (heads_first(call[name]) for name in ("query", "key", "value"))
    return _Attention(query, key, value, call["scale"], call["dropout_p"], _seed_in(call), **more)


def _swapped(tensor: Any) -> Any:
    """Swaps tokens and heads. Packed sequences, which have no batch, become a batch of one."""
    return (tensor if tensor.dim() == 4 else tensor[None]).transpose(1, 2)


def _number(value: int) -> Any:
    return torch.tensor(value, device="cpu")


def _flash(call: dict[str, Any]) -> Any:
    sides = call["window_size_left"], 0 if call["is_causal"] else call["window_size_right"]
    window = tuple(None if side is None or side < 0 else side for side in sides)
    starts = call["cum_seq_q"], call["cum_seq_k"]
    return _attention_of(call, _swapped, window=window, aligns_ends=True, starts=starts)


def _flash_forward(call: dict[str, Any]) -> tuple[Any, ...]:
    whole = _flash(call)
    output, log_sums = _forward(whole)
    output, log_sums = _swapped(output), log_sums.masked_fill(log_sums.isinf(), math.inf)
    if call["query"].dim() == 3:
        output, log_sums = output[0], log_sums[0]
    state = torch.tensor([whole.seed, 0], device="cpu")
    return output, log_sums, state, _number(0), output.new_empty(0)


def _flash_backward(call: dict[str, Any]) -> tuple[Any, ...]:
    whole = _flash(call)
    log_sums = call["logsumexp"].reshape(whole.query.shape[:3])
    grads = _backward(whole, _swapped(call["grad_out"]), _swapped(call["out"]), log_sums)[:3]
    return tuple(
        _swapped(each)[0] if call["query"].dim() == 3 else _swapped(each) for each in grads
    )


def _efficient(call: dict[str, Any]) -> Any:
    kind, size = call["custom_mask_type"], call["window_size"]
    return _attention_of(
        call,
        _swapped,
        bias=call["bias"],
        window=(size - 1 if size else None, None if kind == _NOT_CAUSAL else 0),
        aligns_ends=kind == _FROM_BOTTOM_RIGHT,
        starts=(call["cu_seqlens_q"], call["cu_seqlens_k"]),
    )


def _efficient_forward(call: dict[str, Any]) -> tuple[Any, ...]:
    whole = _efficient(call)
    output, log_sums = _forward(whole)
    is_packed = call["cu_seqlens_q"] is not None
    most = call["max_seqlen_q"] if is_packed else whole.query.shape[2]
    width = -(-most // _QUERIES_IN_A_BLOCK) * _QUERIES_IN_A_BLOCK * call["compute_log_sumexp"]
    rows = (log_sums[:, :, queries] for queries, _, _ in whole.sequences())
    pad = partial(torch.nn.functional.pad, value=math.inf)
    padded = torch.cat([pad(each, (0, width - each.shape[-1])) for each in rows])
    keys = call["max_seqlen_k"] or 0 if is_packed else whole.key.shape[2]
    return _swapped(output), padded, _number(whole.seed), _number(0), most, keys


def _efficient_backward(call: dict[str, Any]) -> tuple[Any, ...]:
    whole, padded = _efficient(call), call["logsumexp"]
    lengths = [part.query.shape[2] for _, _, part in whole.sequences()]
    rows = padded.chunk(len(lengths))
    log_sums = torch.cat([row[..., :length] for row, length in zip(rows, lengths)], -1)
    *grads, of_bias = _backward(whole, _swapped(call["grad_out_"]), _swapped(call["out"]), log_sums)
    return *map(_swapped, grads), of_bias if call["bias_requires_grad"] else None


def _cudnn(call: dict[str, Any]) -> Any:
    if call["cum_seq_q"] is not None:
        raise NotImplementedError("cuDNN's attention on packed sequences")
    window = None, 0 if call["is_causal"] else None
    return _attention_of(call, lambda each: each, bias=call["attn_bias"], window=window)


def _cudnn_forward(call: dict[str, Any]) -> tuple[Any, ...]:
    """A dry run stops where it meets cuDNN, so the results here have the kernel's own strides."""
    whole, query = _cudnn(call), call["query"]
    values, log_sums = _forward(whole)
    outer_first = sorted(range(4), key=lambda at: -(query.stride(at) or math.inf))
    output = torch.empty_permuted(values.shape, outer_first, dtype=query.dtype, device="cpu")
    log_sums = log_sums[..., None] if call["compute_log_sumexp"] else None
    sizes, state = (call["max_q"], call["max_k"]), (_number(whole.seed), _number(0))
    return output.copy_(values), log_sums, None, None, *sizes, *state, None


def _cudnn_backward(call: dict[str, Any]) -> tuple[Any, ...]:
    whole = _cudnn(call)
    log_sums = call["logsumexp"].reshape(whole.query.shape[:3])
    return tuple(_backward(whole, call["grad_out"], call["out"], log_sums)[:3])


ADAPTERS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": partial(by_name, _flash_forward),
    "_flash_attention_backward": partial(by_name, _flash_backward),
    "_efficient_attention_forward": partial(by_name, _efficient_forward),
    "_efficient_attention_backward": partial(by_name, _efficient_backward),
    "_cudnn_attention_forward": partial(by_name, _cudnn_forward),
    "_cudnn_attention_backward": partial(by_name, _cudnn_backward),
}
