"""Computes random ops from the CUDA generator, whose offset advances as on a GPU."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..errors import forward
from ..torch_internals import internals
from . import capture
from .values import distributions

# The least that a kernel adds to the generator's offset.
_STEP = 4


class _Thread(threading.local):
    has_advanced = False


_thread = _Thread()


def _generator_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = [*args, *kwargs.values(), torch.cuda.default_generators[internals.current_device()]]
    return next(each for each in given if isinstance(each, torch.Generator))


@contextlib.contextmanager
def after_a_dry_run() -> Iterator[None]:
    """Says that torch's own host code has already advanced the offset for the block's op."""
    _thread.has_advanced = True
    try:
        yield
    finally:
        _thread.has_advanced = False


def _take(source: Any, size: int) -> int:
    """Returns the offset at which an op that takes `size` numbers starts."""
    # torch refuses to read or set the generator's offset during a capture.
    if capture.stream():
        return 0
    offset: int = forward(source.get_offset)
    if _thread.has_advanced:
        return offset - size
    source.set_offset(offset + size)
    return offset


def draw_op(name: str, compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Computes a random op, with the GPU's own numbers if they are known."""
    # Without a dry run, only the CPU's kernel refuses bad arguments.
    known = distributions.distribution_of(name, *args) if args and _thread.has_advanced else None
    if not known:
        return draw(compute, *args, **kwargs)
    source = _generator_in(args, kwargs)
    offset = _take(source, distributions.offset_taken(args[0], known))
    return distributions.fill(args[0], known, source.initial_seed(), offset)


def draw(compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Computes a random op on the CPU, seeded for this call from the CUDA generator.

    The CUDA generator's offset advances, and the CPU generator's state is restored.
    """
    source = _generator_in(args, kwargs)
    args = tuple(None if each is source else each for each in args)
    kwargs = {name: None if each is source else each for name, each in kwargs.items()}
    cpu = torch.default_generator
    saved = cpu.get_state()
    cpu.manual_seed(hash((source.initial_seed(), _take(source, _STEP))))
    try:
        return compute(*args, **kwargs)
    finally:
        cpu.set_state(saved)
