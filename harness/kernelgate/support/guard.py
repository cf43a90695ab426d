"""Ends kernelgate's child processes when kernelgate is killed outright and cannot end them itself.

The guard is a process that reads a pipe. Whatever ends kernelgate closes that pipe.
"""

import contextlib
import functools
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

_log = logging.getLogger(__name__)

_starting = threading.Lock()


def _unless_out_of_reach() -> contextlib.suppress:
    """Passes over a process that has ended, or that belongs to another user."""
    import psutil

    gone = ProcessLookupError, psutil.NoSuchProcess
    return contextlib.suppress(*gone, PermissionError, psutil.AccessDenied)


def kill_session(leader: int) -> None:
    """Kills every process in the session of `leader`.

    Killing the process group is not enough, because ninja puts each compiler in a group of its own.
    """
    import psutil

    killed = set[int]()
    groups = {leader}
    # A process that starts during one scan shows up in the next scan.
    while new := groups - killed:
        for group in new:
            with _unless_out_of_reach():
                os.killpg(group, signal.SIGKILL)
        killed |= new
        for pid in psutil.pids():
            with _unless_out_of_reach():
                if os.getsid(pid) == leader:
                    groups.add(os.getpgid(pid))


def kill_tree(root: int) -> None:
    """Ends a process and its descendants. Each is stopped first, so that it starts no more."""
    import psutil

    stopped = set[psutil.Process]()
    with _unless_out_of_reach():
        top = psutil.Process(root)
        while new := {top, *top.children(recursive=True)} - stopped:
            stopped |= new
            for process in new:
                with _unless_out_of_reach():
                    process.suspend()
    for process in stopped:
        with _unless_out_of_reach():
            process.kill()


def kill_marked(variable: str, value: str) -> int:
    """Ends the processes that were started with this environment variable, in whatever session.

    Their descendants end too. Returns how many processes had the variable.
    """
    import psutil

    marked = []
    for process in psutil.process_iter():
        with _unless_out_of_reach():
            if process.environ().get(variable) == value:
                marked.append(process.pid)
    for pid in marked:
        kill_tree(pid)
    return len(marked)


@contextlib.contextmanager
def guarded(kill: Callable[..., object], *arguments: int | str) -> Iterator[None]:
    """Has the guard call `kill(*arguments)` if this process dies inside the `with` block.

    `kill` must be a function of this module.
    """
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
    try:
        pipe.write(f"{line}\n".encode())
    except BrokenPipeError:
        _log.debug("the guard has ended, so child processes would outlive a killed kernelgate")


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
