"""How a message travels: as one line of tab-separated fields. `native/link/wire.c` is the C side.

A line starts with a mark and the message's kind, and its fields follow in the order of their
definition. A field that is a record is replaced by its own fields. A reply is fields alone.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NewType, TypeVar, cast

T = TypeVar("T")
# A `size_t`, which does not fit C's signed field.
Size = NewType("Size", int)

# The marks that start a line, which say whether the sender waits for a reply.
WAITS, GOES_ON = "?", "!"


@functools.cache
def kind_of(message: type) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", message.__name__).lower()


def encode(value: object) -> str:
    """Returns a value as tab-separated fields. A tab or line break in a text becomes a space."""
    if isinstance(value, str):
        return value.replace("\t", " ").replace("\n", " ").replace("\0", "")
    if isinstance(value, tuple):
        # This fast path is for the site that every launch sends, which holds only plain strings.
        if set(map(type, value)) == {str} and "".join(value).isprintable():
            return "\t".join(value)
        return "\t".join(map(encode, value))
    return format(value, "d")


def encode_message(message: tuple[object, ...]) -> str:
    return encode((kind_of(type(message)), *message))


def decode(record: type[T], fields: str) -> T:
    """Parses a record from tab-separated fields. Fields missing at the end are zero or empty."""
    return cast(T, _reader(cast(Any, record))(iter(fields.split("\t"))))


@functools.cache
def _reader(kind: Any) -> Callable[[Iterator[str]], Any]:
    if kind is str:
        return lambda fields: next(fields, "")
    if kind in (int, Size):
        return lambda fields: int(next(fields, "") or 0)
    if kind is bool:
        return lambda fields: next(fields, "") not in ("", "0")
    # A tuple of strings takes all the remaining fields, so it must be the last field.
    if kind == tuple[str, ...]:
        return lambda fields: tuple(filter(None, fields))
    readers = [_reader(each) for each in kind.__annotations__.values()]
    return lambda fields: kind._make([read(fields) for read in readers])
