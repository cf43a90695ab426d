"""Computes one op: with its CPU kernel, through an adapter, or in a wider dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...errors import for_the_caller, forward
from ...torch_internals import internals, schema_of
from ..on_cpu import tensors_in
from . import widening
from .adapters import ADAPTERS


def _adapt(adapter: Callable[..., Any], op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls an op through its adapter, and passes torch's own refusals on to the caller.

    torch refuses arguments with IndexError, RuntimeError or ValueError. Any other exception is a
    fault in the adapter.
    """
    try:
        return adapter(op, *args, **kwargs)
    except (IndexError, RuntimeError, ValueError) as error:
        for_the_caller(error)
        raise


class Computation:
    """Takes an op's arguments, with CPU tensors for the device's, and returns its result."""

    def __init__(self, name: str, op: Any, is_accepted: bool) -> None:
        """With `is_accepted`, a GPU is taken to have kernels for dtypes that the CPU lacks."""
        self._name, self._is_accepted = name, is_accepted
        adapter = ADAPTERS.get(name)
        self._call = partial(_adapt, adapter, op) if adapter else partial(forward, op)
        # The positions at which Python's binding takes a tensor and refuses a number.
        self._needs_tensors = [
            at
            for at, argument in enumerate(schema_of(op).arguments)
            if "Tensor" in str(argument.type)
            and not internals.allows_numbers_as_tensors(name.partition(".")[0])
        ]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = self._numbers_as_tensors(args)
        if wider := widening.for_exactness(self._name, args, kwargs):
            return widening.compute_in(wider, self._call, args, kwargs)
        try:
            return self._call(*args, **kwargs)
        except NotImplementedError:
            wider = widening.for_lack_of_a_kernel(args, kwargs) if self._is_accepted else None
            if not wider:
                raise
        return widening.compute_in(wider, self._call, args, kwargs)

    def _numbers_as_tensors(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns the arguments with a tensor in place of each number that must be a tensor.

        The dispatcher unwraps a number that C++ had made a tensor of.
        """
        for at in self._needs_tensors:
            if at < len(args) and isinstance(args[at], (int, float, complex)):
                like = next(tensors_in(args), torch.zeros((), dtype=torch.bool, device="cpu"))
                made = torch.tensor(args[at], dtype=torch.result_type(like, args[at]), device="cpu")
                args = (*args[:at], made, *args[at + 1 :])
        return args
