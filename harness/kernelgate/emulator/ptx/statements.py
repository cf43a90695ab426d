"""Splits a PTX file into its top-level statements, without parsing any function's body."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from kernelgate.emulator.errors import BadPtxError
from kernelgate.emulator.ptx.routines import HEADER
from kernelgate.emulator.ptx.syntax import NAME

ALIAS = re.compile(rf"\.alias\s+({NAME})\s*,\s*({NAME})")
_COMMENT = re.compile(r'("[^"\n]*+")|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.S)
_TOP = re.compile(
    r"\s*+(?:\.pragma[^;]*+;\s*+)*+(?:(?P<line>\.file\s[^\n]*+"
    r"|\.(?:version|target|address_size)\s(?:(?!\s\.)[^\n])*+)"
    r"|(?P<head>(?:\.pragma[^;]*+;|[^;{=])*+)(?P<end>[;{=]|\Z))"
)
_BRACE = re.compile(r'"[^"\n]*+"|[{}]')


class Kind(Enum):
    # `.version`, `.target`, `.address_size` or `.file`.
    DIRECTIVE = auto()
    ROUTINE = auto()
    PROTOTYPE = auto()
    ALIAS = auto()
    VARIABLES = auto()
    SECTION = auto()


class Statement(NamedTuple):
    kind: Kind
    # The text ahead of any body or initialiser.
    head: str
    # Where the statement starts, where its body starts, and where it ends, past its `;` or `}`.
    start: int
    body: int
    end: int


def without_comments(data: bytes) -> str:
    return _COMMENT.sub(r"\1 ", data.rstrip(b"\0").decode(errors="replace")).rstrip()


def statements_of(text: str) -> Iterator[Statement]:
    """Yields the top-level statements of a text that has no comments."""
    at = 0
    while at < len(text):
        found = _TOP.match(text, at)
        assert found, "The pattern matches any text."
        part = "line" if found["line"] else "head"
        head, at = found[part], found.end()
        if found["line"]:
            kind = Kind.DIRECTIVE
        elif not found["end"]:
            if head:
                raise BadPtxError("this statement has no end", head)
            return
        elif found["end"] == "{":
            at = _end_of_braces(text, at)
            kind = Kind.ROUTINE if HEADER.search(head) else Kind.SECTION
            if kind is Kind.SECTION and ".section" not in head:
                raise BadPtxError("this is no function", head)
        elif ALIAS.match(head):
            kind = Kind.ALIAS
        elif HEADER.search(head):
            kind = Kind.PROTOTYPE
        else:
            kind = Kind.VARIABLES
            if found["end"] == "=" and not (at := text.find(";", at) + 1):
                raise BadPtxError("this initialiser has no end", head)
        yield Statement(kind, head, found.start(part), found.end(), at)


def _end_of_braces(text: str, start: int) -> int:
    depth = 1
    for found in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    raise BadPtxError("it ends inside a function")
