"""Which files a test can depend on, their names in a report, and their digests."""

import functools
import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

import kernelgate
from kernelgate.builder.sources import git
from kernelgate.checks.selection.c_sources import CSource, read_c
from kernelgate.checks.selection.python_sources import PythonSource, read_python
from kernelgate.support.cache import changed_since
from kernelgate.support.files import cache_dir, digest, file_digest, load, store

T = TypeVar("T")
WHEEL, MISSING = "{wheel}/", "missing"
_OURS = Path(kernelgate.__file__).resolve().parent
_INSTALLED = re.compile(r"/lib(64)?/python\d[.\d]*t?/|/(site|dist)-packages/|\.egg-info/")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/lib64", "/run", "/var", "/tmp")
# A larger file, such as a model's weights, is known by its size and its date.
_LARGEST_READ = 2**28


class Files:
    """The files of the project and its wheel, and any that are neither installed nor temporary."""

    def __init__(self, project: Path, wheel: Path | None, out: Path | None, env: Mapping[str, str]):
        self.project, self._wheel = project.resolve(), wheel and wheel.resolve()
        top = git(project, "rev-parse", "--show-toplevel")
        self.is_in_git = top is not None
        on_path = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
        self._roots = [(self.project / each).resolve() for each in (".", top or ".", *on_path)]
        ours = [_OURS, cache_dir(), *([out.resolve()] if out else [])]
        self._ours = [each for each in ours if not self.project.is_relative_to(each)]
        self._temporary = [*map(Path, _SYSTEM), Path(tempfile.gettempdir()).resolve()]
        self._start = time.time_ns()

    def name_of(self, path: str, is_code: bool = False) -> str:
        """Returns a file's name in the report, or an empty text if it is not followed.

        Tools keep their caches in hidden folders, so of a hidden folder only the project's code is
        followed.
        """
        file = Path(os.path.realpath(path))
        if self._wheel and file.is_relative_to(self._wheel):
            name = str(file.relative_to(self._wheel))
            return "" if re.search(r"\.dist-info(/|$)|__pycache__", name) else WHEEL + name
        if _INSTALLED.search(f"{file}/") or any(map(file.is_relative_to, self._ours)):
            return ""
        root = next(filter(file.is_relative_to, self._roots), None)
        parts = file.relative_to(root).parts[:-1] if root else file.parts
        is_hidden = any(part.startswith((".", "__pycache__")) for part in parts)
        if is_hidden and not (is_code and root):
            return ""
        if not root:
            return "" if any(map(file.is_relative_to, self._temporary)) else str(file)
        return os.path.relpath(file, self.project)

    def path_of(self, name: str) -> Path:
        if self._wheel and name.startswith(WHEEL):
            return self._wheel / name.removeprefix(WHEEL)
        return self.project / name

    def digest_of(self, name: str) -> str:
        """Returns a file's digest, which is empty if the file has been saved during the run."""
        file = self.path_of(name)
        if not os.access(file, os.R_OK) or not file.is_file():
            return MISSING
        if changed_since([str(file)], self._start):
            return ""
        found = file.stat()
        is_large = found.st_size > _LARGEST_READ
        return digest((found.st_size, found.st_mtime_ns) if is_large else file_digest(file))

    def listing_of(self, name: str) -> str:
        folder = self.path_of(name)
        names = os.listdir(folder) if folder.is_dir() and os.access(folder, os.R_OK) else []
        return digest(sorted(each for each in names if not each.startswith((".", "__pycache__"))))


@functools.cache
def our_digest() -> str:
    """Returns a digest of kernelgate itself, which is the same wherever it is installed."""
    files = sorted(each for each in _OURS.rglob("*") if each.suffix in (".py", ".c", ".h", ".toml"))
    return digest(list(map(file_digest, files)))


def c_source(file: Path) -> CSource:
    return _parsed(file, read_c, CSource)


def python_source(file: Path) -> PythonSource:
    return _parsed(file, read_python, PythonSource)


def _parsed(file: Path, read: Callable[[bytes], T], kind: type[T]) -> T:
    data = file.read_bytes()
    note = cache_dir("digests") / digest(our_digest(), kind.__name__, data)
    if kept := load(note):
        return msgspec.msgpack.decode(kept, type=kind)
    store(note, msgspec.msgpack.encode(parsed := read(data)))
    return parsed
