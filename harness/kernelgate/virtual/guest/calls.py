"""Which op and line a launch belongs to, and whether the values on the device mean anything."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from . import link

CPU_LACKS_IT = "the CPU, which computes for the virtual GPU, lacks this"

_serials = itertools.count(1)
_told: set[tuple[str, str]] = set()
# Files in these folders are passed over in the search for the calling line.
plumbing: tuple[str, ...] = (os.path.dirname(__file__) + "/", "<frozen importlib")


class _Current(threading.local):
    call: Call | None = None


current = _Current()


class Call:
    """One call of an op, or of an extension's function."""

    def __init__(self, op: str, setup: bool, on_cpu_later: bool = False) -> None:
        self.op, self.setup, self.serial = op, setup, next(_serials)
        self._outer = current.call
        # The nearest call, this or one around it, whose values the CPU is going to compute.
        self.cover: Call | None = self if on_cpu_later else self._outer and self._outer.cover
        self.launched = self.read = False

    def __enter__(self) -> Call:
        tell_once("called", self.op)
        current.call = self
        return self

    def __exit__(self, *_: object) -> None:
        current.call = self._outer


class Values:
    """By time, and not by tensor: after a kernel that nothing stood in for, all is suspect."""

    missing = False
    # Host code has looked at the device's memory since.
    read = False

    def lose(self, what: str) -> None:
        self.missing = True
        tell_once("uncomputed", what)

    def note_read(self) -> None:
        if self.missing and not self.read:
            # Printing compares nothing, and pytest prints the tensors of any failed assertion.
            files = (frame.f_code.co_filename for frame in _stack())
            self.read = not any(file.endswith("/torch/_tensor_str.py") for file in files)
        if current.call and current.call.cover:
            current.call.cover.read |= current.call.cover.launched

    def explain(self, error: BaseException | None) -> bool:
        """Whether wrong values could have caused this, or the CPU's standing in did."""
        if CPU_LACKS_IT in str(error):
            return True
        kinds = (AssertionError, LookupError, ArithmeticError)
        return self.read and (isinstance(error, kinds) or type(error).__name__ == "Failed")


values = Values()


def tell_once(kind: str, what: str) -> None:
    if (kind, what) not in _told:
        _told.add((kind, what))
        link.tell(kind, what)


def site() -> tuple[str, object, str, str, str]:
    """The op, its call's serial, the kind of call, and the file and line that made it."""
    call = current.call
    op, serial, setup = (call.op, call.serial, call.setup) if call else ("", "", False)
    frame: FrameType | None = sys._getframe(1)
    # A backward pass runs on a thread of torch's own, while the main thread waits for it.
    for last_try in (False, True):
        while frame and _is_plumbing(frame):
            file = frame.f_code.co_filename
            if not op and file.endswith("/torch/_ops.py"):
                op, setup = _op_of(frame), setup or frame.f_code.co_name == "load_library"
            setup = setup or (not call and file.startswith("<frozen importlib"))
            frame = frame.f_back
        if frame or last_try:
            break
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
    file, line = (frame.f_code.co_filename, str(frame.f_lineno)) if frame else ("", "")
    return op, serial, "setup" * setup, file, line


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _is_plumbing(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    generated = file == "<string>" and frame.f_globals.get("__name__") != "__main__"
    return generated or file.startswith(plumbing)


def _op_of(frame: FrameType) -> str:
    """For an op that autograd takes apart before it reaches a backend, and for aten's."""
    known = getattr(frame.f_locals.get("self"), "__dict__", {})
    return str(known.get("_name") or known.get("_qualified_op_name") or "")
