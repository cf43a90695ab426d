"""The word problems that `accuracy` asks: the user's gsm8k files, or the built-in ones."""

import json
import os
from pathlib import Path

from kernelgate.errors import CannotCheckError, InputError
from kernelgate.files import read_text

Splits = dict[str, list[dict[str, str]]]
_REMEDY = "KERNELGATE_GSM8K must name a folder with test.jsonl and train.jsonl."


def named_questions() -> Splits | None:
    """Data that was named and cannot be read is never replaced by other data."""
    folder = os.environ.get("KERNELGATE_GSM8K")
    if not folder:
        return None
    return {
        split: _read(Path(folder).expanduser() / f"{split}.jsonl") for split in ("train", "test")
    }


def built_in_questions() -> Splits:
    rows = _read(Path(__file__).parent / "data" / "word_problems.jsonl")
    return {"train": rows[:8], "test": rows[8:]}


def _read(file: Path) -> list[dict[str, str]]:
    try:
        lines = read_text(file).split("\n")
    except InputError as error:
        raise CannotCheckError(f"{error} {_REMEDY}") from None
    rows = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            rows.append({key: row[key].strip() for key in ("question", "answer")})
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise CannotCheckError(
                f'{file}, line {number}, is not a JSON object with a "question" and an "answer". '
                "Correct or remove that line."
            ) from None
    if not rows:
        raise CannotCheckError(f"{file} has no questions. {_REMEDY}")
    return rows
