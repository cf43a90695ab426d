"""Runs jobs each in a process of its own, forked from one that has torch."""

import faulthandler
import json
import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelgate.probes.common import describe_error

Result = dict[str, Any]


def _child(work: Callable[[], Result], result: Path, output: Path) -> None:
    with output.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    try:
        outcome = work()
    except Exception as error:
        outcome = describe_error(error)
    result.write_text(json.dumps(outcome))
    os._exit(0)


def in_a_fork(name: str, work: Callable[[], Result], folder: Path, timeout: float) -> Result:
    """What `work` returned, or its `error`, or else how the process ended."""
    result, output = folder / "fork.json", folder / "fork.log"
    for file in (result, output):
        file.unlink(missing_ok=True)
    output.touch()
    child = multiprocessing.get_context("fork").Process(target=_child, args=(work, result, output))
    child.start()
    child.join(timeout)
    # A helper that the library started may hold the pipe that join watches.
    status = child.exitcode
    child.kill()
    child.join()
    text = output.read_text("utf-8", "replace")
    print(f"--- {name}\n{text}", flush=True)
    ended = {"timed_out": status is None, "exit": status, "output": text[-4000:]}
    return dict(json.loads(result.read_text())) if result.exists() else ended
