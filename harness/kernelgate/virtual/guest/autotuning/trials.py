"""A trial is a launch that runs with every check and is then undone by `native/exec/trials.c`."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..protocol.link import library
from ..pytorch.on_cpu import view_on_cpu
from ..pytorch.uncomputed import extent

# The value of TRIAL_STORED in `native/exec/trials.h`.
_STORED = 2
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_word = ctypes.c_uint64
library.kernelgate_save_for_trial.argtypes = [_word]
library.kernelgate_trial_has_saved.argtypes = [_word]
library.kernelgate_trial_has_saved.restype = ctypes.c_bool
library.kernelgate_trial_ran.restype = ctypes.c_bool
library.kernelgate_trial_writes.argtypes = [_word, _word, _word, _word]


class Output(NamedTuple):
    """What one launch has written to one tensor."""

    dtype: Any
    # `written` is a mask in the tensor's shape, and `bits` holds the written elements' raw bits.
    written: Any
    bits: Any
    # How many elements the launch stored to, without atomics. If it used only atomics, this is the
    # number of all the tensor's elements.
    stores: int
    is_by_atomics: bool
    grid: tuple[int, ...]

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)


@contextlib.contextmanager
def trial(tensors: Iterable[Any] = ()) -> Iterator[None]:
    """Undoes what this thread's kernels write in the block, and anything that changes `tensors`."""
    library.kernelgate_begin_trial()
    try:
        for tensor in tensors:
            library.kernelgate_save_for_trial(tensor.data_ptr())
        yield
    finally:
        library.kernelgate_end_trial()


def completed_grid() -> tuple[int, ...] | None:
    """Returns the current trial's grid, or None if a kernel did not run to its end."""
    grid = (ctypes.c_uint32 * 3)()
    return tuple(grid) if library.kernelgate_trial_ran(grid) else None


def output_in(tensor: Any, grid: tuple[int, ...]) -> Output | None:
    """Returns what the current trial has written to the tensor, or None. Call under `Quietly`."""
    if not tensor.numel() or not library.kernelgate_trial_has_saved(tensor.data_ptr()):
        return None
    width = tensor.element_size()
    flags = torch.zeros(extent(tensor) // width, dtype=torch.uint8, device="cpu")
    library.kernelgate_trial_writes(tensor.data_ptr(), len(flags), width, flags.data_ptr())
    flags = flags.as_strided(tensor.shape, tensor.stride())
    written = flags != 0
    if not written.any():
        return None
    bits = view_on_cpu(tensor).view(_INTEGERS[width])[written]
    stores = int((flags == _STORED).count_nonzero())
    return Output(tensor.dtype, written, bits, stores or tensor.numel(), not stores, grid)
