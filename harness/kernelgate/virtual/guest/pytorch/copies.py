"""Does what torch's copy between two devices does on a GPU, besides copying the values."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import torch

from ..protocol.link import IS_SANITIZED, library
from ..torch_internals import internals
from . import touches

_word = ctypes.c_uint64
library.kernelgate_watch_copy.argtypes = [_word, _word, _word, _word, ctypes.c_int]
library.kernelgate_forget_copies.argtypes = [_word, _word]
library.kernelgate_last_operation.argtypes = [_word, ctypes.c_int, ctypes.c_void_p]
library.kernelgate_discard_copy.argtypes = [_word, _word, ctypes.c_void_p]
# The host's storages that a copy may still be using, each with the address that it had then and
# the finalizer that ends the watch.
_in_use: weakref.WeakKeyDictionary[Any, tuple[int, Any]] = weakref.WeakKeyDictionary()
_discards: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def crosses(target: Any, source: Any, _non_blocking: bool = False) -> bool:
    """Returns whether a call of `copy_` has tensors on two devices."""
    return not isinstance(source, torch.Tensor) or target.device != source.device


def note(target: Any, source: Any, non_blocking: bool = False) -> None:
    """Notes a call of `copy_`, after the CPU has copied the values."""
    if not isinstance(source, torch.Tensor) or not target.numel():
        return
    if target.is_cuda != source.is_cuda:
        if non_blocking and IS_SANITIZED:
            _watch(target, source)
    elif target.is_cuda and target.get_device() != source.get_device():
        library.kernelgate_enable_peer(source.get_device(), target.get_device())


def _watch(target: Any, source: Any) -> None:
    on_device, on_host = (target, source) if target.is_cuda else (source, target)
    if not _is_direct(target, source):
        # torch copies through a temporary tensor, and waits before it reads one on the host.
        if source.is_cuda:
            touches.wait(source.device)
        return
    _watch_until_freed(on_host.untyped_storage())
    device = on_device.get_device()
    stream = internals.current_raw_stream(device)
    if source.is_cuda:
        _discard_when_freed(target.untyped_storage(), source, stream)
    library.kernelgate_watch_copy(
        target.data_ptr(), source.data_ptr(), target.nbytes, stream, device
    )


def _discard_when_freed(storage: Any, source: Any, stream: int) -> None:
    """Makes the copy that was just made race with nothing, if its destination is freed unread.

    An engine's warm-up drops its outputs so. Only a storage's last copy is kept in mind.
    """
    when = (_word * 2)()
    library.kernelgate_last_operation(stream, source.get_device(), when)
    if earlier := _discards.get(storage):
        earlier.detach()
    discard = library.kernelgate_discard_copy
    _discards[storage] = weakref.finalize(storage, discard, source.data_ptr(), source.nbytes, when)


def _watch_until_freed(storage: Any) -> None:
    """Makes the watch of a storage's copies end with its memory.

    On a GPU, torch keeps pinned memory that is freed until its copies are over. Here it hands that
    memory out again at once.
    """
    _forget_if_moved(storage)
    if storage not in _in_use:
        start, forget = storage.data_ptr(), library.kernelgate_forget_copies
        _in_use[storage] = start, weakref.finalize(storage, forget, start, storage.nbytes())


def _forget_if_moved(storage: Any) -> None:
    if storage in _in_use and _in_use[storage][0] != storage.data_ptr():
        _, finalize = _in_use.pop(storage)
        finalize()


def forget_moved_storages() -> None:
    """Ends the watch of the memory that a storage has left behind when it grew."""
    for reference in _in_use.keyrefs():
        if (storage := reference()) is not None:
            _forget_if_moved(storage)


def _is_direct(target: Any, source: Any) -> bool:
    """Returns whether torch makes this copy with one `cudaMemcpyAsync`."""
    if target.is_nested or source.is_nested or not target.layout == source.layout == torch.strided:
        return False
    is_alike = target.dtype == source.dtype and target.shape == source.shape
    return bool(is_alike and target.is_contiguous() and source.is_contiguous())
