"""Limits how many compiles run at once, over all targets and all runs that share a cache."""

import contextlib
import fcntl
import itertools
import time
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def slot(folder: Path, count: int) -> Iterator[None]:
    """Waits for one of `count` job slots, and holds it.

    A slot is a file lock. Linux frees a lock when its holder dies, so an interrupt loses no slot.
    """
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((folder / str(n)).open("w")) for n in range(count)]
        for file in itertools.cycle(files):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if file is files[-1]:
                time.sleep(0.03)
        yield
