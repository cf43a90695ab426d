"""Products of fp8 and fp4 matrices with scales, and grouped products.

Scales are read from memory in the order that cuBLAS's manual gives. No Blackwell GPU has confirmed
the blocks of 16 and 32, which follow that manual and torch's source.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ..uncomputed import extent
from .arguments import by_name, into_out
from .widening import FP4

# The values of torch's `ScalingType`.
_TENSOR, _ROWS, _BLOCKS_OF_16, _BLOCKS_OF_32, _BLOCKS_OF_128, _TILES_OF_128 = range(6)
_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# The grouped kernels copy with TMA, which needs each group to start at a multiple of this.
_ALIGNMENT = 16
_MAJORS_WITH_GROUPED_KERNELS = (9, 10)


def _ceiling(size: int, unit: int) -> int:
    return -(-size // unit)


def _as_floats(matrix: Any) -> Any:
    """Returns the elements of a matrix whose last dimension is K."""
    if matrix.dtype != FP4:
        return matrix.float()
    table = torch.tensor([*_FP4_MAGNITUDES, *(-each for each in _FP4_MAGNITUDES)], device="cpu")
    pairs = matrix.view(torch.uint8).int()
    return table[torch.stack((pairs & 15, pairs >> 4), -1)].flatten(-2)


class _Scales:
    """Hands out an operand's scales, group after group."""

    def __init__(self, tensor: Any, recipe: int) -> None:
        self._rest = tensor.as_strided((extent(tensor) // tensor.element_size(),), (1,)).float()
        self._recipe = recipe

    def _take(self, *shape: int) -> Any:
        count = torch.Size(shape).numel()
        taken, self._rest = self._rest[:count], self._rest[count:]
        return torch.nn.functional.pad(taken, (0, count - len(taken))).view(shape)

    def next(self, rows: int, depth: int) -> Any:
        """Returns the factor of each element in a matrix of this size."""
        if self._recipe in (_TENSOR, _ROWS):
            return self._take(rows if self._recipe == _ROWS else 1, 1)
        block = {_BLOCKS_OF_16: 16, _BLOCKS_OF_32: 32}.get(self._recipe, 128)
        blocks, tiles = _ceiling(depth, block), _ceiling(rows, 128)
        if self._recipe == _BLOCKS_OF_128:
            scales = self._take(blocks, rows).T
        elif self._recipe == _TILES_OF_128:
            scales = self._take(tiles, _ceiling(blocks, 4) * 4).repeat_interleave(128, 0)
        else:
            # A tile has 4 scales for each of 128 rows, and rows that are 32 apart are adjacent.
            tiled = self._take(tiles, _ceiling(blocks, 4), 32, 4, 4)
            scales = tiled.permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)
        return scales.repeat_interleave(block, 1)[:rows, :depth]


def _implied_recipe(scale: Any, rows: int, outer: int, is_grouped: bool) -> int:
    """Returns the recipe of an op that takes none. `outer` is the scales' dimension of rows."""
    if scale.dtype != torch.float32:
        return _BLOCKS_OF_16 if scale.dtype == torch.float8_e4m3fn else _BLOCKS_OF_32
    if is_grouped or scale.numel() == 1:
        return _ROWS if is_grouped else _TENSOR
    if scale.shape[outer] != rows:
        return _TILES_OF_128
    return _ROWS if scale.numel() == rows else _BLOCKS_OF_128


def _scales_in(call: dict[str, Any], side: str, rows: int) -> list[_Scales]:
    scale, recipes = call[f"scale_{side}"], call.get(f"recipe_{side}")
    if recipes is None:
        return [_Scales(scale, _implied_recipe(scale, rows, "ab".index(side), "offs" in call))]
    return [_Scales(*pair) for pair in zip(scale, recipes)]


def _scaled(matrix: Any, levels: list[_Scales]) -> Any:
    for scales in levels:
        matrix = matrix * scales.next(*matrix.shape)
    return matrix


def _narrowed(result: Any, dtype: Any) -> Any:
    """cuBLAS saturates an fp8 result."""
    if dtype == FP4:
        raise NotImplementedError("a product with an fp4 result")
    largest = torch.finfo(dtype).max
    return (result.clamp(-largest, largest) if dtype.itemsize == 1 else result).to(dtype)


def _dtype_of(call: dict[str, Any], usual: Any) -> Any:
    return call["out_dtype"] or usual if call.get("out") is None else call["out"].dtype


def _scaled_product(call: dict[str, Any]) -> Any:
    """torch does not pass `scale_result` on to cuBLAS."""
    a, b = _as_floats(call["self"]), _as_floats(call["mat2"].mT)
    result = _scaled(a, _scales_in(call, "a", len(a))) @ _scaled(b, _scales_in(call, "b", len(b))).T
    if call["bias"] is not None:
        result += call["bias"].flatten()
    return into_out(_narrowed(result, _dtype_of(call, call["self"].dtype)), call.get("out"))


def _check_offsets(a: Any, b: Any, offsets: Any) -> None:
    """Raises where the kernel that prepares the groups fails an assertion."""
    if offsets is None:
        return
    sizes = offsets.diff(prepend=offsets.new_zeros(1))
    # The bytes of an element, in each matrix that the offsets divide along its contiguous side.
    if a.dim() == b.dim():
        widths = [each.element_size() for each in (a, b.mT) if each.stride(1) == 1]
    elif a.dim() == 2:
        widths = [a.element_size()] if a.stride(1) != 1 else []
    else:
        widths = [torch.bfloat16.itemsize, *([b.element_size()] if b.stride(1) == 1 else [])]
    if (sizes < 0).any() or any((sizes[:-1] * width % _ALIGNMENT).any() for width in widths):
        raise RuntimeError(
            "A grouped product needs offsets that do not decrease, and that start each group at "
            f"a multiple of {_ALIGNMENT} bytes. On a GPU, this fails an assertion in a kernel."
        )


def _groups(a: Any, b: Any, offsets: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yields each group's operands, whose last dimension is K, and its place in the result."""
    ends = range(len(a)) if offsets is None else offsets.tolist()
    for at, span in enumerate(map(slice, [0, *ends], ends)):
        if a.dim() == b.dim():
            yield (a[at], b[at], at) if a.dim() == 3 else (a[:, span], b[:, span], at)
        else:
            yield (a[span], b[at], span) if a.dim() == 2 else (a[at], b[span], (..., span))


def _scaled_grouped_product(call: dict[str, Any]) -> Any:
    a, b, offsets = _as_floats(call["self"]), _as_floats(call["mat2"].mT), call["offs"]
    _check_offsets(call["self"], call["mat2"], offsets)
    of_a, of_b = _scales_in(call, "a", 0), _scales_in(call, "b", 0)
    count = [len(a if offsets is None else offsets)] if a.dim() == b.dim() else []
    result = a.new_zeros(*count, a.shape[-2], b.shape[-2])
    for left, right, place in _groups(a, b, offsets):
        result[place] = _scaled(left, of_a) @ _scaled(right, of_b).T
    return into_out(result.to(_dtype_of(call, torch.bfloat16)), call.get("out"))


def _grouped_product(op: Any, a: Any, b: Any, offsets: Any = None, *more: Any) -> Any:
    has_kernel = torch.cuda.get_device_capability()[0] in _MAJORS_WITH_GROUPED_KERNELS
    if has_kernel and a.dtype == torch.bfloat16:
        _check_offsets(a, b, offsets)
    return op(a, b, offsets, *more)


_ENDINGS = ("", ".out", "_v2", "_v2.out")
ADAPTERS: dict[str, Callable[..., Any]] = {
    **{f"_scaled_mm{end}": partial(by_name, _scaled_product) for end in _ENDINGS},
    **{f"_scaled_grouped_mm{end}": partial(by_name, _scaled_grouped_product) for end in _ENDINGS},
    "_grouped_mm": _grouped_product,
}
