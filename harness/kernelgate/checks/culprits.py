"""Traces an undefined symbol to the line that names it, and to the file that would define it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from kernelgate.builder.build import Build
from kernelgate.builder.command import SOURCE_SUFFIXES

_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.S)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if\w*|elif|else|endif)\b.*", re.M)


@dataclass(frozen=True)
class Place:
    file: str
    line: int = 0
    # The innermost preprocessor condition around it.
    condition: str = ""

    def __str__(self) -> str:
        under = f" (under {self.condition})" if self.condition else ""
        return f"{self.file}:{self.line}{under}" if self.line else self.file


class Culprits:
    """Who refers is exact, from the object files. Lines and definitions come from a text search."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._texts: dict[str, str] = {}

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for invocation, elf in self._build.outputs:
            for symbol in elf.symbols() if len(invocation.sources) == 1 else ():
                if not symbol.section:
                    users.setdefault(symbol.name, []).append(invocation.sources[0])
        return users

    def references(self, symbol: str, name: str) -> list[Place]:
        places = []
        for file in sorted(set(map(self._build.display, self._users.get(symbol, ())))):
            uses = list(re.finditer(rf"(&\s*(?:\w+::)*)?\b{re.escape(name)}\b", self._code(file)))
            # A binding takes its address. Failing that, the last mention is past any declaration.
            use = next((each for each in uses if each[1]), uses[-1] if uses else None)
            places.append(self._place(file, use.start()) if use else Place(file))
        return places

    def definitions(self, name: str) -> tuple[list[Place], list[Place]]:
        """Those in files that this build left out, and those in files that it compiled."""
        sources, compiled = self._build.sources, set(self._build.compiled)
        files = [sources.display(n) for n in sources.files if n.endswith(SOURCE_SUFFIXES)]
        places = [
            self._place(file, offset)
            for file in files
            if name in self._raw(file)
            for offset in list(_definitions(self._code(file), name))[:1]
        ]
        # CUDA files first: a CPU or ROCm file often defines the same name.
        places.sort(key=lambda place: not place.file.endswith(".cu"))
        return [p for p in places if p.file not in compiled], [
            p for p in places if p.file in compiled
        ]

    def _raw(self, file: str) -> str:
        if file not in self._texts:
            path = self._build.sources.project / file
            self._texts[file] = path.read_text("utf-8", "replace") if path.is_file() else ""
        return self._texts[file]

    def _code(self, file: str) -> str:
        """Comments and strings are blanked, and every offset stays."""
        return _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), self._raw(file))

    def _place(self, file: str, offset: int) -> Place:
        before, conditions = self._code(file)[:offset], list[str]()
        for directive in _DIRECTIVE.finditer(before):
            if not directive[1].startswith("if"):
                del conditions[-1:]
            if directive[1] != "endif":
                conditions.append(" ".join(directive[0].split()))
        return Place(file, before.count("\n") + 1, conditions[-1] if conditions else "")


def _definitions(code: str, name: str) -> Iterable[int]:
    """Offsets of a function with a body, an explicit instantiation, or a variable with a value."""
    word = re.escape(name)
    for match in re.finditer(rf"\b{word}\s*(?:<[^;{{}}()]*>\s*)?\(", code):
        depth, end = 1, match.end()
        while depth and end < len(code):
            depth += {"(": 1, ")": -1}.get(code[end], 0)
            end += 1
        start = max(code.rfind(mark, 0, match.start()) for mark in ";{}") + 1
        instantiates = re.search(r"^\s*template\s+\w", code[start : match.start()], re.M)
        if instantiates or re.match(r"\s*(const\b|noexcept\b|->[\w:<>, *&]+|\s)*\{", code[end:]):
            yield match.start()
    for match in re.finditer(
        rf"^(?!extern\b[^=\n]*$)\w[\w:<> *&]*[ *&]{word}\s*[=\[;{{]", code, re.M
    ):
        yield match.start()
