"""Resolves libraries and symbols as the dynamic linker would, without loading anything."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from kernelgate.binary.elf import HOST_MACHINES, Elf, Import
from kernelgate.binary.layout import is_builders_path
from kernelgate.binary.package import Binary, Package
from kernelgate.errors import CorruptError

# The user supplies the driver, so a copy on this machine proves nothing.
DRIVER_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")


@dataclass
class Closure:
    """A library and all that it needs, in the order in which symbols are looked up."""

    files: list[Path] = field(default_factory=list)
    names: dict[str, Path] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    # The libraries that were found only in this machine's system folders.
    system: list[str] = field(default_factory=list)
    # The libraries found by a run path that leaves the package, which works in site-packages.
    beside: list[Path] = field(default_factory=list)
    # The libraries that are installed, but on no path that the dynamic linker searches. The package
    # must load them first.
    elsewhere: list[Path] = field(default_factory=list)
    # The missing libraries that a path into the build machine finds here, each with its file.
    left_behind: dict[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class Resolution:
    closure: Closure
    undefined: tuple[Import, ...]
    # Symbol -> another library of the package that defines the symbol, but is not linked.
    from_siblings: dict[str, Binary]


class Linker:
    """Resolves a package's libraries in a process that has already loaded others."""

    def __init__(
        self,
        package: Package,
        sites: Sequence[Path],
        loaded_globally: Sequence[Path],
        loaded_locally: Sequence[Path],
    ) -> None:
        self._package, self._sites = package, sites
        self._elves: dict[Path, Elf | None] = {b.file: b.elf for b in package.binaries}
        self._loaded: dict[str, Path] = {}
        self._global: list[Path] = []
        # The libraries that the loaded ones need and this machine lacks. The user's machine is
        # assumed to have them.
        self.assumed: set[str] = set()
        for path in filter(self._elf, [*loaded_globally, *loaded_locally]):
            closure = self._closure(path)
            self._loaded = closure.names | self._loaded
            self.assumed.update(closure.missing)
            self._global += closure.files if path in loaded_globally else []

    def resolve(self, binary: Binary) -> Resolution:
        closure = self._closure(binary.file)
        scope = list(filter(None, map(self._elf, dict.fromkeys([*self._global, *closure.files]))))
        # Another build of the same library is never loaded together with this build.
        others = [b for b in self._package.binaries if b.family != binary.family]
        undefined, from_siblings = [], {}
        for symbol in binary.elf.imports:
            named = (
                self._elf(closure.names[symbol.library])
                if symbol.library in closure.names
                else None
            )
            if (named and named.defines(symbol)) or any(elf.defines(symbol) for elf in scope):
                continue
            # A versioned symbol names its library, so a sibling library cannot be meant.
            siblings = () if symbol.version else others
            if sibling := next((b for b in siblings if b.elf.defines(symbol)), None):
                from_siblings[symbol.name] = sibling
            else:
                undefined.append(symbol)
        return Resolution(closure, tuple(undefined), from_siblings)

    def imports_of(self, closure: Closure) -> Iterator[Import]:
        """Yields the imports of a library and of each dependency that is not loaded already."""
        for path in closure.files:
            if path not in self._loaded.values() and (elf := self._elf(path)):
                yield from elf.imports

    def loaded_exports(self, library: str) -> Iterable[str]:
        elf = self._elf(self._loaded[library]) if library in self._loaded else None
        return elf.exports if elf else ()

    def _elf(self, path: Path) -> Elf | None:
        """Returns the ELF file at `path`, or None if the dynamic linker would skip the path.

        The linker skips a missing file, a file that is not ELF, and a library for another CPU.
        """
        if path not in self._elves:
            try:
                elf = Elf(path) if path.is_file() else None
                fits = elf and HOST_MACHINES.get(elf.machine) == self._package.machine
                self._elves[path] = elf if fits else None
            except (OSError, CorruptError):
                self._elves[path] = None
        return self._elves[path]

    def _closure(self, first: Path) -> Closure:
        closure = Closure(names={first.name: first})
        queue: list[tuple[Path, list[Path]]] = [(first, [])]
        for path, inherited in queue:
            elf = self._elf(path)
            assert elf is not None
            closure.files.append(path)
            closure.names.setdefault(elf.dynamic.soname or path.name, path)
            # RPATH also serves a library's dependencies. RUNPATH does not, and it disables RPATH.
            named = elf.dynamic.runpath or elf.dynamic.rpath
            shipped = path.is_relative_to(self._package.prefix)
            builders = list(filter(is_builders_path, named)) if shipped else []
            folders = _expand([each for each in named if each not in builders], path)
            rpath = inherited if elf.dynamic.runpath else [*folders, *inherited]
            own = folders if elf.dynamic.runpath else rpath
            for name in elf.dynamic.needed:
                if name in closure.names or name in closure.missing:
                    continue
                by_path = shipped and is_builders_path(name)
                if not by_path and (found := self._find(name, own, closure)):
                    closure.names[name] = found
                    queue.append((found, rpath))
                else:
                    closure.missing.append(name)
                    here = [Path(name)] if by_path else [Path(each, name) for each in builders]
                    if name not in DRIVER_LIBRARIES and (file := self._first(here)):
                        closure.left_behind[name] = file
        return closure

    def _first(self, paths: Iterable[Path]) -> Path | None:
        return next(filter(self._elf, paths), None)

    def _find(self, name: str, folders: list[Path], closure: Closure) -> Path | None:
        first = self._first
        if name in DRIVER_LIBRARIES:
            return None
        if found := self._loaded.get(name) or first(folder / name for folder in folders):
            return found
        if found := first(folder / name for folder in self._in_sites(folders)):
            closure.beside.append(found)
        elif found := first(folder / name for folder in _system_folders()):
            closure.system.append(name)
        elif found := first(self._installed(name)):
            closure.elsewhere.append(found)
        return found

    def _in_sites(self, folders: list[Path]) -> Iterator[Path]:
        for folder in folders:
            if folder.is_relative_to(self._package.prefix):
                step = os.path.relpath(folder, self._package.root)
                yield from (Path(os.path.normpath(site / step)) for site in self._sites)
                # `pip install --target` puts a requirement's data files beside its packages.
                yield from (site / folder.relative_to(self._package.prefix) for site in self._sites)

    def _installed(self, name: str) -> Iterator[Path]:
        for binary in self._package.binaries:
            if name in (binary.file.name, binary.elf.dynamic.soname):
                yield binary.file
        yield from self._site_libraries.get(name, ())

    @cached_property
    def _site_libraries(self) -> dict[str, list[Path]]:
        """The installed libraries by file name.

        They come from the RECORD files, which is far quicker than walking site-packages.
        """
        found: dict[str, list[Path]] = {}
        for site in self._sites:
            for record in site.glob("*.dist-info/RECORD"):
                for line in record.read_text("utf-8", "replace").splitlines():
                    if ".so" in line:
                        path = site / line.partition(",")[0]
                        found.setdefault(path.name, []).append(path)
        return found


def _expand(folders: Iterable[str], library: Path) -> list[Path]:
    origin = str(library.parent)
    expanded = (re.sub(r"\$(ORIGIN|\{ORIGIN\})", lambda _: origin, folder) for folder in folders)
    return [Path(os.path.normpath(folder)) for folder in expanded if os.path.isabs(folder)]


@cache
def _system_folders() -> tuple[Path, ...]:
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for name in ["/etc/ld.so.conf", *sorted(glob.glob("/etc/ld.so.conf.d/*.conf"))]:
        if os.path.isfile(name):
            folders += Path(name).read_text("utf-8", "replace").splitlines()
    folders += ["/lib64", "/usr/lib64", "/lib", "/usr/lib"]
    return tuple(Path(folder.strip()) for folder in folders if folder.startswith("/"))
