"""What every probe does: start, read its request, answer, and keep to the built wheel."""

import atexit
import ctypes
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic

from kernelgate.probes import running_guest
from kernelgate.probes.ipc.messages import (
    ANSWER_FILE,
    REQUEST_FILE,
    TRACEBACK_FILE,
    AnswerT,
    Failure,
    Probe,
    RequestT,
    Wheel,
    decode,
    encode,
)
from kernelgate.support.files import write_text
from kernelgate.virtual.guest import torch_internals
from kernelgate.virtual.guest.wheel_only import OnlyTheWheel

_START = Path.cwd()
_PROBES = Path(__file__).parents[1]
# These modules call what the matrix file names, so a user's wrong name or signature raises in their
# own frames.
_CALLING_BY_NAME = ("engine", "forks", "load", "main", "patched", "platforms", "scenario")


@contextmanager
def large_imports() -> Iterator[None]:
    """Turns garbage collection off for a block of imports, and then freezes their objects.

    Those objects last, and searching them for garbage would take a quarter of the import time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def start(name: str) -> None:
    atexit.register(gc.freeze)
    try:
        with large_imports():
            probe = importlib.import_module(f"kernelgate.probes.{name}")
        probe.main()
    except Exception as error:
        _keep_if_ours(error)
        raise


def _keep_if_ours(error: BaseException) -> None:
    """Saves the traceback of a mistake in a probe's own code, for `client.run_probe`."""
    file = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    mistakes: tuple[type, ...] = (ArithmeticError, AssertionError, LookupError, NameError)
    if file.stem not in _CALLING_BY_NAME:
        mistakes += (AttributeError, TypeError)
    is_ours = file.is_relative_to(_PROBES) or file == Path(torch_internals.__file__)
    if is_ours and isinstance(error, mistakes):
        write_text(_START / TRACEBACK_FILE, "".join(traceback.format_exception(error)))


class Exchange(Generic[RequestT, AnswerT]):
    def __init__(self, probe: Probe[RequestT, AnswerT]) -> None:
        self.folder = Path.cwd()
        self.request: RequestT = decode((self.folder / REQUEST_FILE).read_text(), probe.request)
        self.answer = probe.answer()

    def save(self) -> None:
        write_text(self.folder / ANSWER_FILE, encode(self.answer))

    def stage(self, text: str, subject: bool = False) -> None:
        """Saves the current stage. `subject` says whether a crash in it is the project's fault."""
        self.answer.stage, self.answer.in_subject = text, subject
        self.save()

    def fail(self, error: BaseException) -> None:
        self.answer.failure = describe_error(error)
        self.save()


def enter_wheel(wheel: Wheel) -> None:
    finder: Any = OnlyTheWheel(wheel.site, wheel.top_level)
    sys.meta_path.insert(0, finder)


def enter_project(wheel: Wheel, project: Path) -> None:
    """Makes the wheel importable, and the project's own files after everything else.

    A function that the matrix file names may be in one of those files.
    """
    enter_wheel(wheel)
    sys.path.append(str(project))
    sys.dont_write_bytecode = True
    preload(wheel.preload)


def settle() -> None:
    """Synchronises the device, since a kernel's failure shows only when the host waits for it."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def leave() -> None:
    """Exits at once, since an engine's threads and workers would keep this process alive."""
    sys.stdout.flush()
    os._exit(0)


def preload(paths: Sequence[str], mode: int = ctypes.RTLD_LOCAL) -> None:
    for path in paths:
        ctypes.CDLL(path, mode)


def describe_error(error: BaseException) -> Failure:
    """Logs an exception's traceback, and returns the exception as a `Failure`.

    The message includes the innermost cause, which wrappers hide.
    """
    traceback.print_exception(error)
    _keep_if_ours(error)
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        if chain[-1].__suppress_context__ and not chain[-1].__cause__:
            break
        chain.append(cause)
    texts = [f"{type(each).__name__}: {each}".strip()[:1500] for each in (chain[0], chain[-1])]
    absent = [each.name for each in chain if isinstance(each, ModuleNotFoundError) and each.name]
    return Failure(
        error=texts[0] if len(chain) == 1 else f"{texts[0]} (caused by {texts[1]})",
        absent_module=absent[0] if absent else "",
        by_values=running_guest.explains(error),
    )
