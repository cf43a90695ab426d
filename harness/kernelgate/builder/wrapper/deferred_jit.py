"""Defers the device code of a JIT build, until one of a file's kernels is used.

Only a library of several .cu files, which a Python program has ninja build, counts as such a build.
nvcc checks the device code's syntax, and leaves a fatbin with no code. `completed` compiles the
rest, so a file that is used is judged as if it were built in full.

Three things keep such a library from a real GPU. The session deletes it when it ends. Its objects
depend on the session's process, so ninja builds them again even after a kill. And a copy of the
library refuses to load without the virtual GPU.
"""

import hashlib
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

from kernelgate.builder.wrapper import fast, objects, ptx
from kernelgate.builder.wrapper.command import Command
from kernelgate.builder.wrapper.intermediates import Kept
from kernelgate.builder.wrapper.manifests import Compiled, Manifest
from kernelgate.support.cache import changed_since
from kernelgate.support.deferred import DeferredFiles
from kernelgate.support.files import cache_dir, digest, load, locked, scratch_dir

_log = logging.getLogger(__name__)

_GUARD = r"""#ifndef __CUDA_ARCH__
extern "C" void kernelgate_left_out(void) __attribute__((weak));
__attribute__((constructor(101))) static void kernelgate_needs_the_virtual_gpu(void) {
  if (kernelgate_left_out) return;
  __builtin_printf("This library was built under kernelgate, with no device code. Delete it.\n");
  __builtin_exit(1);
}
#endif
"""
# No JIT build has a workspace, and no path starts with this one.
_NO_WORKSPACE = "\0"


def _settings() -> list[str | None]:
    """Returns what decides an object, beside its command and its files."""
    return [_GUARD, os.getenv("NVCC_PREPEND_FLAGS"), os.getenv("NVCC_APPEND_FLAGS")]


def _entry(name: str) -> Path:
    return cache_dir("objects") / name


def _libraries(command: Command) -> list[str]:
    """Returns the libraries of the JIT build that runs this compile, or none if it is not one."""
    ninja = os.getppid()
    if _program(ninja) in ("sh", "dash", "bash"):
        ninja = fast.parent_of(ninja)
    caller = fast.parent_of(ninja)
    # Some packages of ninja start it from a script of their own.
    if "ninja" in map(os.path.basename, fast.words_of(caller)[1:2]):
        caller = fast.parent_of(caller)
    if _program(ninja) != "ninja" or not _program(caller).startswith("python"):
        return []
    # The session's process runs only the user's command. CMake and Meson make no JIT builds.
    if caller == DeferredFiles.session() or any(map(os.path.exists, ["CMakeFiles", "meson-info"])):
        return []
    words = fast.words_of(ninja)
    file = ["-f", words[words.index("-f") + 1]] if "-f" in words else []

    def targets(*which: str) -> list[str]:
        listing = [f"/proc/{ninja}/exe", *file, "-t", "targets", *which]
        return os.fsdecode(subprocess.run(listing, capture_output=True).stdout).splitlines()

    # A library's only .cu file would be used at once, and so be parsed twice.
    if sum(source.endswith(".cu") for source in targets("rule")) < 2:
        return []
    roots = [os.path.abspath(line.rpartition(": ")[0]) for line in targets("depth", "1")]
    folder = os.path.dirname(os.path.abspath(command.output))
    is_a_library = [root.endswith(".so") and os.path.dirname(root) == folder for root in roots]
    return roots if all(is_a_library) else []


def _program(pid: int) -> str:
    return Path(f"/proc/{pid}/exe").readlink().name


def compile_deferred(command: Command) -> bool:
    """Makes the object without its device code. Returns False if it must be compiled in full."""
    files = DeferredFiles.of_this_session()
    is_plain = command.cacheable and command.depfile and not command.is_relocatable
    try:
        if not files or not is_plain or not (libraries := _libraries(command)):
            return False
    except OSError as error:
        _log.info("the compiler's ancestor processes cannot be read: %s", error)
        return False
    started = time.time_ns()
    manifest = Manifest(command, _settings(), cache_dir("objects"), _NO_WORKSPACE)
    compiled = manifest.recall()
    if not compiled or not (fingerprint := _fetch(command, compiled.key)):
        if not (compiled := _make(command, started)):
            return False
        if not (fingerprint := _fetch(command, compiled.key)):
            return False
        manifest.remember(compiled, started)
    files.note(fingerprint, command.sources[0], libraries)
    objects.write_depfile(command, [*compiled.dependencies, f"/proc/{files.session()}"])
    return True


def _fetch(command: Command, key: str) -> str:
    """Writes the cached object, and returns its fatbin's fingerprint. On a miss that is empty."""
    fingerprint = (load(_entry(f"{key}.fingerprint")) or b"").decode()
    has_source = load(_entry(f"{fingerprint}.deferred.zip")) is not None
    is_fetched = has_source and objects.fetch(_entry(f"{key}.o"), Path(command.output))
    return fingerprint if is_fetched else ""


def _make(command: Command, started: int) -> Compiled | None:
    if (dependencies := objects.list_dependencies(command)) is None:
        return None
    # With no workspace, the cache would not notice a change to a file that is embedded.
    if objects.unlisted(
        command, dependencies, os.path.dirname(os.path.abspath(command.sources[0]))
    ):
        return None
    key = digest(_settings(), objects.object_key(command, dependencies, _NO_WORKSPACE))

    def run(step: Command) -> bool:
        done = subprocess.run(step.words, capture_output=True)
        # After a failure, the compile that the project asked for says what is wrong.
        sys.stderr.buffer.write(b"" if done.returncode else done.stdout + done.stderr)
        return not done.returncode

    with locked(_entry(f"{key}.o")), scratch_dir() as scratch:
        if not _fetch(command, key):
            (guard := scratch / "guard.h").write_text(_GUARD)
            kept = Kept(scratch / "ptx")
            is_made = kept.run(ptx.deferring(command.plus("-include", str(guard))), run)
            if not is_made or not kept.archives or changed_since(dependencies, started):
                return None
            ((fingerprint, archive),) = kept.archives.items()
            objects.keep(_entry(f"{fingerprint}.deferred.zip"), archive.read_bytes())
            objects.keep(_entry(f"{key}.fingerprint"), fingerprint.encode())
            objects.keep(_entry(f"{key}.o"), Path(command.output).read_bytes())
    return Compiled(key, dependencies)


def completed(fatbin: bytes, files: DeferredFiles) -> bytes:
    """Returns the fatbin that a full build has in the place of this one, and keeps its PTX.

    If ptxas refuses the PTX, the fatbin stays as it is, and the first launch reports that.
    """
    own = hashlib.sha256(fatbin).hexdigest()
    if not (source := load(_entry(f"{own}.deferred.zip"))):
        return fatbin
    with locked(entry := _entry(f"{own}.fatbin")), scratch_dir() as scratch:
        (archive := scratch / "ptx.zip").write_bytes(source)
        if (whole := load(entry)) is None and (whole := ptx.assembled(archive)):
            objects.keep(entry, whole)
    objects.keep(ptx.jit_entry(hashlib.sha256(whole or fatbin).hexdigest()), source)
    files.note_completed(own)
    return whole or fatbin
