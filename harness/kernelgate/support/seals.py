"""Tells whether a folder of the cache still holds what was put into it.

A seal lists each file's SHA-256. A small folder, such as a compiled kernel's, is read whole at each
use, which also finds damage that the file system never saw. In a large folder, such as an installed
package, a file is read again only if its size or ctime has changed: no program can set a ctime.
"""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernelgate.support.files import file_digest

_ALWAYS_READ_BYTES = 16 * 2**20


class SealedFile(NamedTuple):
    # The file's digest and execute permission, both of which survive copying the cache.
    identity: str
    size: int
    changed: int


Seal = dict[str, SealedFile]


def seal_of(folder: Path) -> Seal:
    return {name: _describe(folder / name) for name in _names(folder)}


def renewed(folder: Path, seal: Seal) -> Seal | None:
    """Returns `seal` with the current ctimes, or None if a file is damaged or missing."""
    is_large = sum(each.size for each in seal.values()) > _ALWAYS_READ_BYTES
    try:
        now = {
            name: _describe(folder / name, was if is_large else None) for name, was in seal.items()
        }
    except OSError:
        return None
    is_whole = folder.is_dir() and all(now[name].identity == seal[name].identity for name in seal)
    return now if is_whole else None


def _names(folder: Path) -> Iterator[str]:
    """Yields the names of the files to seal, except .pyc files, which Python may rewrite."""
    for parent, _, files in os.walk(folder):
        own = (os.path.join(parent, name) for name in files if not name.endswith(".pyc"))
        yield from (os.path.relpath(each, folder) for each in own)


def _describe(file: Path, trusted: SealedFile | None = None) -> SealedFile:
    """Returns the seal entry of one file, which is `trusted` if the size and ctime still match.

    A link leads out of the cache, so a link is identified by its target's name, size and mtime.
    """
    found = file.lstat()
    if stat.S_ISLNK(found.st_mode):
        target = file.stat() if file.exists() else found
        return SealedFile(f"{file.readlink()} {target.st_size} {target.st_mtime_ns}", 0, 0)
    if trusted and (trusted.size, trusted.changed) == (found.st_size, found.st_ctime_ns):
        return trusted
    identity = f"{file_digest(file)} {found.st_mode & stat.S_IXUSR}"
    return SealedFile(identity, found.st_size, found.st_ctime_ns)
