"""Converts between sets of names and the compact `Dependencies` of a report."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kernelgate.report.model import Dependencies, TestResult

NameSets = Sequence[frozenset[str]]


class Reader:
    def __init__(self, table: Dependencies | None) -> None:
        self.digests = table.digests if table else {}
        self._names, self._sets = list(self.digests), table.sets if table else ()
        self._set = functools.cache(self._read)

    def _read(self, number: int) -> frozenset[str] | None:
        words = self._sets[number].split() if 0 <= number < len(self._sets) else ["damaged"]
        if all(word.isdecimal() and int(word) < len(self._names) for word in words):
            return frozenset(self._names[int(word)] for word in words)
        return None

    def sets_of(self, test: TestResult) -> NameSets:
        """Returns the sets of names that a test depends on, or none if they are not known."""
        found = [each for each in map(self._set, test.depends_on) if each is not None]
        return found if len(found) == len(test.depends_on) else []


def tabulate(
    tests: Iterable[tuple[TestResult, NameSets]], digests: Mapping[str, str]
) -> tuple[tuple[TestResult, ...], Dependencies | None]:
    """Returns the tests with their `depends_on`, and the table that those numbers refer to."""
    numbers: dict[frozenset[str], int] = {}
    numbered = tuple(
        replace(test, depends_on=tuple(numbers.setdefault(each, len(numbers)) for each in sets))
        for test, sets in tests
    )
    places = {name: at for at, name in enumerate(sorted(frozenset[str]().union(*numbers)))}
    sets = (" ".join(map(str, sorted(places[name] for name in each))) for each in numbers)
    table = Dependencies({name: digests[name] for name in places}, tuple(sets))
    return numbered, table if numbers else None
