"""Runs a build backend's hook and lists the files it reads, using only the standard library.

Usage: python hook_runner.py NOTE SCRIPT [ARGUMENT...]
"""

import atexit
import gc
import os
import runpy
import sys
from pathlib import Path
from typing import Any

_NO_INPUT = ("/proc/", "/sys/", "/dev/")
_read: set[str] = set()
_written: set[str] = set()


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        name, _, flags = arguments
        seen = _read if flags & os.O_ACCMODE == os.O_RDONLY else _written
        seen.add(os.path.abspath(os.fsdecode(name)))


def _write(note: str) -> None:
    """Appends the names of the files that the hook has read to the file `note`.

    Imported modules are added, since Python does not open a source whose bytecode is up to date.
    """
    modules = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    names = (_read - _written) | {name for name in modules if isinstance(name, str)}
    inputs = (n for n in names if not (n.startswith(_NO_INPUT) or "/__pycache__/" in n))
    with open(note, "ab") as file:
        file.writelines(os.fsencode(name) + b"\0" for name in inputs if not os.path.isdir(name))


if __name__ == "__main__":
    # A setup.py imports torch, and would spend a quarter of its time in garbage collection.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    atexit.register(_write, sys.argv[1])
    sys.addaudithook(_on_event)
    # One build backend is kernelgate's own, and kernelgate may run without being installed.
    sys.path.append(str(Path(__file__).parents[2]))
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
