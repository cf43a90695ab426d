"""Unpacks a wheel: quickly, within limits, and only into the folder that it is given."""

import contextlib
import lzma
import os
import posixpath
import re
import struct
import threading
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib

from kernelgate.errors import CannotCheckError, CorruptError, InputError
from kernelgate.support.parallel import cores

MAX_FILES = 200_000
MAX_UNPACKED_BYTES = 32 * 2**30

# A chunk is small enough to stay in the CPU's cache while it is inflated, checked and written.
HEAD_BYTES = _CHUNK = 1 << 18
_DAMAGE: tuple[Any, ...] = (
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    ValueError,
    OverflowError,
    NotImplementedError,
    RuntimeError,
    OSError,
)

# A filter that takes a file's installed path and first chunk, and says whether to write the file.
Keep = Callable[[str, bytes], bool]


def unpack(wheel: Path, into: Path, keep: Keep) -> tuple[dict[str, int], list[str]]:
    """Unpacks a wheel as an installer would. Returns all files' sizes, and the files written.

    Every file is inflated and its checksum compared, so that no damage goes unseen.
    """
    stop, kept = threading.Event(), list[str]()
    with damage_to(wheel):
        refuse_too_many(wheel, _declared_count(wheel))
        archive = zipfile.ZipFile(wheel)
    with archive:
        members = {
            installed_path(wheel, member.filename): member
            for member in archive.infolist()
            if not member.filename.endswith("/")
        }
        parents = {name[: name.rfind("/") + 1] for name in members}
        folders = {parent[: at.start()] for parent in parents for at in re.finditer("/", parent)}
        if clash := folders & members.keys():
            raise CorruptError(wheel, f"{min(clash)} is both a file and a folder")
        refuse_too_many(wheel, len(members))
        if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{wheel} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, which is kernelgate's "
                "limit. Check its libraries one at a time."
            )

        def extract(names: list[str]) -> None:
            with wheel.open("rb") as file:
                for name in names:
                    chunks = _verified(wheel, archive, file, members[name], stop)
                    head = next(chunks, b"")
                    if keep(name, head):
                        _write(into / name, chain([head], chunks), members[name])
                        kept.append(name)
                    deque(chunks, maxlen=0)

        # Large files go first, each in a task of its own. The small files, which mostly need the
        # GIL, share one task.
        order = sorted(members, key=lambda name: -members[name].file_size)
        large = [[name] for name in order if members[name].file_size > _CHUNK]
        with ThreadPoolExecutor(min(cores(), 8)) as pool:
            try:
                list(pool.map(extract, [*large[:1], order[len(large) :], *large[1:]]))
            finally:
                stop.set()
    return {name: member.file_size for name, member in members.items()}, kept


@contextlib.contextmanager
def damage_to(wheel: Path, member: str = "") -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise CorruptError(wheel, f"{member}: {error}" if member else str(error)) from None


def _declared_count(wheel: Path) -> int:
    """Returns the entry count from the zip64 end record, or 0 if the wheel has no such record.

    The count is read first because merely listing millions of entries takes long.
    """
    with wheel.open("rb") as file:
        file.seek(max(0, wheel.stat().st_size - 98))
        tail = file.read()
    return int(struct.unpack_from("<Q", tail, 32)[0]) if tail.startswith(b"PK\x06\x06") else 0


def refuse_too_many(wheel: Path, count: int) -> None:
    if count > MAX_FILES:
        raise InputError(
            f"{wheel} holds over {MAX_FILES:,} files, which is kernelgate's limit. "
            "Check its libraries one at a time."
        )


def installed_path(wheel: Path, name: str) -> str:
    path = posixpath.normpath(re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", name))
    if path.partition("/")[0] in ("", ".", "..") or len(os.fsencode(name)) > 1024:
        raise CorruptError(wheel, f"the path {name[:200]!r} leads out of it, or is too long")
    return path


def _verified(
    wheel: Path,
    archive: zipfile.ZipFile,
    file: BinaryIO,
    member: zipfile.ZipInfo,
    stop: threading.Event,
) -> Iterator[bytes]:
    size = checksum = 0
    with damage_to(wheel, member.filename):
        for chunk in _chunks(archive, file, member):
            size += len(chunk)
            if size > member.file_size or stop.is_set():
                break
            checksum = isal_zlib.crc32(chunk, checksum)
            if chunk:
                yield chunk
        if (size, checksum) != (member.file_size, member.CRC):
            raise zipfile.BadZipFile("its size or checksum is wrong")


def _chunks(archive: zipfile.ZipFile, file: BinaryIO, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yields the decompressed bytes of `member` in chunks.

    Deflate goes through ISA-L, which is several times as fast as zipfile's zlib.
    """
    if member.compress_type != zipfile.ZIP_DEFLATED:
        with archive.open(member) as stream:
            yield from iter(lambda: stream.read(_CHUNK), b"")
        return
    file.seek(member.header_offset)
    magic, name, extra = struct.unpack("<4s22xHH", file.read(30))
    if magic != b"PK\x03\x04":
        raise zipfile.BadZipFile("its header is missing")
    file.seek(name + extra, 1)
    inflater, left = isal_zlib.decompressobj(-15), member.compress_size
    while not inflater.eof:
        data = inflater.unconsumed_tail
        if not data:
            data = file.read(min(left, _CHUNK // 2))
            left -= len(data)
        chunk = inflater.decompress(data, _CHUNK)
        if not data and not chunk:
            return
        yield chunk


def _write(path: Path, chunks: Iterator[bytes], member: zipfile.ZipInfo) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as out:
            out.writelines(chunks)
        if member.external_attr >> 16 & 0o100:
            path.chmod(0o755)
    except OSError as error:
        raise CannotCheckError(
            f"Cannot unpack {path}: {error.strerror}. Free some space, or move KERNELGATE_CACHE."
        ) from None
