"""Names what a test depends on, and gives each such thing its digest.

A name is a kind and a colon, and then which one: `python:tests/test_a.py::test_b`. The digest of a
thing that cannot be known is empty, and is never the same as another.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kernelgate.binary.names import stable_name
from kernelgate.binary.package import Package
from kernelgate.builder.record import Build
from kernelgate.builder.sources import NATIVE_SUFFIXES, list_sources
from kernelgate.checks.selection.compiled_code import CompiledCode
from kernelgate.checks.selection.files import (
    MISSING,
    WHEEL,
    Files,
    c_source,
    our_digest,
    python_source,
)
from kernelgate.checks.selection.python_sources import PythonSource
from kernelgate.checks.sessions.launch_findings import is_someone_elses
from kernelgate.cuda.targets import Target
from kernelgate.support.files import digest, file_digest
from kernelgate.virtual.guest.protocol.messages import FileReply, Select, Use
from kernelgate.virtual.host.modules import Module
from kernelgate.virtual.host.selection import Uses

PYTHON, KERNEL, HOST, SETTING = "python:", "kernel:", "host:", "setting:"
PACKAGES = f"{SETTING}Python and its packages"
# A kernel that is compiled at run time may come from any of the project's C++ and CUDA files.
_NATIVE = "sources:C++ and CUDA"
# Parsing takes about a second for each 3 MiB. In more sources than this, a comment counts too.
_MOST_PARSED = 2**25
# Libraries that are not followed read the variables with these prefixes.
_VARIABLES = re.compile(r"(KERNELGATE|TORCH|PYTORCH|TORCHINDUCTOR|TRITON|NVCC|CUBLAS|CUDA)_")
_PLACES = re.compile(r"(CACHE|DIR|HOME|PATH|_GIB)$")
_SECRET = re.compile(r"(?i)token|secret|passw|key|credential|auth")
_DIGEST_LENGTH = 12


def is_same(old: str, new: str) -> bool:
    """Returns whether two digests agree. A kernel's has two parts, and either one will do."""
    return any(a and a == b for a, b in zip(old.split(" "), new.split(" "), strict=False))


