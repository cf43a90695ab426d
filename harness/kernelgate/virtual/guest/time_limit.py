"""Stops a test that is too large for the CPU, so that the other tests go on.

A test is charged only for what a GPU would do at once: its kernels, and aten's ops. Compiling and
the test's own host code are free. Once its time is spent, `native/exec/runs.c` runs no further
kernel, and the next op of aten's raises `TooLargeError`.

The time is the CPU time of the calling thread, which takes part in all that work. It equals the
clock's on an idle machine, and other jobs on a busy machine do not change a verdict.
"""

from __future__ import annotations

import ctypes
import os
import time

from .calls import doubts
from .errors import for_the_caller
from .protocol.link import IS_VIRTUAL, library

VARIABLE = "KERNELGATE_TEST_SECONDS"
_SECOND, _UNLIMITED = 10**9, 2**62

_left = ctypes.c_int64(_UNLIMITED)
if IS_VIRTUAL:
    _left = ctypes.c_int64.in_dll(library, "kernelgate_test_nanoseconds")
now = time.thread_time_ns


class TooLargeError(Exception):
    """The running test needs more computing than the virtual GPU gives one test."""


def start() -> None:
    _left.value = int(float(os.environ.get(VARIABLE, 0)) * _SECOND) or _UNLIMITED


def lift() -> None:
    _left.value = _UNLIMITED


def is_set() -> bool:
    return _left.value < _UNLIMITED // 2


def charge_since(start: int) -> None:
    _left.value -= now() - start


def require(nanoseconds: int = 0) -> None:
    """Stops the running test unless it has this much time left."""
    if _left.value <= nanoseconds:
        _left.value, doubts.is_too_large = 0, True
        raise for_the_caller(TooLargeError(f"the test needs more than {VARIABLE} allows"))


# A forked child may be a server, which outlives the test that started it.
os.register_at_fork(after_in_child=lift)
