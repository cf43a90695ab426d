"""Links relocatable PTX files into the text of one module.

Of the definitions of an external name, the `.visible` one wins, or else the largest `.common` one,
or else the first `.weak` one. The others are left out, and so are the name's `.extern`
declarations. A file-local name that another file uses too gets a suffix, and the `.file` numbers
are made distinct. A name that no file defines stays declared, and stops only the kernels that reach
it.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from kernelgate.emulator.errors import BadPtxError
from kernelgate.emulator.ptx.routines import HEADER
from kernelgate.emulator.ptx.statements import ALIAS, Kind, statements_of, without_comments
from kernelgate.emulator.ptx.syntax import NAME, split_list
from kernelgate.emulator.ptx.variables import declared_names, read_directives, read_variables

_LINKAGE = re.compile(r"\.(extern|weak|common|visible)\b")
# Matches a string, or else a name that is not an opcode, a modifier or a part of a number.
_TOKEN = re.compile(rf'"[^"\n]*+"|(?<![\w$%.:]){NAME}(?!\.)')
_FILE_NUMBER = re.compile(r'"[^"\n]*+"|(\.file\s++|\.loc\s++|\binlined_at\s++)([0-9]{1,9})')


class _Linkage(IntEnum):
    """A name's linkage. Of two definitions of an external name, the greater wins."""

    LOCAL = 0
    EXTERN = 1
    WEAK = 2
    COMMON = 3
    VISIBLE = 4


class _Item(NamedTuple):
    """A statement that declares or defines one name."""

    name: str
    linkage: _Linkage
    kind: Kind
    text: str

    @property
    def rank(self) -> tuple[int, int]:
        """Orders the definitions of a name. Dynamic shared memory takes its largest alignment."""
        if self.linkage is _Linkage.COMMON:
            return self.linkage, read_variables(self.text.removesuffix(";"))[0].size
        return self.linkage, read_directives(self.text)[1] * (self.linkage is _Linkage.EXTERN)


class _File:
    def __init__(self, data: bytes) -> None:
        self.directives: list[str] = []
        self.items: list[_Item] = []
        text, prototypes = without_comments(data), dict[str, _Linkage]()
        for kind, head, start, _, end in statements_of(text):
            whole, found = text[start:end], _LINKAGE.search(head)
            linkage = _Linkage[found[1].upper()] if found else _Linkage.LOCAL
            if kind is Kind.DIRECTIVE:
                self.directives.append(head)
            elif kind is Kind.VARIABLES:
                self.items += (_Item(name, linkage, kind, own) for name, own in _variables(whole))
            elif alias := ALIAS.match(head):
                self.items.append(_Item(alias[1], prototypes.get(alias[1], linkage), kind, whole))
            elif header := HEADER.search(head):
                name = header["name"]
                linkage = linkage or prototypes.get(name, linkage)
                if kind is Kind.PROTOTYPE:
                    prototypes[name] = linkage
                self.items.append(_Item(name, linkage, kind, whole))

    def names(self, local: bool) -> set[str]:
        return {each.name for each in self.items if (each.linkage is _Linkage.LOCAL) == local}


def link(texts: Sequence[bytes]) -> bytes:
    """Returns the PTX of one module with the code of all `texts`, less their debug sections."""
    files = list(map(_File, texts))
    taken = {name for file in files for name in file.names(local=False)}
    winners, numbers = _winners(files), itertools.count(1)
    lines = _head(files)
    for index, file in enumerate(files):
        local = file.names(local=True) - file.names(local=False)
        renamed = {name: f"{name}$file{index}" for name in local & taken}
        taken |= local
        kept = (
            each.text
            for each in file.items
            if each.name in local or each.kind is Kind.PROTOTYPE or winners.get(each.name) is each
        )
        sources = (each for each in file.directives if each.startswith(".file"))
        lines.append(_renumber(_rename("\n".join([*kept, *sources]), renamed), numbers))
    return "\n".join([*lines, ""]).encode()


def _variables(text: str) -> Iterator[tuple[str, str]]:
    """Yields the name of each variable that a statement declares, and a statement for it alone."""
    rest = read_directives(text)[2]
    for declarator in split_list(rest.removesuffix(";")):
        own = f"{text.removesuffix(rest)} {declarator};"
        yield from ((name, own) for name in declared_names(own))


def _winners(files: Sequence[_File]) -> dict[str, _Item]:
    winners: dict[str, _Item] = {}
    for item in (each for file in files for each in file.items):
        if item.linkage is _Linkage.LOCAL or item.kind is Kind.PROTOTYPE:
            continue
        best = winners.setdefault(item.name, item)
        if best is not item and best.linkage is item.linkage is _Linkage.VISIBLE:
            raise BadPtxError("two of its files define this name", item.name)
        if best is not item and item.rank > best.rank:
            winners[item.name] = item
    return winners


def _head(files: Sequence[_File]) -> list[str]:
    """Returns the newest `.version`, the newest `.target` and the smallest `.address_size`."""

    def ordered(directive: str) -> list[str]:
        found = (line for file in files for line in file.directives if line.startswith(directive))
        return sorted(found, key=lambda line: ([*map(int, re.findall(r"\d{1,9}", line))], line))

    return [*ordered(".version")[-1:], *ordered(".target")[-1:], *ordered(".address_size")[:1]]


def _rename(text: str, names: dict[str, str]) -> str:
    return _TOKEN.sub(lambda found: names.get(found[0], found[0]), text) if names else text


def _renumber(text: str, unused: Iterator[int]) -> str:
    numbers: dict[int, int] = {}

    def replace(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        if int(found[2]) not in numbers:
            numbers[int(found[2])] = next(unused)
        return f"{found[1]}{numbers[int(found[2])]}"

    return _FILE_NUMBER.sub(replace, text)
