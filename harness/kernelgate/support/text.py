"""Formats counts, lists and plain text for messages."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TypeVar

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
T = TypeVar("T")


def listed(given: Iterable[T]) -> list[T]:
    """Returns `given` as a list. One string or path is one item: "sm90" is not four letters."""
    return [given] if isinstance(given, str | PathLike) else list(given)  # type: ignore[list-item]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    if noun.endswith("y"):
        return f"{noun.removesuffix('y')}ies"
    return f"{noun}es" if noun.endswith("ch") else f"{noun}s"


def listing(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def without_colour(output: str) -> str:
    return _COLOUR.sub("", output)
