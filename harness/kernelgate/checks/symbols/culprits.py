"""Traces an undefined symbol to the line that names it, and to the file that would define it."""

from functools import cached_property

from kernelgate.builder.record import Build
from kernelgate.checks.subject.source_search import Place, SourceSearch


class Culprits:
    """Finds the source lines that refer to a symbol, and those that define it.

    The referring files are exact, since they come from the object files. Lines and definitions come
    from a text search.
    """

    def __init__(self, build: Build) -> None:
        self._build, self._search = build, SourceSearch(build.sources)

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        users: dict[str, set[str]] = {}
        for invocation, elf in self._build.outputs:
            for symbol in elf.symbols() if len(invocation.sources) == 1 else ():
                if not symbol.section:
                    users.setdefault(symbol.name, set()).add(invocation.sources[0])
        return users

    def references(self, symbol: str, name: str) -> list[Place]:
        files = sorted(map(self._build.display, self._users.get(symbol, ())))
        return [self._search.use(file, name) for file in files]

    def dropped(self, name: str) -> list[Place]:
        """Returns the definitions of `name` in files that this build left out."""
        return [p for p in self._search.definitions(name) if p.file not in self._build.compiled]

    def compiled(self, name: str) -> list[Place]:
        return [p for p in self._search.definitions(name) if p.file in self._build.compiled]
