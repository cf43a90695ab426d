"""The part of a cell's log that the page shows: around its error, or else its end."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from kernelgate.report.model import Cell, Report
from kernelgate.support.text import without_colour

_SHOWN, _SEARCHED = 24_000, 2**24
_ERROR = re.compile(
    r"(?:\berror(?: #[\w-]+)?|\bfatal|Error|Exception) *: *(.*)|undefined reference"
)


@dataclass(frozen=True)
class Excerpt:
    before: str
    # The log's line with the error. It is empty if the cell has no error, or none was found.
    error: str = ""
    after: str = ""


def excerpts(report: Report, folder: Path) -> dict[str, Excerpt]:
    """Returns the excerpt of each cell's log, by the log's path.

    Only `logs/*.log` files are read, because a stored report may name any path, and the page gets
    published.
    """
    found = {}
    for cell in filter(lambda each: each.log, report.cells):
        with contextlib.suppress(OSError, ValueError):
            file = Path(os.path.realpath(folder / cell.log))
            if file.is_file() and file.match("logs/*.log"):
                found[cell.log] = _excerpt(file, cell)
    return found


def _excerpt(log: Path, cell: Cell) -> Excerpt:
    went_wrong = cell.status in ("fail", "error")
    with log.open("rb") as file:
        skipped = file.seek(max(0, log.stat().st_size - (_SEARCHED if went_wrong else _SHOWN)))
        raw = without_colour(file.read().decode(errors="replace")).split("\n")
    # A progress bar draws itself again after each carriage return.
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in raw)
    match = _error_in(text, cell) if went_wrong else None
    if match is None:
        return Excerpt(_cut_start(text, _SHOWN, bool(skipped)))
    start = text.rfind("\n", 0, match.start()) + 1
    end = min(text.find("\n", match.end()) % (len(text) + 1), match.start() + _SHOWN // 4)
    start = max(start, match.start() - _SHOWN // 4)
    after = text[end : end + _SHOWN // 2] + (
        "\n[The log goes on.]" if text[end + _SHOWN // 2 :] else ""
    )
    return Excerpt(_cut_start(text[:start], _SHOWN // 2, bool(skipped)), text[start:end], after)


def _cut_start(text: str, most: int, is_cut: bool) -> str:
    return f"[The log starts earlier.]\n{text[-most:]}" if is_cut or len(text) > most else text


def _error_in(text: str, cell: Cell) -> re.Match[str] | None:
    """Finds the error in a log that a finding quotes, or else the log's first error.

    A log also holds errors that were expected, or caught.
    """
    said = " ".join(f.message for f in cell.findings if f.severity == "error" or f.unchecked)
    quoted = (each for each in _ERROR.finditer(text) if each[1] and each[1].strip()[:60] in said)
    return next(quoted, None) or _ERROR.search(text)
