"""Runs the C++ demangler in a process of its own.

A mangled name may refer back to its own parts, so 300 bytes can stand for terabytes. The demangler
cannot be stopped part way, and so runs where running out of memory or time costs only that name.
"""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence

from kernelgate.errors import CannotCheckError

# The longest name to demangle, in bytes, which is ten times the longest name in vLLM.
LONGEST = 20_000
_MAX_GROWTH, _MAX_MEMORY, _MAX_SECONDS, _MAX_DEATHS = 256, 2**28, 5, 8
# A batch fits into a pipe, so writing it never waits for its answers to be read.
_BATCH_BYTES = 2**15
_START = (
    "import sys; sys.path += sys.argv[1:]; from kernelgate.binary import demangler as d; d.serve()"
)


class Demangler:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock, self._deaths = threading.Lock(), 0
        self._child: subprocess.Popen[bytes] | None = None

    def demangle(self, symbols: Sequence[str]) -> list[str]:
        """Returns the demangled names. A symbol that cannot be demangled is returned unchanged.

        Each symbol must be one line of ASCII, of at most `LONGEST` bytes.
        """
        found: list[str] = []
        for batch in _batches(symbols):
            with self._lock:
                found += self._ask(batch)
        return found

    def _ask(self, batch: Sequence[str]) -> list[str]:
        found: list[str] = []
        while (rest := batch[len(found) :]) and self._deaths < _MAX_DEATHS:
            child, self._child = self._child or _start(), None
            assert child.stdin is not None
            assert child.stdout is not None
            with contextlib.suppress(BrokenPipeError):
                os.write(child.stdin.fileno(), "".join(f"{name}\n" for name in rest).encode())
            for name in rest:
                if not (line := child.stdout.readline()).endswith(b"\n"):
                    found.append(name)
                    self._deaths += 1
                    child.communicate()
                    break
                found.append(line[:-1].decode())
            else:
                self._child = child
        return [*found, *batch[len(found) :]]


def _batches(symbols: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for end, symbol in enumerate(symbols, 1):
        size += len(symbol) + 1
        if size > _BATCH_BYTES or end == len(symbols):
            yield symbols[start:end]
            start, size = end, 0


def _start() -> "subprocess.Popen[bytes]":
    harness = os.path.abspath(f"{__file__}/../../..")
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _START, harness, *filter(os.path.isabs, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    if not (child.stdout and child.stdout.readline()):
        raise CannotCheckError("The demangler does not start. Install pycxxfilt again.")
    return child


def serve() -> None:
    """Demangles each line of stdin to a line of stdout, until stdin ends.

    An empty first line tells the parent that the demangler is ready.
    """
    import pycxxfilt

    with contextlib.suppress(ValueError):  # The process may have a lower limit already.
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(flush=True)
    for line in sys.stdin:
        symbol = readable = line[:-1]
        signal.alarm(_MAX_SECONDS)
        with contextlib.suppress(ValueError):
            readable = pycxxfilt.demangle(symbol) or symbol
        signal.alarm(0)
        print(readable if len(readable) <= _MAX_GROWTH * len(symbol) else symbol, flush=True)
