"""Tracks which tensors hold uncomputed values. `native/memory/uncomputed.c` keeps the list."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from ..protocol.link import IS_VIRTUAL, library


class _Region(ctypes.Structure):
    _fields_ = (("start", ctypes.c_uint64), ("size", ctypes.c_uint64))


_any = ctypes.c_int(0)
if IS_VIRTUAL:
    _any = ctypes.c_int.in_dll(library, "kernelgate_any_uncomputed")
    library.kernelgate_is_uncomputed.restype = ctypes.c_bool


def extent(tensor: Any) -> int:
    """Returns the number of bytes from a tensor's first element to the end of its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return int((last + 1) * tensor.element_size()) if tensor.numel() else 0


def _regions(tensors: Iterable[Any]) -> list[_Region]:
    strided = (each for each in tensors if str(each.layout) == "torch.strided")
    return [_Region(each.data_ptr(), extent(each)) for each in strided if not each.is_nested]


def exists() -> bool:
    return bool(_any.value)


def is_in(tensors: Iterable[Any]) -> bool:
    """Returns whether any of these device tensors, or CPU views of them, is uncomputed."""
    return exists() and any(map(library.kernelgate_is_uncomputed, _regions(tensors)))


def mark(tensors: Iterable[Any]) -> None:
    for region in _regions(tensors):
        library.kernelgate_mark(region, True)


def clear(tensors: Iterable[Any]) -> None:
    """Marks tensors that have been written whole as computed.

    A tensor with gaps between its elements is skipped, since the gaps may hold uncomputed values.
    """
    for region in _regions(each for each in tensors if extent(each) == each.nbytes):
        library.kernelgate_mark(region, False)
