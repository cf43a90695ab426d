"""Tells the pruner which entries of the cache a running kernelgate may be using.

A process takes a lease before it first uses a folder of the cache, and each use of an entry renews
the entry's mtime. So nothing that is older than every lease is in use. A lease is a locked file,
and Linux frees the lock when the process ends, however it ends.
"""

import math
import os
import threading

from kernelgate.support.files import cache_dir, lock_file, locked_if_free

_held: set[str] = set()
_taking = threading.Lock()


def hold() -> None:
    """Takes this process's lease on the cache, unless the process has one."""
    folder = cache_dir("leases")
    with _taking:
        if not any((folder / f"{name}.lock").exists() for name in _held):
            name = os.urandom(12).hex()
            lock_file(folder / name)
            _held.add(name)


def oldest() -> float:
    """Returns the time at which the oldest lease was taken, and removes those that have ended."""
    times = [math.inf]
    for file in cache_dir("leases").glob("*.lock"):
        with locked_if_free(file.with_suffix("")) as has_ended:
            if not has_ended and file.exists():
                times.append(file.stat().st_mtime)
    return min(times)
