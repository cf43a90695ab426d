"""Tells when a failure came from a full disk."""

import errno
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

_ERRORS = (errno.ENOSPC, errno.EDQUOT)
# With fewer free bytes than this, a tool may not even have been able to log why it failed.
_MIN_FREE = 16 * 2**20
_TAIL = 2**20
# gcc and LLVM may give a wrong reason for a write that failed, or none.
_SAID = re.compile(
    b"|".join(os.strerror(number).encode() for number in _ERRORS)
    + rb"|error: (when writing output to|error (writing to|closing)) |IO failure on output stream"
)
REMEDY = "Free some space, or move KERNELGATE_CACHE, TMPDIR or --out."


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _ERRORS


def ran_out(log: Path, folders: Iterable[Path]) -> bool:
    """Returns whether the programs that wrote `log` ran out of disk space.

    Free space alone does not tell, because a compiler deletes its own files as it fails.
    """
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL))
        tail = file.read()
    return explains(tail, [log.parent, *folders])


def explains(said: bytes, folders: Iterable[Path]) -> bool:
    """Returns whether a full disk explains a program's failure.

    `said` is the program's output, and `folders` are where it wrote.
    """
    sizes = map(shutil.disk_usage, folders)
    # Some network file systems give no size at all.
    return bool(_SAID.search(said)) or any(each.total and each.free < _MIN_FREE for each in sizes)
