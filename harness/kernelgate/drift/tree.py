"""The Python files of a wheel or a folder. Each is parsed when first needed, and never run."""

import ast
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from kernelgate.binary import wheel
from kernelgate.errors import InputError

MAX_SOURCE_BYTES = 16 * 2**20
_MODULE = re.compile(r"((?:\w+/)*\w+)(\.py|(?:\.[\w-]+)?\.so)")
_ATTRIBUTE = re.compile(rb"""[."'](\w+)""")
_NOT_SHIPPED = ("test", "tests", "examples", "benchmarks", "docs", "tools", "build", "setup")


class Tree:
    def __init__(self, path: Path) -> None:
        self.path, self._archive = path, None
        if path.is_dir():
            self._root, names = _list_folder(path.resolve())
            self._members = {name: name for name in names}
        elif path.is_file():
            with wheel.damage_to(path):
                self._archive = zipfile.ZipFile(path)
            listed = self._archive.namelist()
            wheel.refuse_too_many(path, len(listed))
            self._members = {wheel.installed_path(path, n): n for n in listed if n[-1:] != "/"}
        else:
            raise InputError(f"{path} does not exist. Name a wheel or a package's folder.")
        self._parsed: dict[str, ast.Module | None] = {}
        # The files that this version of Python cannot parse.
        self.unreadable: list[str] = []

    @cached_property
    def files(self) -> dict[str, str]:
        """The file of each module, by the module's name."""
        found = (match for match in map(_MODULE.fullmatch, sorted(self._members)) if match)
        return {m[1].replace("/", ".").removesuffix(".__init__"): m[0] for m in found}

    @cached_property
    def packages(self) -> set[str]:
        """The names of the packages, including folders that have no `__init__.py`."""
        return {name[: at.start()] for name in self.files for at in re.finditer(r"\.", name)} | {
            name for name, file in self.files.items() if file.endswith("/__init__.py")
        }

    @cached_property
    def top_level(self) -> set[str]:
        return {name.partition(".")[0] for name in self.files} - set(_NOT_SHIPPED)

    @cached_property
    def used_attributes(self) -> set[str]:
        """Every word after a dot or a quote in the Python files, as in `a.b` or `getattr`."""
        sources = (self._read(file) for file in self.files.values() if file.endswith(".py"))
        return {word.decode() for text in sources for word in set(_ATTRIBUTE.findall(text))}

    @property
    def parsed_count(self) -> int:
        return len(self._parsed)

    def has(self, module: str) -> bool:
        return module in self.files or module in self.packages

    def parse(self, module: str) -> ast.Module | None:
        """Returns a module's syntax tree, or None for an extension or an unparsable file."""
        if module not in self._parsed and self.files.get(module, "").endswith(".py"):
            self._parsed[module] = None
            data = self._read(self.files[module])
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._parsed[module] = ast.parse(data)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self.unreadable.append(self.files[module])
        return self._parsed.get(module)

    def _read(self, name: str) -> bytes:
        with wheel.damage_to(self.path, name):
            opened = (
                self._archive.open(self._members[name])
                if self._archive
                else (self._root / name).open("rb")
            )
            with opened as file:
                data = file.read(MAX_SOURCE_BYTES + 1)
        if len(data) > MAX_SOURCE_BYTES:
            raise InputError(f"{name} in {self.path} is over 16 MiB, which is kernelgate's limit.")
        return data

    def absolute(self, module: str, node: ast.ImportFrom) -> str:
        """Returns the absolute name of the module that a `from` import in `module` refers to."""
        if not node.level:
            return node.module or ""
        parts = module.split(".")
        kept = parts[: len(parts) - node.level + (module in self.packages)]
        return ".".join(filter(None, [*kept, node.module]))


def _list_folder(folder: Path) -> tuple[Path, list[str]]:
    """Returns the import root and the files of a package's folder, unpacked wheel or checkout."""
    if (folder / "src").is_dir() and not (folder / "__init__.py").exists():
        folder = folder / "src" if any(folder.glob("src/*/__init__.py")) else folder
    root = folder.parent if (folder / "__init__.py").exists() else folder

    def walk() -> Iterator[str]:
        for parent, folders, files in os.walk(folder):
            folders[:] = [
                n
                for n in folders
                if n.isidentifier() and not Path(parent, n, "pyvenv.cfg").exists()
            ]
            yield from (os.path.relpath(os.path.join(parent, name), root) for name in files)

    return root, list(walk())
