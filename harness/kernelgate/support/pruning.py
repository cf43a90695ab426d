"""Keeps the whole cache within one size limit, by removing what was least recently used.

An entry is all the files and folders of one kind whose names start with the same digest. Nothing
else in the cache's folder is touched. An entry that a running kernelgate has used stays, even if
the cache is then over its limit, so a project that is larger than the limit is still reused.
"""

import contextlib
import logging
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.errors import InputError, KernelgateError
from kernelgate.support import cache, leases
from kernelgate.support.files import cache_dir, locked_if_free, remove

_log = logging.getLogger(__name__)

LIMIT_VARIABLE = "KERNELGATE_CACHE_GIB"
_GIB, _DEFAULT_GIB = 2**30, 30
# Objects have this much of the limit to themselves, or half of a small limit, and get no more. So a
# large build folder does not evict them, and a CI service can store them.
_OBJECT_BYTES = 5 * _GIB
_OBJECTS = "objects"
_OTHER_KINDS = (
    *("digests", "headers", "kernels", "misses", "overlays", "plugins", "ptxas", "references"),
    *("stubs", "tmp", "toolchains", "virtual", "work"),
)
_NAME = re.compile(r"\.?([0-9a-f]{24}(?:[0-9a-f]{40})?)(?:[.-].*)?")
# While the cache does not grow, it is pruned once in this many seconds.
_INTERVAL = 3600


@dataclass
class _Entry:
    kind: str
    digest: str
    # The status of each file and folder of the entry, by its path.
    members: dict[str, os.stat_result] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """The entry's path with no suffix, which is what the entry's users lock."""
        return cache_dir() / self.kind / self.digest

    @property
    def last_use(self) -> float:
        return max(status.st_mtime for status in self.members.values())


def _size_limit() -> int:
    given = os.environ.get(LIMIT_VARIABLE, "").strip()
    if given and not re.fullmatch(r"\d{1,9}(\.\d+)?", given):
        raise InputError(
            f"{LIMIT_VARIABLE} is {given!r}. Give it a number of GiB, such as {_DEFAULT_GIB}, or "
            "unset it."
        )
    return int(float(given or _DEFAULT_GIB) * _GIB)


@contextlib.contextmanager
def afterwards() -> Iterator[None]:
    """Prunes the cache after the block, unless it was pruned lately and has not grown since."""
    limit = _size_limit()
    yield
    try:
        note = cache_dir() / cache.PRUNED
        last = cache.recall(note, str(limit))
        if last is None or not 0 <= time.time() - last < _INTERVAL:
            prune(limit)
            cache.remember(note, str(limit), time.time())
    except (OSError, KernelgateError) as error:
        # The command has its verdict, which trouble with the cache's upkeep does not change.
        _log.info("the cache could not be pruned: %s", error)


def prune(limit: int) -> None:
    """Removes the least recently used entries, until the cache fits in `limit` bytes."""
    sizes = _Sizes()
    objects = _fit([_OBJECTS], min(_OBJECT_BYTES, limit // 2), sizes)
    others = _fit(_OTHER_KINDS, limit - objects, sizes)
    sizes.save()
    _log.debug("the cache is pruned to %.2f of %g GiB", (objects + others) / _GIB, limit / _GIB)


class _Sizes:
    """Measures entries. A folder is walked again only if its own ctime has changed."""

    def __init__(self) -> None:
        self._file = cache_dir() / "sizes"
        self._known: dict[str, int] = cache.recall(self._file, "") or {}
        self._current: dict[str, int] = {}

    def of(self, entry: _Entry) -> int:
        return sum(
            self._of_folder(entry, path, status) if stat.S_ISDIR(status.st_mode) else status.st_size
            for path, status in entry.members.items()
        )

    def _of_folder(self, entry: _Entry, folder: str, status: os.stat_result) -> int:
        key = f"{entry.kind}/{entry.digest} {status.st_ctime_ns}"
        if key not in self._known:
            with locked_if_free(entry.path) as is_free:
                # A folder that is being filled is measured by a later pruning.
                if not is_free:
                    return 0
                files = (f"{parent}/{n}" for parent, _, names in os.walk(folder) for n in names)
                self._known[key] = sum(each.st_size for each in map(_status, files) if each)
        self._current[key] = self._known[key]
        return self._known[key]

    def save(self) -> None:
        cache.remember(self._file, "", self._current)


def _fit(kinds: Iterable[str], room: int, sizes: _Sizes) -> int:
    """Keeps each entry that fits in `room`, from the newest on. Returns the bytes of those."""
    entries = [entry for kind in kinds for entry in _entries(kind)]
    # The leases are read after the entries, so that each use that was seen has its lease.
    leased_since, kept = leases.oldest(), 0
    for entry in sorted(entries, key=lambda entry: entry.last_use, reverse=True):
        size = sizes.of(entry)
        if kept + size <= room:
            kept += size
        elif entry.last_use < leased_since:
            _remove(entry, size)
    return kept


def _entries(kind: str) -> Iterable[_Entry]:
    folder, found = cache_dir() / kind, dict[str, _Entry]()
    for name in os.listdir(folder) if folder.is_dir() else ():
        # A lock file is removed by its holder.
        match = None if name.endswith(".lock") else _NAME.fullmatch(name)
        if match and (status := _status(path := f"{folder}/{name}")):
            found.setdefault(match[1], _Entry(kind, match[1])).members[path] = status
    return found.values()


def _remove(entry: _Entry, size: int) -> None:
    with locked_if_free(entry.path) as is_free:
        # Another process may have used the entry since it was listed.
        now = filter(None, map(_status, entry.members))
        if is_free and all(status.st_mtime <= entry.last_use for status in now):
            _log.debug("%s is pruned, which frees %s bytes", entry.path, f"{size:,}")
            for member in entry.members:
                remove(Path(member))


def _status(path: str) -> os.stat_result | None:
    """Returns the status of `path`, or None if another process has removed it meanwhile."""
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None
