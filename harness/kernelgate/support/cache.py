"""Keeps a costly result for as long as nothing that went into it has changed.

Every file here is stored with `files.store`, which adds its checksum. A folder has a seal, which is
such a file. The log says why a result could not be used.
"""

import contextlib
import errno
import functools
import json
import logging
import os
import platform
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelgate.errors import CannotCheckError, InputError
from kernelgate.support import disk, leases, seals
from kernelgate.support.files import cache_dir, digest, empty_dir, load, locked, remove, store
from kernelgate.support.text import listing

_log = logging.getLogger(__name__)

# A shell changes these environment variables by itself.
_VOLATILE = ("_", "OLDPWD", "SHLVL")
_REMEDY = "Delete it, or point KERNELGATE_CACHE at a writable folder."
# This file of the cache says when the cache was pruned.
PRUNED = "pruned"

# What went into a result. Each input is named as the log shall name it, such as "the compiler".
Inputs = Mapping[str, object]


def stamp(name: str) -> list[int]:
    """Returns a file's size, mtime and ctime, or an empty list if the file is missing.

    The ctime is included because some tools restore the mtime.
    """
    try:
        found = os.stat(name)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR):
            _log.debug("%s counts as missing: %s", name, error.strerror)
        return []
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def surroundings(env: Mapping[str, str]) -> Inputs:
    """Returns the inputs that any result has: `env`, this Python, its packages, and kernelgate."""
    variables = {f"the variable {name}": env[name] for name in sorted(env) if name not in _VOLATILE}
    return {**variables, **_installation()}


@functools.cache
def _installation() -> Inputs:
    def stamps(files: Iterable[Path]) -> str:
        return digest([(str(file), stamp(str(file))) for file in files])

    records = [
        file
        for entry in filter(None, sys.path)
        for pattern in ("*.dist-info/RECORD", "*.pth", "torch/lib/*")
        for file in sorted(Path(entry).glob(pattern))
    ]
    own = sorted(f for f in Path(__file__).parents[1].rglob("*.*") if f.suffix != ".pyc")
    return {
        "Python": (sys.executable, sys.version, platform.machine()),
        "the installed packages": stamps(records),
        "kernelgate": stamps(own),
    }


def changed_since(names: Iterable[str], since: int) -> bool:
    """Returns whether any of the files was saved after `since`, a `time.time_ns()`.

    A program that was reading such a file may have seen either version.
    """
    return any(found[2] > since for found in map(stamp, names) if found)


def remember(
    file: Path,
    key: str | Inputs,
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
    if changed_since(inputs, since):
        _log.info("%s is not stored, since an input was saved during the work", file)
    else:
        store(file, json.dumps([_digests(key), stamps, value]).encode())


def recall(file: Path, key: str | Inputs, what: str = "") -> Any:
    """Returns the value that `remember` stored, or None if it is missing, damaged or stale.

    If `what` names the value, the log says why it is not used.
    """
    if (data := load(file)) is None:
        problem = "its record is damaged" if file.exists() else "no earlier one is recorded"
    else:
        kept_key, stamps, value = json.loads(data)
        changed = _differences(kept_key, _digests(key))
        changed = changed or [name for name, was in stamps.items() if stamp(name) != was]
        if not changed:
            return value
        problem = f"{listing(changed)} changed"
    if what:
        _log.info("%s is not reused: %s", what, problem)
    return None


def _digests(key: str | Inputs) -> dict[str, str]:
    named = {"an input": key} if isinstance(key, str) else key
    return {name: digest(value) for name, value in named.items()}


def _differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**now, **before} if before.get(name) != now.get(name)]


def why_missing(what: str, inputs: Inputs) -> str:
    """Returns why the cache has no `what` of these inputs, from those of the last miss.

    The inputs are recorded for the next miss, whether or not the log is shown.
    """
    now = _digests(inputs)
    try:
        file = cache_dir("misses") / digest(what)
        before = recall(file, what)
        remember(file, what, now)
    except (OSError, InputError, CannotCheckError) as error:
        return f"the cache cannot be used ({error})"
    if before is None:
        return "no earlier one is recorded"
    changed = _differences(before, now)
    return f"{listing(changed)} changed" if changed else "it was pruned, or was never finished"


def has_grown() -> None:
    """Has the next command that ends prune the cache."""
    (cache_dir() / PRUNED).unlink(missing_ok=True)


@contextlib.contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Locks a folder of the cache that is changed in place, and so has no seal.

    The holder must touch the folder before a large change, so that the pruner measures it again.
    """
    with locked(folder):
        leases.hold()
        folder.mkdir(exist_ok=True)
        folder.with_name(f"{folder.name}.used").touch()
        yield


def kept_folder(
    folder: Path, fill: Callable[[Path], object], what: str = "", inputs: Inputs | None = None
) -> Path:
    """Returns `folder` once `fill` has filled it, in this run or an earlier one.

    The folder is filled again if filling was interrupted, or if one of its files has changed since.
    It is not pruned while this process lives. For the log, `what` names the contents, and `inputs`
    are what the folder's name is a digest of.
    """
    name, seal = what or f"{folder.parent.name}/{folder.name}", seals.Seal(folder)
    with locked(folder):
        leases.hold()
        if not seal.exists():
            why = why_missing(name, inputs) if inputs else "it is not in the cache"
        elif not (why := seal.damage()):
            _log.debug("%s is taken from the cache", name)
            return folder
        _log.info("%s is made, since %s", name, why)
        start = time.monotonic()
        remove(seal.file)
        _fill(empty_dir(folder), fill)
        seal.write()
        has_grown()
        _log.info("%s was made in %.2f s, in %s", name, time.monotonic() - start, folder)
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
