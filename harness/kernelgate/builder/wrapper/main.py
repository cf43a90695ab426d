"""The compiler wrapper's entry point: trims archs, consults the cache, and records each compile.

The wrapper starts once for each source file, without site-packages, so it imports no third-party
package.
"""

import contextlib
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kernelgate.builder.wrapper import fast, headers, objects, ptx
from kernelgate.builder.wrapper.command import Command, lowered
from kernelgate.builder.wrapper.intermediates import Kept
from kernelgate.builder.wrapper.manifests import Compiled, Manifest
from kernelgate.builder.wrapper.slots import slot
from kernelgate.cuda.targets import Target
from kernelgate.support import activity
from kernelgate.support.cache import changed_since
from kernelgate.support.files import digest, locked, write_text

_log = logging.getLogger(__name__)


@dataclass
class Invocation:
    """One run of a compiler."""

    nvcc: bool
    sources: list[str]
    output: str
    asked_for: list[str]
    arch_lookalikes: list[str]
    status: int = 0
    cached: bool = False
    # The files in the workspace that the compiler read.
    inputs: list[str] = field(default_factory=list)
    # A copy of the output, since builds delete theirs.
    copy: str = ""
    # The paths outside the workspace that the compiler read. `traced` says whether all are known.
    outside: list[str] = field(default_factory=list)
    traced: bool = True
    # How a .cu file's device code was left out, or empty if it was not: see `Toolchain.fast_way`.
    host_only: str = ""
    implies_ptx: bool = False
    # The path of the PTX archive of a .cu file's object, which `ptx.read` takes.
    ptx: str = ""
    # What has been kept of a command that the object cache does not take: see `Kept`.
    archives: dict[str, str] = field(default_factory=dict)
    device_links: dict[str, list[str]] = field(default_factory=dict)
    # A digest of the command line, which is the same on every machine. `key` is the object's key
    # in the cache, if it has one.
    flags: str = ""
    key: str = ""
    seconds: float = 0
    # What the wrapper has logged, which says why the object cache missed.
    log: list[str] = field(default_factory=list)


class _Recorder(logging.Handler):
    """Puts the wrapper's log into its invocation, since its streams belong to the build."""

    def __init__(self, invocation: Invocation) -> None:
        super().__init__()
        self._invocation = invocation

    def emit(self, record: logging.LogRecord) -> None:
        self._invocation.log.append(record.getMessage())


