"""Lets compiles say what they are doing, for the line of live progress.

Each compiler wrapper has one file for that, which is named by its process id.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from kernelgate.support.text import listing

FOLDER_VARIABLE = "KERNELGATE_ACTIVITY"
_SUFFIX = ".activity"
# The files and kernels that this process is compiling.
_own: list[str] = []


@contextlib.contextmanager
def compiling(subject: str) -> Iterator[None]:
    _own.append(subject)
    try:
        yield
    finally:
        _own.remove(subject)


def announce(doing: str, file: str) -> None:
    """Says what a wrapper's process does with a file, until it says something else or ends."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        text = f"{doing}\n{os.path.basename(file)}"
        Path(folder, f"{os.getpid()}{_SUFFIX}").write_bytes(os.fsencode(text))


def activities(folder: Path) -> list[str]:
    """Returns a phrase for each thing that live processes are doing, with the files concerned."""
    files = {"compiling": list(_own)}
    for note in sorted(folder.glob(f"*{_SUFFIX}")):
        if not os.path.exists(f"/proc/{note.stem}"):
            note.unlink()
            continue
        doing, _, file = note.read_text("utf-8", "replace").partition("\n")
        if file:
            files.setdefault(doing, []).append(file)
    return [f"{doing} {listing(names, 2)}" for doing, names in sorted(files.items()) if names]
