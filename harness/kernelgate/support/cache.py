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

# A shell changes these environment variables by itself.
_VOLATILE = ("_", "OLDPWD", "SHLVL")
_SEAL_KEY = "contents"
_REMEDY = "Delete it, or point KERNELGATE_CACHE at a writable folder."


def stamp(name: str) -> list[int]:
    """Returns a file's size, mtime and ctime, or an empty list if the file is missing.

    The ctime is included because some tools restore the mtime.
    """
    try:
        found = os.stat(name)
    except OSError:
        return []
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def surroundings(env: Mapping[str, str]) -> str:
    """Returns a digest of `env`, this Python, its installed packages, and kernelgate itself."""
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
    """Returns whether any of the files was saved after `since`, a `time.time_ns()`.

    A program that was reading such a file may have seen either version.
    """
    return any(found[2] > since for found in map(stamp, names) if found)


def remember(
    file: Path,
    key: str,
    value: object,
    inputs: Collection[str] = (),
    since: int = 0,
    products: Iterable[str] = (),
) -> None:
    """Stores `value` in `file`, unless an input has changed after `since`, when its work began.

    `inputs` are the files that the value depends on, beyond all that `key` covers. `products` are
    the files that the work wrote, without which the value is of no use.
    """
    stamps = {name: stamp(name) for name in (*inputs, *products)}
    if not changed_since(inputs, since):
        text = json.dumps([key, stamps, value])
        write_text(file, f"{digest(text)}\n{text}")


def recall(file: Path, key: str) -> Any:
    """Returns the value that `remember` stored, or None if it is missing, damaged or stale."""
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
    """Returns `folder` once `fill` has filled it, in this run or an earlier one.

    The folder is filled again if filling was interrupted, or if one of its files has changed since.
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
    """Turns an InputError or OSError from the cache into CannotCheckError.

    Use this for work on behalf of a running command, where trouble with a file is never bad usage.
    """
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
    """Calls `fill`, and raises OSError if a tool failed on a full disk, as a Python write would."""
    try:
        fill(folder)
    except CannotCheckError as error:
        if disk.explains(os.fsencode(str(error)), [folder]):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
        raise
