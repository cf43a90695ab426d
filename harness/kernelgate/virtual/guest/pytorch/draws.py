"""Seeds the CPU's random ops from the CUDA generator, whose offset advances as on a GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..errors import forward
from ..torch_internals import internals
from . import capture

# The least that a kernel adds to the generator's offset.
_STEP = 4


def _generator_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = [*args, *kwargs.values(), torch.cuda.default_generators[internals.current_device()]]
    return next(each for each in given if isinstance(each, torch.Generator))


@contextlib.contextmanager
def keeping_offset(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
    """Undoes what the block adds to the offset of this call's generator."""
    if capture.stream():
        yield
        return
    source = _generator_in(args, kwargs)
    offset = source.get_offset()
    try:
        yield
    finally:
        source.set_offset(offset)


def draw(compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Computes a random op on the CPU, seeded for this call from the CUDA generator.

    The CUDA generator's offset advances, and the CPU generator's state is restored.
    """
    source = _generator_in(args, kwargs)
    args = tuple(None if each is source else each for each in args)
    kwargs = {name: None if each is source else each for name, each in kwargs.items()}
    cpu = torch.default_generator
    saved, offset = cpu.get_state(), 0
    # torch refuses to read or set the generator's offset during a capture.
    if not capture.stream():
        offset = forward(source.get_offset)
        source.set_offset(offset + _STEP)
    cpu.manual_seed(hash((source.initial_seed(), offset)))
    try:
        return compute(*args, **kwargs)
    finally:
        cpu.set_state(saved)
