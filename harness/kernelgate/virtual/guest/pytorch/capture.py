"""Puts what the CPU computes into a CUDA graph that is being captured."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable
from typing import Any

from ..protocol.link import library
from ..torch_internals import internals
from . import uncomputed

# The recorded steps. Like a real graph's nodes, they view device memory and own none of it.
steps: list[Callable[[], object]] = []

_captures = ctypes.c_int.in_dll(library, "kernelgate_captures")
# The garbage collector's first threshold while a capture has set it to zero, and otherwise zero.
_paused_threshold = 0


def stream() -> ctypes.c_void_p | None:
    """Returns torch's current stream if it is being captured, and otherwise None."""
    if not _captures.value or "torch" not in sys.modules or not internals.is_capturing():
        return None
    return ctypes.c_void_p(internals.current_raw_stream(internals.current_device()))


def pause_garbage_collection(_: int) -> int:
    """Keeps Python from collecting garbage by itself for as long as any capture is under way.

    A collection that destroys an old graph breaks the capture. The guest's own allocations would
    set off collections that a run on a GPU does not have.
    """
    global _paused_threshold
    threshold = gc.get_threshold()[0]
    if _captures.value and threshold:
        _paused_threshold = threshold
        gc.set_threshold(0)
    elif not _captures.value and _paused_threshold:
        gc.set_threshold(threshold or _paused_threshold)
        _paused_threshold = 0
    return 0


def record(step: Callable[[], object]) -> None:
    if captured := stream():
        steps.append(step)
        library.kernelgate_record(captured, ctypes.c_long(len(steps) - 1))


def preserve(tensor: Any) -> None:
    """Saves a tensor's contents, which are restored when the capture ends."""
    if size := uncomputed.extent(tensor):
        library.kernelgate_preserve(
            stream(), ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(size)
        )
