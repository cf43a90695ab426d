"""Tells the C library which memory an op has read and written, when the CPU computed it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from ..protocol.link import IS_VIRTUAL, library
from ..torch_internals import internals
from .uncomputed import extent

# The `TOUCH_*` flags of `native/memory/storages.h`.
_READS, _WRITES, _SPARSE = 0, 1, 2

if IS_VIRTUAL:
    _word = ctypes.c_uint64
    library.kernelgate_touch.argtypes = [_word, _word, ctypes.c_int, ctypes.c_char_p, _word]
    library.kernelgate_wait_for.argtypes = [_word]


def note(op: str, read: Iterable[Any], written: Iterable[Any]) -> None:
    """Reports the tensors that an op has read and written.

    An op that picks from a tensor, as indexing does, accesses too little of it for a race to be
    certain. Such an access is marked as sparse.
    """
    picks = any(word in op for word in ("index", "gather", "scatter", "embedding", "take", "put"))
    for how, tensors in ((_READS, read), (_WRITES, written)):
        for tensor in tensors:
            if str(tensor.layout) == "torch.strided" and not tensor.is_nested:
                size = tensor.nbytes if tensor.is_contiguous() else extent(tensor)
                kind = how | _SPARSE if picks or size != tensor.nbytes else how
                stream = internals.current_raw_stream(tensor.get_device())
                library.kernelgate_touch(tensor.data_ptr(), size, kind, op.encode(), stream)


def fill(storage: Any) -> None:
    library.kernelgate_touch(storage.data_ptr(), storage.nbytes(), _WRITES | _SPARSE, b"", 0)


def wait(device: Any) -> None:
    """Notes that the host has waited for the op that it has just put on the current stream."""
    library.kernelgate_wait_for(internals.current_raw_stream(device.index))
