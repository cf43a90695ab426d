"""Python's access to `native/memory/uncomputed.c`, which tracks uncomputed values."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from .. import calls
from ..protocol.link import IS_VIRTUAL, library


class _Region(ctypes.Structure):
    _fields_ = (("start", ctypes.c_uint64), ("size", ctypes.c_uint64))


_any = ctypes.c_int(0)
# Whether host code has read uncomputed values, after which any value may depend on them.
has_read = ctypes.c_bool(False)
if IS_VIRTUAL:
    _any = ctypes.c_int.in_dll(library, "kernelgate_any_uncomputed")
    has_read = ctypes.c_bool.in_dll(library, "kernelgate_has_read_uncomputed")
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


def note_host_read(is_uncomputed: bool) -> None:
    """Notes that an op which the CPU computes gives device memory's values to host code."""
    if is_uncomputed:
        library.kernelgate_note_host_read(True)
    else:
        calls.note_host_read()


def mark(tensors: Iterable[Any]) -> None:
    for region in _regions(tensors):
        library.kernelgate_mark(region, True)


def propagate(is_uncomputed: bool, outputs: Iterable[Any]) -> None:
    """Marks the tensors that an op has written whole as uncomputed, or else as computed.

    A tensor with gaps between its elements keeps a mark, since the gaps may hold uncomputed values.
    """
    if is_uncomputed:
        mark(outputs)
        return
    for region in _regions(each for each in outputs if extent(each) == each.nbytes):
        library.kernelgate_mark(region, False)
