"""A reader for 64-bit little-endian ELF files: sections, dynamic entries and symbols."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kernelgate.errors import CorruptError

MAGIC = b"\x7fELF"
HOST_MACHINES = {62: "x86_64", 183: "aarch64"}

_SYMTAB, _RELA, _DYNAMIC, _NOBITS, _DYNSYM = 2, 4, 6, 8, 11
_VERDEF, _VERNEED, _VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_NEEDED, _SONAME, _RPATH, _RUNPATH, _FLAGS_1 = 1, 14, 15, 29, 0x6FFFFFFB
_LOCAL, _WEAK = 0, 2
_PIE = 0x08000000
_HIDDEN_VERSION = 0x8000


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    name: str
    info: int
    other: int
    section: int


@dataclass(frozen=True)
class Import:
    """A symbol that the dynamic linker must find, and the library that its version names."""

    name: str
    version: str = ""
    library: str = ""


@dataclass(frozen=True)
class Dynamic:
    needed: tuple[str, ...] = ()
    soname: str = ""
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    executable: bool = False


class Source:
    """A file or a byte string, from which ranges are read on demand with no file kept open."""

    def __init__(self, source: Path | bytes, label: str = "") -> None:
        self._source = source
        self.label = label or str(source if isinstance(source, Path) else "an ELF image")
        self.size = len(source) if isinstance(source, bytes) else source.stat().st_size

    def corrupt(self, problem: str) -> CorruptError:
        return CorruptError(self.label, problem)

    def open(self) -> BinaryIO:
        source = self._source
        return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb", buffering=0)

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise self.corrupt("it ends before the data that its headers describe")
        if isinstance(self._source, bytes):
            return self._source[offset : offset + size]
        with self._source.open("rb") as file:
            file.seek(offset)
            return file.read(size)


class Elf(Source):
    """An ELF image, parsed on demand. Reading a damaged part raises CorruptError."""

    def __init__(self, source: Path | bytes, label: str = "") -> None:
        super().__init__(source, label)
        header = self.read(0, 64)
        if header[:6] != MAGIC + b"\x02\x01":
            raise self.corrupt("it does not start as a 64-bit little-endian ELF file does")
        self.type, self.machine = struct.unpack_from("<HH", header, 16)
        (self._table,) = struct.unpack_from("<Q", header, 40)
        self._count, self._names = struct.unpack_from("<HH", header, 60)

    def contents(self, section: Section) -> bytes:
        return self.read(section.offset, section.size)

    @cached_property
    def sections(self) -> list[Section]:
        if not self._table:
            raise self.corrupt("it has no section headers")
        # With 65,280 sections or more, the first header holds the count.
        count = self._count or struct.unpack("<32xQ24x", self.read(self._table, 64))[0]
        rows = struct.iter_unpack("<IIQQQQII16x", self.read(self._table, count * 64))
        return list(map(tuple.__new__, repeat(Section), rows))

    def section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise self.corrupt("it refers to a section that it does not have")
        return self.sections[index]

    @cached_property
    def _section_names(self) -> str:
        return self._strings(self.section(0).link if self._names == 0xFFFF else self._names)

    def is_named(self, section: Section, prefix: str) -> bool:
        return self._section_names.startswith(prefix, section.name_offset)

    def find(self, name: str) -> Section | None:
        whole = f"{name}\0"
        candidates = self.sections if whole in self._section_names else ()
        return next((section for section in candidates if self.is_named(section, whole)), None)

    def contents_of(self, name: str) -> bytes:
        section = self.find(name)
        return self.contents(section) if section else b""

    def _strings(self, index: int) -> str:
        section = self.section(index)
        if section.type != 3:
            raise self.corrupt("a string table is not where its header says")
        # Latin-1 keeps one character a byte, so that offsets stay valid.
        return self.contents(section).decode("latin-1")

    def _string(self, table: str, offset: int) -> str:
        end = table.find("\0", offset)
        if end < 0:
            raise self.corrupt("a name lies outside its string table")
        return table[offset:end]

    def _of_type(self, kind: int) -> Section | None:
        return next((section for section in self.sections if section.type == kind), None)

    def _table_bytes(self, section: Section | None, entry_size: int) -> bytes:
        data = self.contents(section) if section else b""
        if len(data) % entry_size:
            raise self.corrupt("a table ends in the middle of an entry")
        return data

    def _rows(self, section: Section | None, layout: str) -> Iterator[tuple[int, ...]]:
        return struct.iter_unpack(layout, self._table_bytes(section, struct.calcsize(layout)))

    def _symbols(self, kind: int) -> list[Symbol]:
        section = self._of_type(kind)
        if section is None:
            return []
        names = self._strings(section.link)
        return [
            Symbol(self._string(names, name), info, other, index)
            for name, info, other, index in self._rows(section, "<IBBH16x")
        ]

    def symbols(self) -> list[Symbol]:
        """Returns the full symbol table (.symtab), which object files and cubins have."""
        return self._symbols(_SYMTAB)

    def symbol_names(self) -> str:
        """Returns the string table of the full symbol table, as one string."""
        table = self._of_type(_SYMTAB)
        return self._strings(table.link) if table else ""

    def flagged_symbols(self, flag: int) -> dict[int, Symbol]:
        """Returns the symbols that have the bit `flag` in st_other, by index.

        The names of other symbols are not looked up, which keeps this quick.
        """
        table, names = self._of_type(_SYMTAB), self.symbol_names()
        data = self._table_bytes(table, 24)
        rows = {
            index: struct.unpack_from("<IBBH", data, 24 * index)
            for index, other in enumerate(data[5::24])
            if other & flag
        }
        return {index: Symbol(self._string(names, r[0]), *r[1:]) for index, r in rows.items()}

    def verify_library(self) -> None:
        """Reads every part that the checks will read, so that damage shows before any verdict."""
        stored = [section for section in self.sections[1:] if section.type != _NOBITS]
        if any(section.offset + section.size > self.size for section in stored):
            raise self.corrupt("a section lies past its end")
        if sum(section.size for section in stored) > self.size:
            raise self.corrupt("its sections overlap")
        if not self._of_type(_DYNAMIC) or not self._of_type(_DYNSYM):
            raise self.corrupt("it has no dynamic symbols")
        if any(section.name_offset >= len(self._section_names) for section in self.sections):
            raise self.corrupt("a section's name lies outside its string table")
        _ = self.dynamic, self.imports

    @property
    def is_library(self) -> bool:
        return self.type == 3 and self.machine in HOST_MACHINES and not self.dynamic.executable

    @cached_property
    def dynamic(self) -> Dynamic:
        section = self._of_type(_DYNAMIC)
        if section is None:
            return Dynamic()
        names, entries = self._strings(section.link), list(self._rows(section, "<QQ"))

        def texts(tag: int) -> tuple[str, ...]:
            return tuple(self._string(names, value) for key, value in entries if key == tag)

        return Dynamic(
            needed=texts(_NEEDED),
            soname="".join(texts(_SONAME)),
            rpath=tuple(part for text in texts(_RPATH) for part in text.split(":") if part),
            runpath=tuple(part for text in texts(_RUNPATH) for part in text.split(":") if part),
            executable=any(key == _FLAGS_1 and value & _PIE for key, value in entries),
        )

    def _chain(self, data: bytes, offset: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Walks a version list. Each record ends with the distance to the next."""
        while True:
            if offset + struct.calcsize(layout) > len(data):
                raise self.corrupt("a symbol version lies outside its section")
            *fields, step = struct.unpack_from(layout, data, offset)
            yield offset, *fields
            if not step:
                return
            offset += step

    @cached_property
    def _versions(self) -> dict[int, tuple[str, str]]:
        """Version index -> its name, and the library that must define it."""
        versions = {}
        if section := self._of_type(_VERNEED):
            data, names = self.contents(section), self._strings(section.link)
            for at, file, first in self._chain(data, 0, "<4xIII"):
                for _, index, name in self._chain(data, at + first, "<6xHII"):
                    if index in versions:
                        raise self.corrupt("two symbol versions have the same index")
                    versions[index] = self._string(names, name), self._string(names, file)
        if section := self._of_type(_VERDEF):
            data, names = self.contents(section), self._strings(section.link)
            for at, index, first in self._chain(data, 0, "<4xH6xII"):
                _, name, *_ = next(self._chain(data, at + first, "<II"))
                if index > 1:
                    versions[index] = self._string(names, name), ""
        return versions

    @property
    def required_versions(self) -> list[str]:
        return [name for name, library in self._versions.values() if library]

    @cached_property
    def _dynamic_symbols(self) -> list[tuple[Symbol, int]]:
        symbols = self._symbols(_DYNSYM)
        versions = [row[0] for row in self._rows(self._of_type(_VERSYM), "<H")]
        if versions and len(versions) != len(symbols):
            raise self.corrupt("its symbols and their versions differ in number")
        return list(zip(symbols, versions or [1] * len(symbols), strict=True))

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        """The symbols that the dynamic linker must find.

        Weak symbols and symbols that no relocation uses are left out, since neither can fail a
        load.
        """
        used = {
            index
            for section in self.sections
            if section.type == _RELA and self.section(section.link).type == _DYNSYM
            for (index,) in self._rows(section, "<12xI8x")
        }
        return tuple(
            Import(symbol.name, *self._versions.get(version & ~_HIDDEN_VERSION, ()))
            for index, (symbol, version) in enumerate(self._dynamic_symbols)
            if index in used and symbol.name and not symbol.section and symbol.info >> 4 != _WEAK
        )

    @cached_property
    def exports(self) -> dict[str, tuple[int, ...]]:
        """Each defined symbol, with the version indices that it is defined under."""
        exports: dict[str, tuple[int, ...]] = {}
        for symbol, version in self._dynamic_symbols:
            if symbol.section and symbol.info >> 4 != _LOCAL:
                exports[symbol.name] = (*exports.get(symbol.name, ()), version)
        return exports

    def defines(self, wanted: Import) -> bool:
        for index in self.exports.get(wanted.name, ()):
            version = self._versions.get(index & ~_HIDDEN_VERSION, ("", ""))[0]
            if wanted.version:
                if version in ("", wanted.version):
                    return True
            # An unversioned reference takes the default version, or the library's oldest.
            elif not index & _HIDDEN_VERSION or index == _HIDDEN_VERSION | 2:
                return True
        return False
