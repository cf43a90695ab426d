"""Runs jobs each in a process of its own, forked from one that has torch."""

import faulthandler
import multiprocessing
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar, get_type_hints

from kernelgate.probes.ipc.child import describe_error
from kernelgate.probes.ipc.messages import Failure, decode, encode

T = TypeVar("T")


def _child(work: Callable[[], object], result: Path, output: Path) -> None:
    with output.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    try:
        outcome = work()
    except Exception as error:
        outcome = describe_error(error)
    result.write_text(encode(outcome))
    os._exit(0)


def in_a_fork(
    name: str, work: Callable[..., T], *arguments: object, folder: Path, timeout: float
) -> T | Failure:
    """Runs `work` in a forked process, and returns its result or a `Failure`.

    The return annotation of `work` says which message type to decode.
    """
    result, output = folder / "fork.json", folder / "fork.log"
    for file in (result, output):
        file.unlink(missing_ok=True)
    output.touch()
    child = multiprocessing.get_context("fork").Process(
        target=_child, args=(partial(work, *arguments), result, output)
    )
    child.start()
    child.join(timeout)
    # Read the exit code: a process that the library started may hold the pipe that `join` waits on.
    status = child.exitcode
    child.kill()
    child.join()
    text = output.read_text("utf-8", "replace")
    print(f"--- {name}\n{text}", flush=True)
    if not result.exists():
        return Failure(exit=status, timed_out=status is None, output=text[-4000:])
    outcome: T | Failure = decode(result.read_text(), get_type_hints(work)["return"] | Failure)
    return outcome