class Subject:
    """All that one target's tests can depend on, as it is in this run."""

    def __init__(
        self,
        target: Target,
        files: Files,
        env: Mapping[str, str],
        settings: Mapping[str, object],
        package: Package | None = None,
        build: Build | None = None,
    ) -> None:
        self._files, self._env, self._package = files, env, package
        self._code = package and CompiledCode(package, build, target)
        variables = sorted(each for each in env.items() if _is_setting(each[0]))
        known = {
            "kernelgate": our_digest(),
            "the variables of CUDA, torch and Triton": variables,
            "the wheel's list of files": sorted(self._wheel_files()),
            **settings,
        }
        self._digests = {SETTING + name: _short(value) for name, value in known.items()}
        self._python = functools.cache(self._read_python)
        self._loaded: dict[str, PythonSource] = {}

    def _wheel_files(self) -> list[str]:
        names = self._package.present if self._package else ()
        return [name for name in names if ".dist-info/" not in name]

    # What the guest asks.

    def describe(self, path: str) -> FileReply:
        name = self._files.name_of(path, is_code=True) if path.endswith(".py") else ""
        if not name or not (source := self._python(name)):
            return FileReply(0)
        self._loaded[name] = source
        spans = (f"{first} {last} {PYTHON}{name}::{own}" for first, last, own in source.spans)
        lines = (" ".join(map(str, each)) for each in (source.stateful, source.cached))
        return FileReply(0, PYTHON + name, next(lines), next(lines), tuple(spans))

    def note_packages(self, question: Select) -> None:
        """Takes the digest of the tests' Python, of its packages and of pytest's settings."""
        folders = (Path(each) for each in question.path.split(os.pathsep) if each)
        own = self._package and self._package.root.resolve()
        records = (r for f in folders if f.resolve() != own for r in f.glob("*.dist-info/RECORD"))
        # A script's first line has the path of its environment.
        lists = (re.sub(rb"(?m)^\.\./.*|^.*\.pyc,.*\n", b"", each.read_bytes()) for each in records)
        settings = self._files.digest_of(question.settings) if question.settings else ""
        self._digests[PACKAGES] = _short(question.python, sorted(set(map(digest, lists))), settings)

    def conftests(self) -> list[str]:
        return [PYTHON + name for name in self._loaded if Path(name).name == "conftest.py"]

    # Digests.

    def _read_python(self, name: str) -> PythonSource | None:
        file = self._files.path_of(name)
        return python_source(file) if file.is_file() and os.access(file, os.R_OK) else None

    @functools.cached_property
    def _host_code(self) -> dict[str, str]:
        return self._code.host_code() if self._code else {}

    def digest_of(self, name: str, before: str = "") -> str:
        """Returns the digest of what `name` stands for. `before` is the baseline's."""
        if name not in self._digests:
            whole = self._compute(name, before)
            self._digests[name] = " ".join(part[:_DIGEST_LENGTH] for part in whole.split(" "))
        return self._digests[name]

    def _compute(self, name: str, before: str) -> str:
        kind, which = _kind_and_rest(name)
        file, _, inside = which.partition("::")
        if kind == PYTHON:
            source = self._python(file)
            found = source and (source.functions.get(inside) if inside else source.module)
            return found or MISSING
        if kind == KERNEL:
            return self._code.kernel(file, inside, before) if self._code else MISSING
        if kind == HOST:
            return self._host_code.get(which, MISSING)
        if kind == Use.VARIABLE:
            # A digest of a weak password could be searched for it.
            return digest(which in self._env if _SECRET.search(which) else self._env.get(which))
        if kind == Use.FILE:
            return self._files.digest_of(which)
        if kind == Use.FOLDER:
            return self._files.listing_of(which)
        if kind == Use.OP:
            return "called"
        return self._native_sources() if name == _NATIVE else ""

    def _native_sources(self) -> str:
        # Outside git, a command's folder may be any folder, such as the user's home.
        if not self._files.is_in_git and not self._package:
            return ""
        sources = list_sources(self._files.project)
        files = [sources.root / name for name in sources.files]
        files += [self._files.path_of(WHEEL + name) for name in self._wheel_files()]
        native = [each for each in files if each.name.endswith(NATIVE_SUFFIXES) and each.is_file()]
        if sum(each.stat().st_size for each in native) > _MOST_PARSED:
            return digest([(each.name, file_digest(each)) for each in native])
        return digest([(each.name, c_source(each).whole) for each in native])

    # From the guest's notes to names.

    def of_tests(self, uses: Uses) -> tuple[set[str], dict[str, set[str]]]:
        """Returns what all tests depend on, and what else each test that has been noted does."""
        self._link_modules(uses)
        names_of = functools.cache(lambda use: tuple(self._names(use, uses)))

        def reached(scope: str) -> set[str]:
            return {name for use in uses.of(scope) for name in names_of(use)}

        shared = reached(Use.SHARED)
        own = {test: reached(Use.TEST + test) for test in uses.noted}
        shared |= self._of_the_wheel(set().union(*own.values()))
        shared |= {name for name in self._digests if name.startswith(SETTING)} | {PACKAGES}
        return shared, {test: names - shared for test, names in own.items()}

    def _link_modules(self, uses: Uses) -> None:
        """Links each function to its module, and each module to the test files it imports."""
        shared = uses.of(Use.SHARED)
        others = [name for name in self._loaded if PYTHON + name not in shared]
        for name, source in self._loaded.items():
            imported = set(source.imports)
            uses.graph[PYTHON + name] |= {PYTHON + n for n in others if Path(n).stem in imported}
            for function in source.functions:
                uses.graph[f"{PYTHON}{name}::{function}"].add(PYTHON + name)

    def _of_the_wheel(self, opened: set[str]) -> set[str]:
        """Returns the wheel's host code, and the data files that it may read unseen."""
        if not self._package or not self._code:
            return set()
        binaries = {each.path for each in self._package.binaries}
        code = (".py", ".pyi", *NATIVE_SUFFIXES)
        data = (n for n in self._wheel_files() if n not in binaries and not n.endswith(code))
        return {
            *(HOST + name for name in self._host_code),
            *(Use.VARIABLE + name for name in self._code.variables()),
            *({Use.FILE + WHEEL + name for name in data} - opened),
        }

    def _names(self, use: str, uses: Uses) -> Iterator[str]:
        kind, which = _kind_and_rest(use)
        if kind in (PYTHON, Use.VARIABLE, Use.OP) or use == Use.UNKNOWN:
            yield use
        elif use == Use.ALL_PYTHON:
            for name, source in self._loaded.items():
                yield from (PYTHON + name, *(f"{PYTHON}{name}::{f}" for f in source.functions))
        elif kind in (Use.FILE, Use.FOLDER) and (name := self._files.name_of(which)):
            yield kind + name
        elif kind == Use.LIBRARY:
            yield from self._of_library(which)
        elif use in uses.kernels:
            yield from self._of_kernel(*uses.kernels[use])

    def _of_library(self, path: str) -> Iterable[str]:
        name = self._files.name_of(path, is_code=True)
        # torch's JIT leaves its build file beside each library.
        if Path(path).with_name("build.ninja").exists():
            return [_NATIVE]
        return [Use.FILE + name] if name and not name.startswith(WHEEL) else []

    def _of_kernel(self, module: Module | None, kernel: str) -> Iterable[str]:
        if not module:
            return [Use.UNKNOWN]
        if self._code and (source := self._code.source_of(module.fingerprint)):
            return [f"{KERNEL}{source}::{stable_name(kernel)}"]
        library, name = Path(module.library), self._files.name_of(module.library, is_code=True)
        if not module.is_bare and name.startswith(WHEEL):
            # The kernel may have been linked from several files, and its library may lack its code.
            return [_NATIVE, Use.FILE + name]
        if module.is_bare:
            # The guest notes the Python from which Triton makes a kernel.
            return [] if module.is_from_triton else [_NATIVE]
        if is_someone_elses(library, ""):
            return []
        return self._of_library(module.library) or [Use.FILE + module.library]


def _is_setting(variable: str) -> bool:
    """Returns whether a library may read this variable, and it does not only name a place."""
    is_place = _PLACES.search(variable) or variable in ("KERNELGATE_WHEEL", "KERNELGATE_CALLS")
    return bool(_VARIABLES.match(variable)) and not is_place


def _kind_and_rest(name: str) -> tuple[str, str]:
    kind, colon, rest = name.partition(":")
    return kind + colon, rest


def _short(*values: object) -> str:
    return digest(*values)[:_DIGEST_LENGTH]


def changed(subject: Subject, digests: Mapping[str, str], names: Sequence[str]) -> Iterator[str]:
    """Yields those of `names` whose digest is no longer the one in `digests`."""
    for name in names:
        if not is_same(digests[name], subject.digest_of(name, digests[name])):
            yield name
