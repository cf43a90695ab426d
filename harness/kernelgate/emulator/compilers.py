"""Compiles kernels in child processes, since Python's threads and llvmlite's take turns.

A child only fills the cache. If it fails, the caller's own compile then raises the error.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.sanitizer import Checks
from kernelgate.support.parallel import cores

_Child = subprocess.Popen[bytes]


class Compilers:
    """Starts a child for each compile that overlaps another, up to the number of cores."""

    def __init__(self) -> None:
        self._slots = threading.Semaphore(cores())
        self._idle: list[_Child] = []
        self._all: list[_Child] = []

    def compile(self, ptx: PtxFile, kernel: str, block: tuple[int, ...], checks: Checks) -> None:
        with self._slots, contextlib.suppress(BrokenPipeError):
            child = self._take()
            assert child.stdin
            assert child.stdout
            child.stdin.write(pickle.dumps((ptx.data, kernel, block, checks)))
            child.stdin.flush()
            if child.stdout.read(1):
                self._idle.append(child)

    def _take(self) -> _Child:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        path = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._all.append(child)
        return child

    def close(self) -> None:
        for child in self._all:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def _serve() -> None:
    """Compiles what the parent sends, until the parent ends or a compile fails."""
    opened = functools.lru_cache(maxsize=4)(PtxFile)
    with contextlib.suppress(EOFError):
        while True:
            data, *rest = pickle.load(sys.stdin.buffer)
            opened(data).compile(*rest)
            os.write(sys.stdout.fileno(), b"1")


if __name__ == "__main__":
    _serve()
