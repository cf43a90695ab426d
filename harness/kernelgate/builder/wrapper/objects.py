"""The compiler cache: object files, each named by a digest of all its inputs.

The preprocessor lists a file's headers whenever `manifests.py` has no valid manifest for it.
Entries appear by rename, so runs can share the cache. Each entry ends with its checksum, so a
damaged entry is a miss.
"""

import functools
import hashlib
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

from kernelgate.builder.wrapper.command import Command
from kernelgate.support.files import digest, file_digest, load, program_digest, store

_log = logging.getLogger(__name__)

# Matches `__has_include` and `.incbin`, which depend on files that the preprocessor does not list.
_UNLISTED = re.compile(rb'(?:__has_include\w*\s*\(\s*["<]|\.incbin\s*\\?")([^">\\\n]+)')
# Only the compiler wrapper may use this cached abspath, since it never changes its working folder.
absolute = functools.cache(os.path.abspath)


def list_dependencies(command: Command) -> list[str] | None:
    """Returns the files that the preprocessor reads for `command`.

    Returns None if preprocessing fails. The real compile then reports the error.
    """
    done = subprocess.run(command.listing_dependencies().words, capture_output=True)
    files = [] if done.returncode else parse_rule(done.stdout)
    return files if files and all(map(os.path.isfile, files)) else None


def named_in(source: bytes) -> list[str]:
    """Returns the files that `source` tests for with `__has_include`, or embeds with `.incbin`."""
    may = b"__has_include" in source or b".incbin" in source
    return list(map(os.fsdecode, _UNLISTED.findall(source))) if may else []


def unlisted(command: Command, dependencies: list[str], workspace: str) -> list[str]:
    """Returns every possible path of a file that the project's own sources test for or embed."""
    own = [name for name in map(absolute, dependencies) if name.startswith(workspace)]
    return [
        os.path.join(folder, wanted)
        for name in own
        for wanted in named_in(Path(name).read_bytes())
        for folder in (os.getcwd(), os.path.dirname(name), *command.include_folders)
    ]


def parse_rule(text: bytes) -> list[str]:
    rule = os.fsdecode(text).replace("\\\n", " ").partition(":")[2]
    names = (re.sub(r"\\([ #])|\$(\$)", r"\1\2", n) for n in re.findall(r"(?:\\ |\S)+", rule))
    return list(dict.fromkeys(names))


def text_digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def write_depfile(command: Command, dependencies: list[str]) -> None:
    names = (
        re.sub(r"([ #])", r"\\\1", n).replace("$", "$$") for n in [command.output, *dependencies]
    )
    Path(command.depfile).write_bytes(os.fsencode(f"{next(names)}: {' '.join(names)}\n"))


def object_key(command: Command, dependencies: list[str], workspace: str) -> str:
    """Returns the cache key of the object that `command` makes.

    The key is the same in every workspace, so that targets share their host objects.
    """

    def portable(text: str) -> str:
        return re.sub(r"(?<=\0/tmp/)[^/]+", "", text.replace(workspace, "\0"))

    return digest(
        compilers_of(command, workspace),
        [portable(word) for word in command.without_outputs().words[1:]],
        portable(os.getcwd()),
        [(portable(name), file_digest(Path(name))) for name in dependencies],
        hidden_contents(command, dependencies, workspace),
    )


def hidden_contents(command: Command, dependencies: list[str], workspace: str) -> list[str]:
    places = map(Path, unlisted(command, dependencies, workspace))
    return [file_digest(place) if place.is_file() else "" for place in places]


def compilers_of(command: Command, workspace: str) -> list[object]:
    def identity(name: str) -> tuple[object, ...]:
        file = Path(shutil.which(name) or name).resolve()
        # The file is a shim, whose script names the real compiler.
        if str(file).startswith(workspace):
            return (file.read_text(), *map(identity, re.findall(r"\} (\S+) ", file.read_text())))
        return (str(file), program_digest(file)) if file.is_file() else ()

    host = (
        [*command.host_compilers, os.environ.get("NVCC_CCBIN") or "gcc"] if command.is_nvcc else []
    )
    native = any("=native" in word for word in command.words)
    cpu = (
        re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.M)
        if native
        else []
    )
    return [*map(identity, [command.compiler, *host]), cpu[:1]]


def fetch(entry: Path, output: Path) -> bool:
    if (data := load(entry)) is not None:
        output.write_bytes(data)
    return data is not None


def keep(entry: Path, data: bytes) -> None:
    try:
        store(entry, data)
    except OSError as error:
        # A full disk costs the next run a compile, and need not fail this run.
        _log.info("%s is not stored: %s", entry, error.strerror)
