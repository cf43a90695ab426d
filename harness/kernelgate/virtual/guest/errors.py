"""Tells an exception of kernelgate's own from one that a real GPU's torch would raise too."""

from __future__ import annotations

import functools
import json
import os
import re
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .protocol import link
from .protocol.messages import InternalError, Site

# pytest leaves this module's frames out of its tracebacks.
__tracebackhide__ = True
F = TypeVar("F", bound=Callable[..., Any])
E = TypeVar("E", bound=BaseException)
_SETTLED = "_kernelgate_settled"
# `_CUDA_ERROR` and `_CUDA_CLASSES` match the messages and the exception classes with which torch
# and Triton report a CUDA error.
_CUDA_ERROR = re.compile(r"(?i)cuda ?error|\[CUDA\]")
_CUDA_CLASSES = ("AcceleratorError", "CudaError", "OutOfResources")


def is_cuda_error(error: BaseException) -> bool:
    is_worded_so = isinstance(error, RuntimeError) and _CUDA_ERROR.search(str(error))
    return bool(is_worded_so) or type(error).__name__ in _CUDA_CLASSES


def is_out_of_memory(error: BaseException) -> bool:
    return type(error).__name__ == "OutOfMemoryError"


def for_the_caller(error: E) -> E:
    """Marks an exception that is meant for the project's code, and is no failure of ours."""
    # A frozen dataclass refuses an ordinary assignment.
    vars(error)[_SETTLED] = True
    return error


def forward(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call on the project's behalf. Whatever it raises is meant for the project."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        for_the_caller(error)
        raise


def first_line(error: BaseException) -> str:
    """Returns an exception's class, and the first line of its message."""
    return f"{type(error).__name__}: {error}".partition("\n")[0][:300]


def traceback_as_json(error: BaseException) -> str:
    return json.dumps("".join(traceback.format_exception(type(error), error, error.__traceback__)))


def report(what: str, error: BaseException) -> None:
    """Reports an exception, unless it is meant for the project or has been reported."""
    is_the_devices = is_cuda_error(error) or is_out_of_memory(error)
    if _SETTLED in vars(error) or is_the_devices or isinstance(error, RecursionError):
        return
    for_the_caller(error)
    site = Site(os.environ.get("PYTEST_CURRENT_TEST", ""))
    link.ask(InternalError(f"{what} ({first_line(error)})", site, traceback_as_json(error)))


def ours(what: str, goes_on: bool = False) -> Callable[[F], F]:
    """Decorates a hook, so that its failure is reported even where the project catches it.

    `what` follows the words "kernelgate failed to". With `goes_on`, a hook that has failed
    returns zero, and the project's code sees no exception.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                report(what, error)
                if not goes_on:
                    raise
            return 0

        return cast(F, guarded)

    return decorate
