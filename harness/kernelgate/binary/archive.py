"""Reads the members of a static library."""

import struct
from collections.abc import Iterator

from kernelgate.errors import CorruptError

MAGIC = b"!<arch>\n"
# An archive member's header, of which only the size is read.
_MEMBER = struct.Struct("48x10s2x")


def members(archive: bytes) -> Iterator[bytes]:
    at = len(MAGIC)
    while at + _MEMBER.size <= len(archive):
        (digits,) = _MEMBER.unpack_from(archive, at)
        if not digits.strip().isdigit():
            raise CorruptError("an archive", "a member has no size")
        start, size = at + _MEMBER.size, int(digits)
        yield archive[start : start + size]
        at = start + size + size % 2
