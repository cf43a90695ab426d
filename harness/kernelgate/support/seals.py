"""Tells whether a folder of the cache still holds what was put into it.

A seal lists each file's SHA-256. A small folder, such as a compiled kernel's, is read whole at each
use, which also finds damage that the file system never saw. In a large folder, such as an installed
package, a file is read again only if its size or ctime has changed: no program can set a ctime.
"""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernelgate.support.files import file_digest, load, store

_ALWAYS_READ_BYTES = 16 * 2**20


class SealedFile(NamedTuple):
    # The file's digest and execute permission, both of which survive copying the cache.
    identity: str
    size: int
    changed: int


class Seal:
    """The seal of one folder, which lies beside the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.file = folder.with_name(f"{folder.name}.seal")

    def exists(self) -> bool:
        return self.file.exists()

    def write(self) -> None:
        self._store({name: _describe(self._folder / name) for name in _names(self._folder)})

    def damage(self) -> str:
        """Returns what is wrong with the folder, or an empty string if the folder is whole."""
        if (data := load(self.file)) is None:
            return "its seal is damaged"
        if not self._folder.is_dir():
            return "its folder is missing"
        sealed = {name: SealedFile(*each) for name, each in json.loads(data).items()}
        is_large = sum(each.size for each in sealed.values()) > _ALWAYS_READ_BYTES
        now = {}
        for name, was in sealed.items():
            try:
                now[name] = _describe(self._folder / name, was if is_large else None)
            except OSError as error:
                return f"its file {name} cannot be read ({error.strerror})"
            if now[name].identity != was.identity:
                return f"its file {name} is damaged"
        if now != sealed:
            self._store(now)
        return ""

    def _store(self, files: dict[str, SealedFile]) -> None:
        store(self.file, json.dumps(files).encode())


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
