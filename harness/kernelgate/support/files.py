"""The cache's location, and file handling that survives an interrupt or a second run."""

import _thread
import contextlib
import fcntl
import hashlib
import io
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kernelgate.errors import CannotCheckError, InputError
from kernelgate.support.disk import is_full

_log = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_dir(*parts: str) -> Path:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kernelgate")
    root = os.path.expanduser(os.environ.get("KERNELGATE_CACHE") or usual)
    remedy = "Point KERNELGATE_CACHE at a writable folder."
    if root.startswith("~"):
        raise CannotCheckError(f"This user has no home folder for the cache {root}. {remedy}")
    return make_dir(Path(root).resolve().joinpath(*parts), remedy)


def make_dir(path: Path, remedy: str) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        kind = CannotCheckError if is_full(error) else InputError
        raise kind(f"Cannot make the folder {path}: {error.strerror}. {remedy}") from None
    return path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def program_digest(path: Path) -> str:
    """Returns a program's SHA-256, and caches it.

    A program is identified by content, since each new CI machine installs the same compiler with a
    new date.
    """
    found = path.stat()
    note = cache_dir("digests") / digest(path, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    if kept := load(note):
        return kept.decode()
    known = file_digest(path)
    store(note, known.encode())
    return known


def store(file: Path, data: bytes) -> None:
    """Writes a file of the cache atomically, and ends it with a checksum of its name and data."""
    with replacing(file) as partial:
        partial.write_bytes(data + _checksum(file, data))


def load(file: Path) -> bytes | None:
    """Returns what `store` has written, or None if the file is missing or damaged.

    The file's mtime becomes the time of this use, which the pruner goes by.
    """
    try:
        kept = file.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        _log.info("%s counts as missing: %s", file, error.strerror)
        return None
    data, checksum = kept[:-_CHECKSUM_BYTES], kept[-_CHECKSUM_BYTES:]
    if checksum != _checksum(file, data):
        _log.info("%s is damaged: its checksum is wrong", file)
        return None
    try:
        os.utime(file)
    except OSError as error:
        _log.debug("the use of %s is not recorded: %s", file, error.strerror)
    return data


def _checksum(file: Path, data: bytes) -> bytes:
    checksum = hashlib.sha256(os.fsencode(file.name))
    checksum.update(data)
    return checksum.digest()


def read_text(path: Path) -> str:
    """Reads text as editors save it: UTF-8 or UTF-16, any byte-order mark, any line ending."""
    try:
        data = path.read_bytes()
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which then replaces `path` atomically.

    After an error, `path` stays as it was.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.{_thread.get_ident()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def write_script(path: Path, body: str) -> None:
    with replacing(path) as partial:
        partial.write_text(f"#!/bin/sh\n{body}\n")
        partial.chmod(0o755)


def remove(path: Path) -> None:
    """Removes a file, a link or a folder, even one that a build has made read-only."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            path.chmod(0o700)
            for entry in list(path.iterdir()):
                remove(entry)
            path.rmdir()
    else:
        path.unlink(missing_ok=True)


def walk(roots: Iterable[str], enters: Callable[[str], bool]) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder under `roots` with its files. Follows links, but not round a cycle."""
    seen = set()
    for root in roots:
        for parent, folders, files in os.walk(root, followlinks=True):
            found = os.stat(parent)
            real = found.st_dev, found.st_ino
            folders[:] = [] if real in seen else filter(enters, folders)
            seen.add(real)
            yield parent, files


def empty_dir(path: Path) -> Path:
    remove(path)
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def scratch_dir() -> Iterator[Path]:
    """Yields a temporary folder in the cache. If its process is killed, the pruner removes it."""
    folder = cache_dir("tmp") / os.urandom(12).hex()
    with locked(folder):
        folder.mkdir(0o700)
        try:
            yield folder
        finally:
            remove(folder)


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def lock_file(path: Path, flags: int = fcntl.LOCK_EX) -> int:
    """Locks the lock file beside `path`, and returns the descriptor that holds the lock."""
    while True:
        with contextlib.ExitStack() as unless_kept:
            handle = os.open(_lock_of(path), os.O_WRONLY | os.O_CREAT, 0o666)
            unless_kept.callback(os.close, handle)
            fcntl.flock(handle, flags)
            # A holder removes the file before it lets go, and a lock on that file excludes nobody.
            if _is_at(handle, _lock_of(path)):
                unless_kept.pop_all()
                return handle


def _is_at(handle: int, file: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(handle), file.stat())
    except FileNotFoundError:
        return False


def _unlock(path: Path, handle: int) -> None:
    try:
        _lock_of(path).unlink(missing_ok=True)
    finally:
        os.close(handle)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits until no other run is using `folder`, and then holds a lock on it."""
    handle = lock_file(folder)
    try:
        yield
    finally:
        _unlock(folder, handle)


@contextlib.contextmanager
def locked_if_free(folder: Path) -> Iterator[bool]:
    """Holds the lock on `folder` and yields True, or yields False if another holder has it."""
    try:
        handle = lock_file(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        handle = None
    try:
        yield handle is not None
    finally:
        if handle is not None:
            _unlock(folder, handle)


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Locks a folder of the user's like `locked`, but makes no lock file beside it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
        except OSError as error:
            # Some network file systems cannot lock a folder.
            _log.info("%s is used without a lock: %s", folder, error.strerror)
        yield
    finally:
        os.close(handle)