def read_records(records: Path) -> dict[Path, Invocation]:
    files = sorted(records.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
    return {file: Invocation(**json.loads(file.read_text())) for file in files}


def read_invocations(records: Path) -> list[Invocation]:
    return list(read_records(records).values())


def main() -> int:
    compiler, *arguments = sys.argv[1:]
    del os.environ["KERNELGATE_WRAPPER"]
    settings = json.loads(os.environ["KERNELGATE_BUILD"])
    if Path(compiler).name.startswith("nvcc"):
        # The flags in these variables move to the command line, to be trimmed and hashed there.
        before, after = (
            shlex.split(os.environ.pop(f"NVCC_{side}_FLAGS", "")) for side in ("PREPEND", "APPEND")
        )
        arguments = [*before, *arguments, *(flag for flag in after if flag != settings["tracer"])]
    command = Command.parse(compiler, arguments)
    if not command.output or command.is_probe:
        os.execv(compiler, [compiler, *arguments])
    if settings["target"]:
        command = command.for_gpu(Target(settings["target"]))
    # A link may need the driver's library, and nvcc may run what it has linked.
    if not command.links:
        _leave_the_virtual_gpu()

    invocation = Invocation(
        nvcc=command.is_nvcc,
        sources=[os.path.abspath(source) for source in command.sources],
        output=os.path.abspath(command.output),
        asked_for=command.asked_for,
        arch_lookalikes=command.arch_lookalikes,
        implies_ptx=command.implies_ptx,
    )
    record = Path(settings["records"], f"{uuid.uuid4().hex}.json")
    logging.basicConfig(level=logging.INFO, handlers=[_Recorder(invocation)])
    start = time.monotonic()
    _Compile(invocation, settings, record.with_suffix("")).run(command)
    invocation.seconds = time.monotonic() - start
    worth_keeping = command.is_nvcc or command.compiles_only
    if worth_keeping and invocation.status == 0 and os.path.isfile(invocation.output):
        invocation.copy = shutil.copyfile(invocation.output, str(record.with_suffix(".o")))
    write_text(record, json.dumps(vars(invocation)))
    return invocation.status if invocation.status >= 0 else 128 - invocation.status


def _leave_the_virtual_gpu() -> None:
    """Keeps the virtual GPU's libraries, which lie beside its socket, out of the compilers."""
    if folder := os.path.dirname(os.environ.get("KERNELGATE_SOCKET", "")):
        for name in os.environ.keys() & {"LD_PRELOAD", "LD_LIBRARY_PATH"}:
            paths = os.environ.pop(name).split(os.pathsep)
            if others := [path for path in paths if not path.startswith(folder)]:
                os.environ[name] = os.pathsep.join(others)


class _Compile:
    """Runs one compiler command through the object cache.

    A job slot is never held while waiting for another compile of the same object.
    """

    def __init__(self, invocation: Invocation, settings: dict[str, Any], prefix: Path) -> None:
        """`prefix` starts the path of each PTX archive."""
        self._invocation, self._settings, self._prefix = invocation, settings, prefix
        self._archive = Path(f"{prefix}.0.zip")
        self._workspace: str = settings["workspace"]
        self._started = time.time_ns()
        # The result that was stored in the cache, or fetched from it.
        self._compiled: Compiled | None = None

    def _announce(self, doing: str) -> None:
        activity.announce(doing, next(iter(self._invocation.sources), self._invocation.output))

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        self._announce("waiting for a slot for")
        with slot(Path(self._settings["slots"]), self._settings["jobs"]):
            self._announce("compiling" if self._invocation.sources else "linking")
            yield

    def run(self, command: Command) -> None:
        invocation, target, way = self._invocation, self._settings["target"], self._settings["fast"]
        trimmed = command.trimmed(Target(target), self._settings["archs"]) if target else command
        invocation.outside = self._outside(command.named_paths)
        invocation.flags = self._digest_of_flags(trimmed)
        if not command.cacheable:
            _log.info("the object cache does not take such a command")
            self._whole(trimmed)
            return
        if way and fast.may_be_cached_outside(command, self._settings["pid"]):
            _log.info("device code is built too, as a cache of the project's could keep the object")
            way = ""
        if way == "deferred" and not self._is_launchable(command):
            way = self._settings["unlaunchable"]
        how = trimmed.asked_for, way and (way, self._settings["mark"])
        manifest = Manifest(command, how, Path(self._settings["cache"]), self._workspace)
        if (known := manifest.recall()) and self._reuse(command, known):
            return
        if not (way and self._short_cut(command, trimmed, way)):
            self._whole(trimmed)
        if self._compiled:
            manifest.remember(
                replace(self._compiled, host_only=invocation.host_only), self._started
            )

    def _digest_of_flags(self, command: Command) -> str:
        """Returns a digest of a command, without the folders that differ from build to build."""
        words = "\0".join([*command.without_outputs().words[1:], os.getcwd()])
        places = (self._workspace, os.path.dirname(self._settings["cache"]), sys.base_prefix)
        folders = "|".join(map(re.escape, places))
        return digest(re.sub(rf"({folders})(/tmp/[^/\0]+)?|/[^\0]*/site-packages", "", words))

    def _is_launchable(self, command: Command) -> bool:
        source, globs = os.path.abspath(command.sources[0]), self._settings["launchable"]
        name = os.path.relpath(source, self._settings["project"])
        return command.is_nvcc and (not globs or any(fnmatchcase(name, glob) for glob in globs))

    def _reuse(self, command: Command, known: Compiled) -> bool:
        invocation = self._invocation
        if not all(objects.fetch(*each) for each in self._entries(command, known).items()):
            _log.info("its object is no longer in the cache")
            return False
        invocation.cached, invocation.host_only = True, known.host_only
        invocation.key = known.key
        invocation.ptx = str(self._archive) if known.has_ptx else ""
        self._note_inputs(command, known.dependencies)
        if command.depfile:
            objects.write_depfile(command, known.dependencies)
        return True

    def _short_cut(self, command: Command, trimmed: Command, way: str) -> bool:
        """Tries the quicker compile of --fast, and returns whether it succeeded.

        A failure prints nothing, because the compile that the project asked for then decides.
        """
        if not command.is_nvcc:
            return self._whole(command.plus(*lowered(command.words)), quietly=True)
        # A device link needs the code of all its objects, to find their undefined references.
        if not command.is_cuda or command.is_relocatable:
            return False
        if way == "host" and self._host_steps(command, trimmed):
            self._invocation.host_only = "host"
            return True
        marked = trimmed.plus("-include", self._settings["mark"])
        checked = ptx.deferring(marked) if way == "deferred" else marked.plus(fast.SYNTAX_ONLY)
        if made := self._whole(checked, quietly=True, is_bare=way != "deferred"):
            self._invocation.host_only = "syntax"
        return made

    def _outside(self, names: list[str]) -> list[str]:
        found = map(objects.absolute, names)
        return [name for name in found if not name.startswith(self._workspace)]

    def _whole(self, command: Command, quietly: bool = False, is_bare: bool = False) -> bool:
        """Runs the whole command, through the cache if possible, and returns whether it succeeded.

        `is_bare` means that the compile makes no PTX, now or later.
        """
        has_archive = command.cacheable and command.makes_device_code and not is_bare
        self._invocation.ptx = str(self._archive) if has_archive else ""

        def make() -> bool:
            if command.is_nvcc or not (quietly and dependencies):
                return self._make(command, quietly)
            quicker = headers.with_precompiled(command, self._workspace, self._started)
            # GCC's own dependency file would lack the precompiled headers.
            if (made := self._make(quicker, quietly)) and command.depfile:
                objects.write_depfile(command, dependencies)
            return made

        with self._slot():
            dependencies = objects.list_dependencies(command) if command.cacheable else None
            if dependencies is None:
                self._invocation.traced = not command.sources
                # After an #error, a host compiler would go on through all of torch's headers.
                if command.cacheable and not command.is_nvcc:
                    command = command.plus("-Wfatal-errors")
                return make()
            key = objects.object_key(command, dependencies, self._workspace)
        return self._through_cache(command, key, dependencies, make)

    def _make(self, command: Command, quietly: bool) -> bool:
        def run(whole: Command) -> bool:
            done = subprocess.run(whole.words, capture_output=quietly)
            self._invocation.status = done.returncode
            if quietly and done.returncode:
                _log.info("the quicker compile failed: %s", fast.first_error(done.stderr))
            return done.returncode == 0

        if command.cacheable and not self._invocation.ptx:
            return run(command)
        kept = Kept(self._prefix)
        is_made = kept.run(command, run)
        if not command.cacheable:
            self._invocation.archives = {key: str(file) for key, file in kept.archives.items()}
            self._invocation.device_links = kept.device_links
        return is_made

    def _host_steps(self, command: Command, trimmed: Command) -> bool:
        with tempfile.TemporaryDirectory(dir=f"{self._workspace}/tmp") as scratch:
            with self._slot():
                steps = fast.HostSteps.find(command, trimmed, Path(scratch))
                if not steps or not (dependencies := steps.preprocess()):
                    return False
                compilers = objects.compilers_of(command, self._workspace)
                steps.forget_arch(self._settings["target"])
                hidden = objects.hidden_contents(command, dependencies, self._workspace)
                key = digest(fast.EDITS, compilers, steps.identity(self._workspace), hidden)
            made = self._through_cache(command, key, dependencies, steps.finish)
        if made and command.depfile and not self._invocation.cached:
            objects.write_depfile(command, dependencies)
        return made

    def _note_inputs(self, command: Command, dependencies: list[str]) -> list[str]:
        """Records the compile's inputs, and returns them.

        The result adds to `dependencies` the files that the preprocessor does not list.
        """
        absolute = map(objects.absolute, dependencies)
        self._invocation.inputs = [name for name in absolute if name.startswith(self._workspace)]
        read = [*dependencies, *objects.unlisted(command, dependencies, self._workspace)]
        self._invocation.outside += self._outside(read)
        return read

    def _entries(self, command: Command, compiled: Compiled) -> dict[Path, Path]:
        """Maps each cache entry of a compile to the file that the entry is a copy of."""
        files = {f"{compiled.key}.o": Path(command.output)}
        if compiled.has_ptx:
            files[f"{compiled.key}.ptx.zip"] = self._archive
        return {Path(self._settings["cache"], name): file for name, file in files.items()}

    def _through_cache(
        self, command: Command, key: str, dependencies: list[str], make: Callable[[], bool]
    ) -> bool:
        invocation, output = self._invocation, Path(command.output)
        compiled = Compiled(key, dependencies, bool(invocation.ptx))
        read, kept = self._note_inputs(command, dependencies), self._entries(command, compiled)
        entry = next(iter(kept))
        self._announce("waiting for another build to compile")
        with locked(entry):
            invocation.cached = made = all(objects.fetch(*each) for each in kept.items())
            if not made:
                with self._slot():
                    made = make()
                # A file that was saved during the compile may differ from the one in the key.
                if made and output.is_file() and not changed_since(read, self._started):
                    for place, file in kept.items():
                        objects.keep(place, file.read_bytes())
            elif command.depfile:
                objects.write_depfile(command, dependencies)
        self._compiled, invocation.key = (compiled, key) if made else (None, "")
        return made
