"""Answers the questions that the C library's checks of host code have about torch."""

from __future__ import annotations

import sys
from collections.abc import Callable

from .. import calls
from ..protocol.messages import HookEvent
from ..torch_internals import static_inputs_in
from . import capture

# The values of `PoolOwner` in `native/memory/allocations.h`.
_ORDINARY_POOL, _PRIVATE_POOL, _NO_POOL = 1, 2, 3


def _is_capturing(_: int) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and capture.stream())


def _owner_of_pool(address: int) -> int:
    torch = sys.modules.get("torch")
    if not torch or torch.cuda.get_allocator_backend() != "native":
        return _NO_POOL
    for segment in torch.cuda.memory_snapshot():
        if 0 <= address - segment["address"] < segment["total_size"]:
            return _PRIVATE_POOL if any(segment["segment_pool_id"]) else _ORDINARY_POOL
    return _NO_POOL


def _is_static_input(start: int) -> bool:
    """Returns whether torch.compile has found an input of this replay in the storage at `start`.

    torch.compile replays a graph for any tensor that lies where the captured one lay.
    """
    torch = sys.modules["torch"]
    addresses = [each for frame in calls.stack() for each in static_inputs_in(frame)]
    blocks = (b for each in torch.cuda.memory_snapshot() for b in each["blocks"])
    size = next((b["size"] for b in blocks if b["address"] == start), 0) if addresses else 0
    return any(0 <= each - start < size for each in addresses)


def _forget_moved_storages(_: int) -> int:
    if copies := sys.modules.get(f"{__package__}.copies"):
        copies.forget_moved_storages()
    return 0


ANSWERS: dict[int, Callable[[int], int]] = {
    HookEvent.IS_CAPTURING: _is_capturing,
    HookEvent.POOL_OWNER: _owner_of_pool,
    HookEvent.IS_STATIC_INPUT: _is_static_input,
    HookEvent.PINNED_ACCESS: _forget_moved_storages,
    HookEvent.CAPTURES_CHANGED: capture.pause_garbage_collection,
}
