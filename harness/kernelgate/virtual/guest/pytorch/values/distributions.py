"""The numbers that a GPU draws for `rand`, `randn`, `randint` and their like, from the same seed.

A test's tolerance is often tuned to its seed's numbers, and other numbers may exceed it. aten's
kernel has at most as many threads as the GPU holds. In each step, a thread makes four values of 32
bits, or two of 64, from one Philox counter. The elements take the first value of every thread, then
the second, and so on. A GPU's `log` and `sin` round otherwise, so those results differ in their
last bits.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...protocol.link import library

_BLOCK, _WORDS = 256, 4
# From this range on, an integer is made of 64 bits.
_WIDE_RANGE = 2**28
# torch splits a larger tensor among several launches.
_MOST_BYTES = 2**31 - 1
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)


class Distribution(NamedTuple):
    # Makes a row of values from each row of words, or from each two rows if `is_wide`.
    values: Callable[[Any], Any]
    is_wide: bool


def _unsigned(words: Any) -> Any:
    return words.long().bitwise_and_(2**32 - 1)


def _fractions(words: Any, is_wide: bool) -> Any:
    """Returns values from (0, 1]."""
    if is_wide:
        bits = _unsigned(words[0::2]) ^ _unsigned(words[1::2]) << 21
        return bits.double().mul_(2.0**-53).add_(2.0**-54)
    return words.view(torch.uint32).float().mul_(2.0**-32).add_(2.0**-33)


def _uniform(out: Any, low: float = 0, high: float = 1) -> Distribution:
    is_wide = out.dtype == torch.float64
    bounds = torch.tensor([low, high], dtype=out.dtype, device="cpu")
    (low, high), span = bounds.tolist(), float(bounds[1] - bounds[0])

    def values(words: Any) -> Any:
        made = _fractions(words, is_wide)
        if (low, span) != (0, 1):
            # The GPU rounds the product and the sum together.
            made = made.double().mul_(span).add_(low).to(made.dtype)
        made = made.to(out.dtype)
        return made.masked_fill_(made == high, low)

    return Distribution(values, is_wide)


def _normal(out: Any, mean: float = 0, deviation: float = 1) -> Distribution:
    is_wide = out.dtype == torch.float64

    def values(words: Any) -> Any:
        """Makes two values of each two fractions, by the method of Box and Muller."""
        made = _fractions(words, is_wide)
        radius, angle = made[0::2].log().mul_(-2).sqrt_(), made[1::2].mul_(2 * math.pi)
        torch.sin(angle, out=made[0::2]).mul_(radius)
        angle.cos_().mul_(radius)
        return made if (mean, deviation) == (0, 1) else made.mul_(deviation).add_(mean)

    return Distribution(values, is_wide)


def _exponential(out: Any, rate: float = 1) -> Distribution:
    is_wide = out.dtype == torch.float64

    def values(words: Any) -> Any:
        made = _fractions(words, is_wide)
        return made.log().clamp_(max=-torch.finfo(made.dtype).eps / 2).mul_(-1 / rate)

    return Distribution(values, is_wide)


def _integers(out: Any, low: int, high: int | None) -> Distribution | None:
    # torch narrows the bounds for a float that cannot hold them.
    limit = 1 / torch.finfo(out.dtype).eps if out.dtype in _FLOATS else math.inf
    if high is None or max(-low, high) > limit or not 0 < (span := high - low) < 2**62:
        return None

    def values(words: Any) -> Any:
        if span < _WIDE_RANGE:
            return _unsigned(words).remainder_(span).add_(low)
        bits = words[0::2].long() << 32 | _unsigned(words[1::2])
        # torch has no remainder of an unsigned 64-bit number.
        return (bits % span + (bits < 0) * (2**64 % span)) % span + low

    return Distribution(values, span >= _WIDE_RANGE)


_OF_FLOATS: dict[str, Callable[..., Distribution]] = {
    "uniform_": _uniform,
    "normal_": _normal,
    "exponential_": _exponential,
}


def distribution_of(op: str, out: Any, *arguments: Any) -> Distribution | None:
    """Returns the distribution of a call, or None if the GPU's numbers for it are not known."""
    if (
        not torch.is_tensor(out)
        or not 0 < out.nbytes <= _MOST_BYTES
        or not _in_memory_order(out).is_contiguous()
    ):
        return None
    if op in _OF_FLOATS and out.dtype in _FLOATS:
        return _OF_FLOATS[op](out, *arguments)
    if op in ("random_.from", "random_.to") and out.dtype in (*_FLOATS, *_INTEGERS):
        return _integers(out, *(arguments if op == "random_.from" else (0, *arguments)))
    return None


def _in_memory_order(tensor: Any) -> Any:
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def _layout(count: int, distribution: Distribution) -> tuple[int, int]:
    """Returns the kernel's number of threads, and how many elements one step fills."""
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    resident = gpu.multi_processor_count * (gpu.max_threads_per_multi_processor // _BLOCK)
    threads = _BLOCK * min(resident, -(-count // _BLOCK))
    return threads, threads * _WORDS // (1 + distribution.is_wide)


def offset_taken(out: Any, distribution: Distribution) -> int:
    """Returns what a call adds to its generator's offset."""
    return _WORDS * -(-int(out.numel()) // _layout(out.numel(), distribution)[1])


def fill(out: Any, distribution: Distribution, seed: int, offset: int) -> Any:
    elements = _in_memory_order(out).view(-1)
    threads, in_a_step = _layout(len(elements), distribution)
    words = torch.empty(_WORDS, threads, dtype=torch.int32, device="cpu")
    for counter, part in enumerate(elements.split(in_a_step), offset // _WORDS):
        numbers = ctypes.c_uint64(seed), ctypes.c_uint64(counter), ctypes.c_size_t(threads)
        library.kernelgate_philox(*numbers, ctypes.c_void_p(words.data_ptr()))
        # A normal value needs two fractions, even if only the first row is kept.
        is_short = len(part) <= 2 * threads and not distribution.is_wide
        part.copy_(distribution.values(words[:2] if is_short else words).view(-1)[: len(part)])
    return out
