"""Matrix products, which are most of what the CPU computes for a model."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ... import time_limit
from ...torch_internals import internals
from .. import capture, uncomputed

NAMES = [f"{name}{end}" for name in ("mm", "bmm", "addmm", "baddbmm") for end in ("", ".out")]
# From this many rows on, widening the operands costs less than it saves.
_MANY_ROWS = 8
# A product of this many terms may take minutes, so a part of it is timed first. That part has this
# share of the rows, and the same share of the columns.
_MANY_TERMS, _SHARE = 2**37, 16
_LEAST_FOR_TF32, _TF32_STEP = 16, 2**13


@functools.cache
def _is_slow(dtype: Any) -> bool:
    """Returns whether the dtype is a 16-bit one that this CPU has no instructions for.

    A product in such a dtype takes eight times as long as one in float.
    """
    if dtype == torch.bfloat16:
        return not internals.cpu_has_bf16()
    return dtype == torch.float16 and not internals.cpu_has_fp16()


def _least_nanoseconds(a: Any, b: Any) -> int:
    """Returns half the time that a product is expected to take, since a small part is slower."""
    rows, columns = a[..., : a.shape[-2] // _SHARE, :], b[..., : b.shape[-1] // _SHARE]
    dtype = torch.float32 if _is_slow(a.dtype) else a.dtype
    rows, columns = rows.to(dtype).contiguous(), columns.to(dtype).contiguous()
    start = time_limit.now()
    torch.matmul(rows, columns)
    return (time_limit.now() - start) * _SHARE**2 // 2


def _takes_tf32(a: Any, b: Any) -> bool:
    """Returns whether cuBLAS uses its tensor cores, which it does not for the smallest products."""
    if getattr(torch.backends.cuda.matmul, "fp32_precision", None) != "tf32":
        return False
    is_large = min(*a.shape[-2:], b.shape[-1]) >= _LEAST_FOR_TF32 * (a.dim() - 1)
    return bool(is_large and torch.cuda.is_tf32_supported())


def _as_tf32(matrix: Any) -> Any:
    """Rounds each element to the nearest number with ten bits of mantissa."""
    bits = (matrix.view(torch.int32) + _TF32_STEP // 2) & -_TF32_STEP
    return torch.where(matrix.isnan(), matrix, bits.view(torch.float32))


def multiply(op: Any, *args: Any, **options: Any) -> Any:
    *added, a, b = args
    is_dense = a.layout == b.layout == torch.strided and not (a.is_nested or b.is_nested)
    if not (is_dense and a.dim() > 1 and b.dim() > 1 and a.shape[-1] == b.shape[-2]):
        return op(*args, **options)
    # The product's values will mean nothing, and one term of each sum raises the same errors.
    if capture.stream() or uncomputed.is_in((a, b)):
        a, b = a[..., :1], b[..., :1, :]
    is_huge = a.numel() * b.shape[-1] > _MANY_TERMS
    if is_huge and time_limit.is_set() and a.dtype == b.dtype and a.dim() == b.dim():
        time_limit.require(_least_nanoseconds(a, b))
    if a.dtype == b.dtype == torch.float32 and _takes_tf32(a, b):
        a, b = _as_tf32(a), _as_tf32(b)
    out = options.get("out")
    is_alike = all(each is None or each.dtype == a.dtype for each in (*args, out))
    if not _is_slow(a.dtype) or not is_alike or a.shape[-2] < _MANY_ROWS:
        return op(*added, a, b, **options)
    # A GPU sums in float too.
    options.pop("out", None)
    wide = op.overloadpacket.default(*(each.float() for each in (*added, a, b)), **options)
    return wide.to(a.dtype) if out is None else out.resize_(wide.shape).copy_(wide)
