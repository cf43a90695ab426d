"""Ends kernelgate's children when it is killed outright, and so cannot end them itself.

The guard is a process that reads a pipe. Whatever ends kernelgate closes that pipe.
"""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

_starting = threading.Lock()


def kill_session(leader: int) -> None:
    """The session and not the group, because ninja puts each compiler in a group of its own."""
    import psutil

    killed = set[int]()
    groups = {leader}
    # One that is being started during a scan shows in the next.
    while new := groups - killed:
        for group in new:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        killed |= new
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == leader:
                    groups.add(os.getpgid(pid))


def kill_tree(root: int) -> None:
    """Ends a process and its descendants. Each is stopped first, so that it starts no more."""
    import psutil

    stopped = set[psutil.Process]()
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(root)
        while new := {top, *top.children(recursive=True)} - stopped:
            stopped |= new
            for process in new:
                with contextlib.suppress(psutil.Error):
                    process.suspend()
    for process in stopped:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_marked(variable: str, value: str) -> int:
    """Ends the processes that were started with this variable, wherever they have moved to.

    Their descendants end too. Returns how many had the variable.
    """
    import psutil

    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(variable) == value:
                marked.append(process.pid)
    for pid in marked:
        kill_tree(pid)
    return len(marked)


@contextlib.contextmanager
def guarded(kill: Callable[..., object], *arguments: int | str) -> Iterator[None]:
    """Should this process die meanwhile, the guard calls `kill`, a function of this file."""
    call = json.dumps([kill.__name__, *arguments])
    _tell(f"+{call}")
    try:
        yield
    finally:
        _tell(f"-{call}")


def _tell(line: str) -> None:
    with _starting:
        pipe = _guard(os.getpid()).stdin
    assert pipe is not None
    with contextlib.suppress(BrokenPipeError):  # Someone has ended the guard.
        pipe.write(f"{line}\n".encode())


@functools.cache
def _guard(_owner: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *map(os.path.abspath, sys.path)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


def _watch() -> None:
    calls = set()
    for line in sys.stdin:
        if line.startswith("+"):
            calls.add(line[1:])
        else:
            calls.discard(line[1:])
    sys.path += sys.argv[1:]
    for name, *arguments in map(json.loads, calls):
        globals()[name](*arguments)


if __name__ == "__main__":
    _watch()
