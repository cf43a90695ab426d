"""Parses one PTX file. The top level is indexed at once, and the rest is parsed on demand."""

import codecs
import os
import re

from kernelgate.binary.names import demangle
from kernelgate.emulator.errors import BadPtxError, LackingError, NotEmulatedError, check_size
from kernelgate.emulator.ptx.model import Routine, SourceLine, Variable
from kernelgate.emulator.ptx.routines import HEADER, Lines, last_lines, read_routine
from kernelgate.emulator.ptx.statements import ALIAS, Kind, statements_of, without_comments
from kernelgate.emulator.ptx.syntax import NAME
from kernelgate.emulator.ptx.variables import declared_names, read_variables

MAX_PTX_BYTES = 2**29
_NEWEST_MAJOR = 9
_CODE_LINE = re.compile(
    r"\.loc\s++([0-9]{1,9})\s++([0-9]{1,9})[^\n]*+"
    rf"(?!\s*+(?:{NAME}:\s*+)*+(?:@\S++\s++)?(?:(?:bra|ret|exit)\b|\}}|\.loc(?![^\n]*inlined_at)))"
)
# Matches the functions of the device runtime (cudadevrt), which launches kernels from device code.
_DEVICE_RUNTIME = re.compile(r"(__)?cuda(CDP|[A-Z_])")


class UnlinkedError(NotEmulatedError):
    """The PTX uses a function or a variable of a file whose PTX is not available."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it uses {demangle(name)[:200]}, from a file of which there is no PTX")


def undefined(name: str) -> NotEmulatedError:
    """Returns the error for a use of a name that the module does not define."""
    if _DEVICE_RUNTIME.match(name):
        return LackingError(f"launches from device code, and the device runtime's {name}")
    return UnlinkedError(name)


class PtxModule:
    """An indexed PTX file. Every method raises NotEmulatedError for text that it cannot use."""

    def __init__(self, data: bytes) -> None:
        check_size("bytes of PTX", len(data), MAX_PTX_BYTES)
        self._text = without_comments(data)
        self._files: dict[int, str] = {}
        self._heads: dict[str, str] = {}
        # Each routine's header, and where its body starts and ends.
        self._routines: dict[str, tuple[re.Match[str], int, int]] = {}
        self._declarations: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        self._variables: dict[str, Variable] = {}
        self._index()
        self._check_head()

    @property
    def kernels(self) -> list[str]:
        return [name for name, (head, *_) in self._routines.items() if head["kind"] == "entry"]

    @property
    def target(self) -> str:
        return self._heads["target"]

    def text_of(self, name: str) -> str:
        """Returns the definition of a routine or a variable, without comments."""
        if name in self._declarations:
            return self._declarations[name]
        header, start, end = self._find(name)
        return header.string + self._text[start:end]

    def source_lines(self) -> set[SourceLine]:
        """Returns the source lines that have code other than a jump."""
        places = {(int(file), int(line)) for file, line in set(_CODE_LINE.findall(self._text))}
        return {SourceLine(self._files[f], line) for f, line in places if line and f in self._files}

    def has_routine(self, name: str) -> bool:
        return self._aliases.get(name, name) in self._routines

    def has_variable(self, name: str) -> bool:
        return name in self._declarations

    def number_of(self, name: str) -> int:
        """Returns the number that stands for a routine's address.

        The number is not zero, and it is even, as C++ requires of a member function's address.
        """
        return self._routines[self._aliases.get(name, name)][1] * 16

    def routines_with_address(self) -> list[str]:
        """Returns the functions whose address is taken, in an initialiser or by a `mov`."""
        moved = re.findall(rf"\bmov\.[bu]64\s[^,;]*+,\s*+({NAME})", self._text)
        initialisers = (text.partition("=")[2] for text in self._declarations.values())
        names = [*moved, *(name for text in initialisers for name in re.findall(NAME, text))]
        return sorted({name for name in names if self.has_routine(name)} - set(self.kernels))

    def routine(self, name: str) -> Routine:
        header, start, end = self._find(name)
        return read_routine(header, self._text[start:end], self._files)

    def signature(self, name: str) -> Routine:
        """Returns the routine with its results and parameters, but an empty body."""
        return read_routine(self._find(name)[0], "", {})

    def origin_after(self, beginning: bytes) -> tuple[str, Lines]:
        """Returns the routine and the source lines at the end of a prefix of the file."""
        at = len(without_comments(beginning))
        for name, (_, start, end) in self._routines.items():
            if start <= at <= end + 1:
                return name, last_lines(self._text[start:at], self._files)
        return "", ()

    def _find(self, name: str) -> tuple[re.Match[str], int, int]:
        if not self.has_routine(name):
            raise BadPtxError("it does not define this function", name)
        return self._routines[self._aliases.get(name, name)]

    def variable(self, name: str) -> Variable:
        if name not in self._variables and name in self._declarations:
            self._variables |= {v.name: v for v in read_variables(self._declarations[name])}
        if name not in self._variables:
            raise BadPtxError("it does not declare this variable", name)
        return self._variables[name]

    def _index(self) -> None:
        for kind, head, start, body, end in statements_of(self._text):
            if kind is Kind.DIRECTIVE:
                directive, *rest = head[1:].split(maxsplit=1)
                self._note(directive, "".join(rest).strip())
            elif kind is Kind.VARIABLES:
                whole = self._text[start : end - 1]
                self._declarations |= dict.fromkeys(declared_names(whole), whole)
            elif kind is Kind.ROUTINE and (header := HEADER.search(head)):
                self._routines[header["name"]] = header, body, end - 1
            elif alias := ALIAS.match(head):
                self._aliases[alias[1]] = alias[2]

    def _note(self, directive: str, rest: str) -> None:
        if directive != "file":
            self._heads[directive] = rest
        elif found := re.match(r'([0-9]{1,9})\s+"([^"]*)"(?:\s+"([^"]*)")?', rest):
            path = _unescape("/".join(filter(None, found.groups()[1:])))
            self._files[int(found[1])] = os.path.normpath(path)

    def _check_head(self) -> None:
        version = re.fullmatch(r"([0-9]{1,3})\.[0-9]{1,3}", self._heads.get("version", ""))
        if not version or "target" not in self._heads:
            raise BadPtxError("it has no .version or no .target")
        if int(version[1]) > _NEWEST_MAJOR:
            raise LackingError(f"PTX {version[0]}")
        if self._heads.get("address_size") != "64":
            raise LackingError("addresses of 32 bits")


def _unescape(path: str) -> str:
    """Decodes the octal escapes that compilers write for the non-ASCII bytes of a path."""
    valid = re.sub(rb"\\(?![0-3][0-7]{2}|\\)", b"", path.encode())
    return codecs.escape_decode(valid.rstrip(b"\\"))[0].decode(errors="replace")
