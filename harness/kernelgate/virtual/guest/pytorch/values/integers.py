"""Integer results that C++ leaves undefined, and that a GPU gives without an error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .arguments import into_out
from .widening import FP4

# The type that a GPU converts a float to, with saturation, before it truncates to a narrower one.
_CONVERTED_TO = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32), torch.int32),
    **dict.fromkeys((torch.uint8, torch.int64), torch.int64),
    **dict.fromkeys((torch.uint16, torch.uint32), torch.uint32),
    torch.uint64: torch.uint64,
}
_WORD = 2**32


def _saturated(source: Any, dtype: Any) -> Any:
    """Returns the bits of the conversion as int64."""
    limits, values = torch.iinfo(dtype), source.double()
    is_high = values >= 2.0**63
    bits = torch.where(is_high, values - 2.0**64, values).clamp(min=limits.min - is_high * 2.0**63)
    largest = -1 if dtype == torch.uint64 else limits.max
    bits = bits.long().masked_fill_(values >= float(limits.max), largest)
    # A NaN becomes the top bit where either type has 64 bits, and otherwise zero.
    is_wide = limits.bits == 64 or source.dtype == torch.float64
    return bits.masked_fill_(values.isnan(), -(2 ** (limits.bits - 1)) if is_wide else 0)


def _copy(op: Any, target: Any, source: Any, *more: Any) -> Any:
    if target.dtype != getattr(source, "dtype", target.dtype) and FP4 in (
        target.dtype,
        source.dtype,
    ):
        raise RuntimeError(
            "torch cannot convert fp4. On a GPU, this fails an assertion in a kernel."
        )
    through = _CONVERTED_TO.get(target.dtype)
    if through and torch.is_tensor(source) and source.is_floating_point() and source.numel():
        low, high = map(float, (source.float() if source.itemsize == 1 else source).aminmax())
        if not torch.iinfo(through).min <= low <= high <= torch.iinfo(through).max:
            source = _saturated(source, through)
    return op(target, source, *more)


def _divide(op: Any, a: Any, b: Any, **options: Any) -> Any:
    """A GPU sets all bits of the quotient and the remainder of a division by zero."""
    mode = options.get("rounding_mode", "floor" if "floor" in op.__name__ else "trunc")
    dtype = torch.result_type(a, b)
    is_whole = mode and not (dtype.is_floating_point or dtype.is_complex)
    if not is_whole or not (is_zero := torch.as_tensor(b == 0, device="cpu")).any():
        return op(a, b, **options)
    dividend = torch.as_tensor(a, device="cpu").long()
    # A division of 64 bits takes the instruction for 32 bits where both operands fit.
    fits = (dividend >= 0) & (dividend < _WORD) & (dtype == torch.int64)
    undefined = torch.where(fits, _WORD - 1, -1) - ((dividend < 0) & (mode == "floor")).long()
    result = op(a, torch.as_tensor(b, device="cpu").masked_fill(is_zero, 1), **options)
    return into_out(torch.where(is_zero, undefined, result), result)


_DIVISIONS = (
    *("div.Tensor_mode", "div_.Tensor_mode", "div.out_mode"),
    *("floor_divide", "floor_divide_.Tensor", "floor_divide.out"),
    *(f"{name}{end}" for name in ("remainder", "fmod") for end in (".Tensor", "_.Tensor")),
    *("remainder.Tensor_out", "fmod.Tensor_out"),
)
ADAPTERS: dict[str, Callable[..., Any]] = dict.fromkeys(_DIVISIONS, _divide)
ADAPTERS["copy_"] = _copy
