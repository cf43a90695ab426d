"""Finds a C++ name in a project's text. It does not see names that a macro puts together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from kernelgate.builder.sources import Sources
from kernelgate.builder.wrapper.command import SOURCE_SUFFIXES

_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.S)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if\w*|elif|else|endif)\b.*", re.M)


@dataclass(frozen=True)
class Place:
    file: str
    line: int = 0
    # The innermost preprocessor condition around the line.
    condition: str = ""

    def __str__(self) -> str:
        under = f" (under {self.condition})" if self.condition else ""
        return f"{self.file}:{self.line}{under}" if self.line else self.file


class SourceSearch:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._texts: dict[str, str] = {}
        self.files = [sources.display(n) for n in sources.files if n.endswith(SOURCE_SUFFIXES)]

    def use(self, file: str, name: str) -> Place:
        uses = list(re.finditer(rf"(&\s*(?:\w+::)*)?\b{re.escape(name)}\b", self._code(file)))
        # A binding takes the function's address, so such a use is preferred. Failing that, the last
        # mention is taken, since it comes after any declaration.
        use = next((each for each in uses if each[1]), uses[-1] if uses else None)
        return self._place(file, use.start()) if use else Place(file)

    def definitions(self, name: str) -> list[Place]:
        """Returns the first definition of `name` in each file that has one.

        CUDA files come first, since a CPU or ROCm file often defines the same name.
        """
        places = [
            self._place(file, offset)
            for file in self.files
            if name in self._raw(file)
            for offset in list(_definitions(self._code(file), name))[:1]
        ]
        return sorted(places, key=lambda place: not place.file.endswith(".cu"))

    def _raw(self, file: str) -> str:
        if file not in self._texts:
            path = self._sources.project / file
            self._texts[file] = path.read_text("utf-8", "replace") if path.is_file() else ""
        return self._texts[file]

    def _code(self, file: str) -> str:
        """Returns a file's text with comments and strings blanked, and every offset unchanged."""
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
    """Yields the offset of each definition of `name` in `code`.

    A definition is a function with a body, an explicit instantiation, or a variable with a value.
    """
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
