"""The cache's location, and file handling that survives an interrupt or a second run."""

import _thread
import codecs
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kernelgate.errors import CannotCheckError, InputError
from kernelgate.support.disk import is_full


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
    with contextlib.suppress(OSError, ValueError):  # The cached digest may be absent or damaged.
        if re.fullmatch(r"[0-9a-f]{64}", known := note.read_text()):
            return known
    write_text(note, known := file_digest(path))
    return known


def read_text(path: Path) -> str:
    """Reads text as editors save it: UTF-8 or UTF-16, any byte-order mark, any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
    with tempfile.TemporaryDirectory(dir=cache_dir("tmp")) as name:
        yield Path(name)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits until no other run is using `folder`, and then holds a lock on it."""
    with folder.with_name(f"{folder.name}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Locks a folder of the user's like `locked`, but makes no lock file beside it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a folder.
        with contextlib.suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
