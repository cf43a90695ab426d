"""Runs in front of `ld`: links as asked, and then again with CUDA's shared libraries.

Usage: relink LIBRARIES LINKER [ARGUMENT...], where LIBRARIES is the toolkit's folder.
"""

import mmap
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernelgate.builder.relinking import store
from kernelgate.builder.wrapper.fast import first_error

STORE_VARIABLE = "KERNELGATE_RELINKED"
# Matches the static form of each library that the virtual GPU stands in for.
_STATIC = re.compile(
    r"(?:(?:-l|--library=)(?::lib)?|(?:[^-].*/|/)?lib)(cudart|cublas|cublasLt|nccl)_static(?:\.a)?"
)
# These options name files that the second link must not overwrite.
_OUTPUTS = ("-o", "--output", "-Map", "--Map", "--dependency-file", "--out-implib")
# With one of these options, the output can need no shared library.
_NOT_DYNAMIC = {"-r", "--relocatable", "-Ur", "-static"}


def main() -> int:
    libraries, linker, *arguments = sys.argv[1:]
    words = list(_expanded(arguments))
    if not any(map(_STATIC.fullmatch, words)) or _NOT_DYNAMIC.intersection(words):
        os.execv(linker, [linker, *arguments])
    if status := subprocess.run([linker, *arguments], close_fds=False).returncode:
        return status if status > 0 else 128 - status
    inputs, own = _without_outputs(words)
    if _has_static_runtime(own) and (failure := _relink(linker, inputs, own, Path(libraries))):
        print(f"kernelgate: {own} cannot use the shared CUDA runtime: {failure}", file=sys.stderr)
    return 0


def _expanded(arguments: list[str]) -> Iterator[str]:
    """Yields the arguments with each response file expanded, and `-l name` as one word."""
    words = iter(arguments)
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            yield from _expanded(shlex.split(os.fsdecode(Path(word[1:]).read_bytes())))
        else:
            yield f"-l{next(words, '')}" if word in ("-l", "--library") else word


def _without_outputs(arguments: list[str]) -> tuple[list[str], Path]:
    """Returns the arguments that name no output, and the binary that the link writes."""
    kept, binary, words = [], "a.out", iter(arguments)
    for word in words:
        name, has_value, value = word.partition("=")
        if name not in _OUTPUTS:
            kept.append(word)
            continue
        file = value if has_value else next(words, "")
        if name in ("-o", "--output"):
            binary = file
    return kept, Path(binary)


def _has_static_runtime(binary: Path) -> bool:
    """Returns whether the link took code that opens the driver, as CUDA's static libraries do."""
    if not binary.is_file():
        return False
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"libcuda.so") >= 0


def _relink(linker: str, inputs: list[str], own: Path, libraries: Path) -> str:
    """Links and stores the relinked copy of `own`. Returns why that failed, or an empty text."""

    def shared(word: str) -> list[str]:
        if not (static := _STATIC.fullmatch(word)):
            return [word]
        return ["--push-state", "-Bdynamic", str(libraries / f"lib{static[1]}.so"), "--pop-state"]

    with tempfile.TemporaryDirectory() as scratch:
        copy, response = Path(scratch, own.name), Path(scratch, "arguments.rsp")
        words = [each for word in inputs for each in shared(word)]
        words += ["--strip-debug", "-rpath", f"{libraries}{'/' * store.PADDING}", "-o", str(copy)]
        response.write_bytes(os.fsencode("\n".join(re.sub(r"(\W)", r"\\\1", w) for w in words)))
        done = subprocess.run([linker, f"@{response}"], capture_output=True)
        if done.returncode:
            return first_error(done.stderr)
        try:
            store.keep(Path(os.environ[STORE_VARIABLE]), own, copy)
        except OSError as error:
            return f"its copy could not be stored ({error.strerror})"
    return ""
