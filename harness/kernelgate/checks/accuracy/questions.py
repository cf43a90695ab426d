"""The word problems that `accuracy` asks: the user's gsm8k files, or the built-in ones."""

import json
import os
from pathlib import Path
from typing import Any

from kernelgate.errors import CannotCheckError, InputError, misspelt
from kernelgate.support.files import read_text

Splits = dict[str, list[dict[str, str]]]
_KEYS = ("question", "answer")
_REMEDY = "KERNELGATE_GSM8K must name a folder with test.jsonl and train.jsonl."


def named_questions() -> Splits | None:
    """Reads the questions in the folder KERNELGATE_GSM8K, or returns None if it is unset.

    A folder that cannot be read is an error, and other questions never replace it.
    """
    folder = os.environ.get("KERNELGATE_GSM8K")
    if not folder:
        return None
    return {
        split: _read(Path(folder).expanduser() / f"{split}.jsonl") for split in ("train", "test")
    }


def built_in_questions() -> Splits:
    rows = _read(Path(__file__).parents[2] / "data" / "word_problems.jsonl")
    return {"train": rows[:8], "test": rows[8:]}


def _read(file: Path) -> list[dict[str, str]]:
    try:
        text = read_text(file)
    except InputError as error:
        raise CannotCheckError(f"{error} {_REMEDY}") from None
    if text.lstrip().startswith("["):  # Some exports are one JSON list, and not JSON Lines.
        rows = [(f"{file}, item {n}", row) for n, row in enumerate(_parse(str(file), text), 1)]
    else:
        lines = ((f"{file}, line {n}", line) for n, line in enumerate(text.split("\n"), 1))
        rows = [(where, _parse(where, line)) for where, line in lines if line.strip()]
    if not rows:
        raise CannotCheckError(f"{file} has no questions. {_REMEDY}")
    return [{key: _field(where, row, key) for key in _KEYS} for where, row in rows]


def _parse(where: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CannotCheckError(f"{where} is not valid JSON: {error}. Correct it.") from None


def _field(where: str, row: Any, key: str) -> str:
    given = {name.strip().lower(): v for name, v in row.items()} if isinstance(row, dict) else {}
    if isinstance(value := given.get(key), str) and value.strip():
        return value.strip()
    advice = misspelt(key, given) or "Correct or remove it."
    raise CannotCheckError(f'{where} has no text under "{key}". {advice}')
