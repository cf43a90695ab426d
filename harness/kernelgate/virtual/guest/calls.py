"""Tracks which op and line a launch belongs to."""

from __future__ import annotations

import ctypes
import importlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from . import uses
from .protocol import link
from .protocol.messages import Called, Site, Use
from .torch_internals import OPS_FILE, PRINTING_FILE, name_of_op

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
# The folder in which op calls are recorded for the `vary` probe.
RECORDS = os.environ.get("KERNELGATE_CALLS")
# The file of each CUDA extension that has been imported, by its module's name.
extension_files: dict[str, str] = {}
_serials = itertools.count(1)
# How often the running test has called each op. Device memory is closed for the first calls.
calls_in_test: dict[str, int] = {}
_GUARDED_CALLS = 2
_told: set[tuple[type, tuple[str, ...]]] = set()
# Files in these folders are passed over in the search for the calling line.
plumbing: tuple[str, ...] = (os.path.dirname(__file__) + "/", "<frozen importlib")
plumbing += (os.path.dirname(ctypes.__file__) + "/",)


class CpuLacksError(NotImplementedError):
    """The CPU lacks an op or dtype that a GPU may well have, so the caller is not at fault."""

    def __str__(self) -> str:
        return f"{self.args[0]} (the CPU, which computes for the virtual GPU, lacks this)"


def lack_behind(error: BaseException | None) -> CpuLacksError | None:
    """Returns the CpuLacksError in an exception's chain, since callers may have wrapped it."""
    seen = []
    while error is not None and error not in seen and not isinstance(error, CpuLacksError):
        seen.append(error)
        error = error.__cause__ or error.__context__
    return error if isinstance(error, CpuLacksError) else None


class _Current(threading.local):
    call: Call | None = None


current = _Current()


class Call:
    """One call of an op, or of an extension's function."""

    def __init__(
        self, op: str, setup: bool, on_cpu_later: bool = False, given: Arguments | None = None
    ) -> None:
        self.op, self.setup, self.serial, self.given = op, setup, next(_serials), given
        self._outer = current.call
        # The nearest call, this one or an enclosing one, that has a CPU fallback.
        self.fallback: Call | None = self if on_cpu_later else self._outer and self._outer.fallback
        # In a call with a CPU fallback: the number of its launches, how many of them were not run,
        # and whether host code read device memory after a launch that was not run.
        self.launches = self.not_run = 0
        self.read = False
        self._keep: Callable[[], None] | None = None

    def __enter__(self) -> Call:
        tell_once(Called(self.op))
        uses.note(Use.OP + self.op)
        if RECORDS and self.given and not self.setup and not self._outer:
            recording = importlib.import_module(f"{__package__}.varying.recording")
            self._keep = recording.prepare(self.op, *self.given)
        count = calls_in_test[self.op] = calls_in_test.get(self.op, 0) + 1
        if count <= _GUARDED_CALLS and link.IS_VIRTUAL:
            link.library.kernelgate_close_device_memory()
        current.call = self
        return self

    def __exit__(self, error: object, *_: object) -> None:
        current.call = self._outer
        if self._keep and not error:
            self._keep()


class Doubts:
    """What the running test has done that may make its outcome differ from that on a real GPU.

    Whether it has read uncomputed values is in `uncomputed.has_read`, since C needs that too.
    """

    # Whether a comparison of uncomputed values was skipped.
    compared_uncomputed = False
    # Whether the CPU has stood in for a kernel.
    stood_in = False
    # Whether the test has used an aten op that rounds differently on a GPU.
    rounded = False
    # Whether a later comparison failed by no more than that rounding.
    differ_by_rounding = False
    # Whether an op was refused because the test had spent its time. The test may catch that error.
    is_too_large = False


doubts = Doubts()


def note_host_read() -> None:
    """Tells the running op's CPU fallback that host code reads device memory."""
    if current.call and current.call.fallback:
        current.call.fallback.read |= bool(current.call.fallback.not_run)


def tell_once(message: tuple[str, ...]) -> None:
    if (type(message), message) not in _told:
        _told.add((type(message), message))
        link.tell(message)


def site(with_test: bool = True) -> Site:
    """Returns where the running call came from. For C's messages, C adds the test's name."""
    call = current.call
    op, serial, setup = (call.op, call.serial, call.setup) if call else ("", "", False)
    frame: FrameType | None = sys._getframe(1)
    # A backward pass runs on a thread of torch's own, while the main thread waits for it.
    for last_try in (False, True):
        while frame and is_plumbing(frame):
            file = frame.f_code.co_filename
            if not op and file.endswith(OPS_FILE):
                # This names aten's ops, and an op that autograd decomposes before any backend.
                op = name_of_op(frame.f_locals.get("self"))
                setup = setup or frame.f_code.co_name == "load_library"
            setup = setup or (not call and file.startswith("<frozen importlib"))
            frame = frame.f_back
        if frame or last_try:
            break
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
    file, line = (frame.f_code.co_filename, str(frame.f_lineno)) if frame else ("", "")
    test = os.environ.get("PYTEST_CURRENT_TEST", "") if with_test else ""
    return Site(test, op, str(serial), "setup" if setup else "", file, line)


def stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_printing() -> bool:
    """Returns whether torch is printing a tensor on this thread."""
    return any(frame.f_code.co_filename.endswith(PRINTING_FILE) for frame in stack())


def is_plumbing(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    generated = file == "<string>" and frame.f_globals.get("__name__") != "__main__"
    return generated or file.startswith(plumbing)
