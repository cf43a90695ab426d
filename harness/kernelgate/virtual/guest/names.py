"""Finds the name by which the calling code knows a tensor, for use in a finding."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from . import calls
from .torch_internals import internals


def of_tensor(start: int) -> str:
    """Returns the name, dtype and shape of the argument whose storage starts at `start`.

    The result is empty if there is no such argument.
    """
    torch = sys.modules.get("torch")
    for name, value in _arguments() if torch else ():
        listed = isinstance(value, (list, tuple))
        for at, each in enumerate(value) if listed else [(0, value)]:
            is_plain = torch and isinstance(each, torch.Tensor) and each.layout == torch.strided
            if is_plain and each.is_cuda and each.untyped_storage().data_ptr() == start:
                kind = f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}"
                return f"{f'item {at} of ' if listed else ''}{name} ({kind})"
    return ""


def _arguments() -> Iterator[tuple[str, Any]]:
    call = calls.current.call
    if call and call.given:
        args, kwargs = call.given
        names = [f"argument {at}" for at in range(1, len(args) + 1)]
        if "::" in call.op:
            bare, _, overload = call.op.partition(".")
            op = internals.find_op(bare, overload)
            names = [f"`{each.name}`" for each in op.schema().arguments]
        yield from zip(names, args)
        yield from ((f"`{name}`", value) for name, value in kwargs.items())
    # Triton's launcher holds the arguments by name. With any other launcher, the calling frame's
    # variables may name the tensor.
    for frame in calls.stack():
        is_callers = not calls.is_plumbing(frame)
        known = frame.f_locals if is_callers else frame.f_locals.get("bound_args")
        yield from ((f"`{name}`", value) for name, value in dict(known or {}).items())
        if is_callers:
            return
