"""Keeps a costly result for as long as nothing that went into it has changed."""

import contextlib
import errno
import functools
import json
import os
import platform
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelgate.errors import CannotCheckError, InputError
from kernelgate.support import disk, seals
from kernelgate.support.files import cache_dir, digest, empty_dir, locked, remove, write_text

# A shell changes these by itself.
_VOLATILE = ("_", "OLDPWD", "SHLVL")
_SEAL_KEY = "contents"
_REMEDY = "Delete it, or point KERNELGATE_CACHE at a writable folder."


def stamp(name: str) -> list[int]:
    """The time of change is there because tools put the time of modification back."""
    try:
        found = os.stat(name)
    except OSError:
        return []
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def surroundings(env: Mapping[str, str]) -> str:
    """The variables, this Python, its installed packages, and kernelgate itself."""
    return digest(sorted((k, v) for k, v in env.items() if k not in _VOLATILE), _installation())


@functools.cache
def _installation() -> str:
    records = [
        file
        for entry in filter(None, sys.path)
        for pattern in ("*.dist-info/RECORD", "*.pth", "torch/lib/*")
        for file in sorted(Path(entry).glob(pattern))
    ]
    own = sorted(f for f in Path(__file__).parents[1].rglob("*.*") if f.suffix != ".pyc")
    stamps = [(str(file), stamp(str(file))) for file in (*records, *own)]
    return digest(sys.executable, sys.version, platform.machine(), stamps)


def changed_since(names: Iterable[str], since: int) -> bool:
    """Whether any was saved after this `time.time_ns()`. What read it then may have seen either."""
    return any(found[2] > since for found in map(stamp, names) if found)


def remember(
    file: Path,
    key: str,
    value: object,
    inputs: Collection[str] = (),
    since: int = 0,
    products: Iterable[str] = (),
) -> None:
    """Keeps what was computed from `since` on, unless one of its inputs changed meanwhile.

    `inputs` are the files that it depends on, beyond all that `key` covers. `products` are those
    that it wrote, and is of no use without.
    """
    stamps = {name: stamp(name) for name in (*inputs, *products)}
    if not changed_since(inputs, since):
        text = json.dumps([key, stamps, value])
        write_text(file, f"{digest(text)}\n{text}")


def recall(file: Path, key: str) -> Any:
    """None unless it is whole, and still holds."""
    try:
        checksum, _, text = file.read_text().partition("\n")
    except (OSError, ValueError):
        return None
    if checksum != digest(text):
        return None
    kept_key, stamps, value = json.loads(text)
    fresh = kept_key == key and all(stamp(name) == was for name, was in stamps.items())
    return value if fresh else None


def kept_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """A folder that `fill` has filled, in this run or an earlier one.

    It is filled again if that was interrupted, or if one of its files has changed since.
    """
    file = folder.with_name(f"{folder.name}.seal")
    with locked(folder):
        listed = recall(file, _SEAL_KEY)
        kept = listed and {name: seals.SealedFile(*each) for name, each in listed.items()}
        seal = None if kept is None else seals.renewed(folder, kept)
        if seal is None:
            remove(file)
            _fill(empty_dir(folder), fill)
            remember(file, _SEAL_KEY, seals.seal_of(folder))
        elif seal != kept:
            remember(file, _SEAL_KEY, seal)
    return folder


@contextlib.contextmanager
def using_the_cache() -> Iterator[None]:
    """For work on behalf of a running command, where trouble with a file is never bad usage."""
    try:
        yield
    except InputError as error:
        raise CannotCheckError(str(error)) from error
    except OSError as error:
        remedy = disk.REMEDY if disk.is_full(error) else _REMEDY
        raise CannotCheckError(
            f"The cache {cache_dir()} cannot be used: {error.strerror}"
            f"{f' ({error.filename})' if error.filename else ''}. {remedy}"
        ) from error


def _fill(folder: Path, fill: Callable[[Path], object]) -> None:
    """A tool that has failed for lack of room raises OSError, as Python's own write would."""
    try:
        fill(folder)
    except CannotCheckError as error:
        if disk.explains(os.fsencode(str(error)), [folder]):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
        raise
