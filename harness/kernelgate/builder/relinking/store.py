"""Keeps relinked copies, each under a digest of the code of the binary that it stands in for.

That digest survives copying, renaming, stripping and patchelf. What patchelf changes, the run path
and the names of the needed libraries, is carried over when a copy is fetched.
"""

import contextlib
import hashlib
import logging
import os
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelgate.binary.elf import MAGIC, Elf
from kernelgate.errors import CorruptError
from kernelgate.support.files import digest, load, replacing, store

_log = logging.getLogger(__name__)

# A copy's run path ends with this many slashes, which are room for the names that are carried over.
PADDING = 8192
_CODE = (".text", ".rodata", ".data", ".data.rel.ro", ".nv_fatbin", "__nv_relfatbin")
_EXECUTABLE = 4
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_DYNAMIC_ENTRY = struct.Struct("<QQ")
# The fields of a version requirement: the offset of its library's name, and the step to the next.
_REQUIREMENT = struct.Struct("<4xI4xI")


def _marker(folder: Path, elf: Elf) -> Path:
    """Returns the file that exists if a binary with this much code has a copy.

    `virtual/native/api/relinked.c` looks for the same file, which spares it nearly all digests.
    """
    size = max((each.size for each in elf.sections if each.flags & _EXECUTABLE), default=0)
    return folder / f"{size:024x}.code-size"


def _entry(folder: Path, elf: Elf) -> Path:
    code = [hashlib.sha256(elf.contents_of(name)).digest() for name in _CODE]
    names = sorted(each.name for each in elf.imports), sorted(elf.exports)
    return folder / f"{digest(code, names)}.relinked"


def keep(folder: Path, own: Path, relinked: Path) -> None:
    elf = Elf(own)
    store(_entry(folder, elf), relinked.read_bytes())
    store(_marker(folder, elf), b"")


def fetch(folder: Path, own: Path, origin: str = "$ORIGIN") -> bytes | None:
    """Returns the relinked copy of the file `own`, or None if there is none.

    `origin` is the folder of `own`, for a copy that is to lie elsewhere.
    """
    with own.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return None
    try:
        elf = Elf(own)
        data = None if load(_marker(folder, elf)) is None else load(_entry(folder, elf))
        return data and _with_paths_of(elf, data, origin)
    except CorruptError as error:
        _log.debug("%s has no relinked copy: %s", own, error)
        return None


def _library(name: str) -> str:
    """Returns a library's name without its folder, its version and auditwheel's digest."""
    return re.sub(r"(-[0-9a-f]{8})?\.so.*", "", os.path.basename(name))


def _with_paths_of(own: Elf, data: bytes, origin: str) -> bytes | None:
    """Returns the copy `data`, with the run path and the libraries' names that `own` has."""
    copy, edited = Elf(data), bytearray(data)
    table, strings = copy.find(".dynamic"), copy.find(".dynstr")
    assert table
    assert strings
    padded = copy.dynamic.runpath or copy.dynamic.rpath
    folders = [*(own.dynamic.runpath or own.dynamic.rpath), padded[-1].rstrip("/")]
    path = re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, ":".join(folders))
    names = {_library(name): name for name in own.dynamic.needed if name not in copy.dynamic.needed}

    places = range(table.offset, table.offset + table.size, _DYNAMIC_ENTRY.size)
    entries = {place: _DYNAMIC_ENTRY.unpack_from(data, place) for place in places}
    start = next(value for tag, value in entries.values() if tag in (_RPATH, _RUNPATH))
    needed = [value for tag, value in entries.values() if tag == _NEEDED]
    # Elf reads names as Latin-1, which gives their bytes back.
    text, moved = f"{path}\0".encode("latin-1"), {}
    for offset, name in zip(needed, copy.dynamic.needed, strict=True):
        if name not in own.dynamic.needed and _library(name) in names:
            moved[offset] = start + len(text)
            text += f"{names[_library(name)]}\0".encode("latin-1")
    if len(text) > PADDING:
        _log.info("the run path of %s is too long for its relinked copy", own.label)
        return None
    edited[strings.offset + start : strings.offset + start + len(text)] = text

    kind = _RPATH if own.dynamic.rpath and not own.dynamic.runpath else _RUNPATH
    for place, (tag, value) in entries.items():
        if tag in (_RPATH, _RUNPATH):
            _DYNAMIC_ENTRY.pack_into(edited, place, kind, start)
        elif tag == _NEEDED:
            _DYNAMIC_ENTRY.pack_into(edited, place, tag, moved.get(value, value))
    for place, name_offset in _version_requirements(copy, data):
        struct.pack_into("<I", edited, place + 4, moved.get(name_offset, name_offset))
    return bytes(edited)


def _version_requirements(elf: Elf, data: bytes) -> Iterator[tuple[int, int]]:
    """Yields the place of each version requirement, and the offset of its library's name."""
    if section := elf.find(".gnu.version_r"):
        place = section.offset
        for _ in range(section.info):
            name_offset, step = _REQUIREMENT.unpack_from(data, place)
            yield place, name_offset
            place += step


@contextlib.contextmanager
def standing_in(folder: Path, files: Iterable[Path], scratch: Path) -> Iterator[None]:
    """Puts each file's relinked copy in its place, and the file itself back afterwards.

    Meanwhile the files lie under `scratch`, which must be on their file system.
    """
    with contextlib.ExitStack() as stack:
        aside = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        for number, file in enumerate(files):
            if not file.is_symlink() and file.is_file() and (data := fetch(folder, file)):
                _log.info("%s runs as it is linked with the shared CUDA runtime", file.name)
                with replacing(file) as partial:
                    partial.write_bytes(data)
                    partial.chmod(file.stat().st_mode)
                    stack.callback(file.rename(aside / str(number)).replace, file)
        yield
