"""What adapters share in taking an op's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...torch_internals import schema_of


def by_name(function: Callable[..., Any], op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` with a dictionary of all the op's arguments, whose list varies by torch."""
    arguments = schema_of(op).arguments
    given = dict(zip((each.name for each in arguments), args)) | kwargs
    return function({each.name: given.get(each.name, each.default_value) for each in arguments})


def into_out(result: Any, out: Any) -> Any:
    """Returns the result, or else the op's `out` argument with the result's values."""
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
