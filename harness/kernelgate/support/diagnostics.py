"""Turns on what --verbose and --dump-kernels ask for. Both hold for the whole process."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from kernelgate.support.files import make_dir

_dump_folders: list[Path] = []


class _ToStderr(logging.Handler):
    """Writes each record as one line of plain text.

    The stream is looked up each time, since a progress line replaces it while that line is shown.
    """

    def emit(self, record: logging.LogRecord) -> None:
        # A name may hold a terminal's control codes, or `##[`, which a CI runner would obey.
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", self.format(record)).replace("##[", "## [")
        sys.stderr.write(f"kernelgate [{record.relativeCreated / 1000:.2f} s] {text}\n")


@contextlib.contextmanager
def enabled(verbose: bool, dump_kernels: str | Path | None) -> Iterator[None]:
    """Shows kernelgate's log on standard error if `verbose`, and has the JIT dump its kernels."""
    logger = logging.getLogger("kernelgate")
    # With no handler at all, Python would print the warnings.
    handler = _ToStderr() if verbose else logging.NullHandler()
    with contextlib.ExitStack() as undo:
        logger.addHandler(handler)
        undo.callback(logger.removeHandler, handler)
        if verbose:
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.DEBUG)
        if dump_kernels:
            folder = Path(dump_kernels).expanduser().absolute()
            _dump_folders.append(make_dir(folder, "Name another folder for the kernels."))
            undo.callback(_dump_folders.pop)
        yield


def dump_folder() -> Path | None:
    return _dump_folders[-1] if _dump_folders else None
