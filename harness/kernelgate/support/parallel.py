"""Counts this machine's cores and memory, and runs work in parallel."""

import os
import re
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from kernelgate.errors import CannotCheckError

T = TypeVar("T")
R = TypeVar("R")
_PR_SET_PDEATHSIG = 1


def cores() -> int:
    return len(os.sched_getaffinity(0))


def sharing_cores(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` with torch's OpenMP threads told to sleep soon, unless the user has chosen.

    By default they spin for milliseconds after each op, on the cores that a kernel or another
    worker needs next.
    """
    return {**({} if "OMP_WAIT_POLICY" in env else {"GOMP_SPINCOUNT": "3000"}), **env}


def with_huge_pages(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` with torch told to use huge pages on the CPU, unless the user has chosen.

    An aten op's result starts as a new CPU tensor, whose page faults can cost more than the op.
    torch would warn on a kernel that has no huge pages.
    """
    has_them = os.path.exists("/sys/kernel/mm/transparent_hugepage")
    return {**({"THP_MEM_ALLOC_ENABLE": "1"} if has_them else {}), **env}


def memory() -> int:
    """Returns the machine's memory in bytes, or the container's limit if that is lower."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", limit)
        # Each version of cgroups has one of the files. With no limit, version 2 says "max".
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
            sizes.append(int(text))
    return min(sizes)


def oom_kills() -> int:
    """Returns how many processes Linux has killed for lack of memory, in any container."""
    file = Path("/proc/vmstat")
    found = os.access(file, os.R_OK) and re.search(r"(?m)^oom_kill (\d+)", file.read_text())
    return int(found[1]) if found else 0


class _Thread(threading.local):
    # This event is set when the thread that started the current thread is interrupted.
    stop = threading.Event()


_thread = _Thread()


def is_stopped() -> bool:
    return _thread.stop.is_set()


def in_threads(function: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
    """Maps `function` over `items` in threads, for work that waits on `run_logged`.

    An interrupt, or an error in one thread, ends the child processes of all threads.
    """
    if workers < 2 or len(items) < 2:
        return list(map(function, items))
    stop = threading.Event()
    with ThreadPoolExecutor(workers, initializer=setattr, initargs=(_thread, "stop", stop)) as pool:
        futures = [pool.submit(function, item) for item in items]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def parallel_map(
    function: Callable[[T], R], items: Sequence[T], workers: int, meanwhile: Callable[[], object]
) -> list[R]:
    """Maps `function` over `items` in forked processes, which share no GIL.

    The parent calls `meanwhile` while the workers run. With one worker, `meanwhile` is not called.
    """
    if workers < 2:
        return list(map(function, items))
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), _become_worker)
    try:
        results = pool.map(function, items, chunksize=max(1, len(items) // (workers * 32)))
        meanwhile()
        return list(results)
    except BrokenExecutor:
        raise CannotCheckError("A worker was killed, most likely for memory. Free some.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _become_worker() -> None:
    """Makes a worker ignore Ctrl-C, which the parent handles, and die with the parent.

    A worker that outlived a killed parent would keep the parent's locks.
    """
    import ctypes

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
