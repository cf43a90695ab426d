"""Child processes that log to a file, keep to a time limit, and leave nothing running."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.support.guard import guarded, kill_session, kill_tree
from kernelgate.support.guard import kill_marked as kill_marked
from kernelgate.support.parallel import is_stopped

_COMMAND = "KERNELGATE_COMMAND_ID"


class Running:
    def __init__(self, child: "subprocess.Popen[bytes]", log: Path, start: int) -> None:
        self.child, self._log, self._start = child, log, start

    def output(self) -> str:
        with self._log.open("rb") as reader:
            reader.seek(self._start)
            return reader.read().decode(errors="replace")

    def skip_output(self) -> None:
        self._start = self._log.stat().st_size


@contextlib.contextmanager
def started(
    command: Sequence[str | Path],
    log: Path,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    grace: float = 0,
) -> Iterator[Running]:
    """Starts `command`, and ends it and all its children when the `with` block ends.

    With a `grace`, the processes first get SIGTERM and that many seconds to end.
    """
    words = [str(word) for word in command]
    with log.open("ab") as file:
        file.write(os.fsencode(f"$ {shlex.join(words)}\n"))
        file.flush()
        start = file.tell()
        child = subprocess.Popen(
            words,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    with guarded(kill_session, child.pid):
        try:
            yield Running(child, log, start)
        finally:
            try:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    if grace:
                        os.killpg(child.pid, signal.SIGTERM)
                        child.wait(grace)
            finally:
                kill_session(child.pid)
                child.wait()


def run_logged(
    command: Sequence[str | Path],
    log: Path,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    tick: Callable[[], None] = lambda: None,
) -> tuple[int | None, str]:
    """Runs `command`. Returns its exit code (None after a timeout) and what it added to `log`."""
    deadline = None if timeout is None else time.monotonic() + timeout
    with started(command, log, env=env, cwd=cwd) as running:
        while running.child.poll() is None and (deadline is None or time.monotonic() < deadline):
            if is_stopped():
                raise KeyboardInterrupt
            with contextlib.suppress(subprocess.TimeoutExpired):
                running.child.wait(0.5)
            tick()
        code = running.child.returncode
    return code, running.output()


def run_attached(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Runs `command` with this process's terminal and streams, and returns its exit code.

    Ctrl-C reaches the command, which then has a moment to end. In a session of its own the command
    would lose the terminal, so an environment variable marks its processes for the guard.
    """
    mark = uuid.uuid4().hex
    with guarded(kill_marked, _COMMAND, mark):
        try:
            child = subprocess.Popen(command, env={**env, _COMMAND: mark})
        except OSError as error:
            message = f"Cannot run {command[0]}: {error.strerror}. Check the command."
            raise InputError(message) from None
        # The command may drop its environment variables, as `env -i` does.
        with guarded(kill_tree, child.pid):
            try:
                return child.wait()
            finally:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(2)
                if child.returncode is None:
                    kill_tree(child.pid)
                child.wait()


def describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def last_line(output: str) -> str:
    return next((line.strip() for line in reversed(output.splitlines()) if line.strip()), "")
