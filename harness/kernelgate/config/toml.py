"""Reads a TOML file, whichever way an editor has saved it, and writes TOML's values."""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelgate.errors import InputError
from kernelgate.support.files import read_text


class _Decimal(float):
    """A float that prints as it was written, so that a version such as 2.10 keeps its zero."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def read_toml(path: Path) -> dict[str, Any]:
    # Text that was pasted from a web page has no-break spaces, which nobody can see.
    text = read_text(path).replace("\u00a0", " ")
    try:
        return tomllib.loads(text, parse_float=_Decimal)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = repr(text.split("\n")[int(number[1]) - 1].strip()[:100]) if number else "that line"
        quotes = (
            ' Text needs straight quotes, "like this".' if "Invalid value" in str(error) else ""
        )
        raise InputError(f"{path} is not valid TOML: {error}. Correct {line}.{quotes}") from None


def toml_value(value: str | Sequence[str]) -> str:
    """Returns a text, or a list of texts, as TOML spells it."""
    # JSON's escapes are TOML's too, but TOML also forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
