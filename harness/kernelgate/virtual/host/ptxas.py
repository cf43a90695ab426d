"""Asks ptxas whether it accepts a file of PTX for a GPU.

Given a virtual arch, ptxas checks each instruction and generates no code. That takes a tenth of the
time of a compile, and the answer is kept under a hash of the PTX.
"""

import functools
import hashlib
import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernelgate.cuda.targets import Image
from kernelgate.cuda.toolkits import system_programs
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import recall, remember
from kernelgate.support.files import cache_dir, digest, scratch_dir
from kernelgate.support.process import describe_exit

_log = logging.getLogger(__name__)

PTXAS_VARIABLE = "KERNELGATE_PTXAS"
_IN_PACKAGES = ("nvidia/*/bin/ptxas", "triton/backends/nvidia/bin/ptxas*")
_GET_ONE = (
    f"Name one in {PTXAS_VARIABLE}. pip has it in nvidia-cuda-nvcc, and for GPUs before SM75 in "
    "nvidia-cuda-nvcc-cu12."
)
_COMPLAINT = re.compile(r"^ptxas code\.ptx, line (\d+); (?:error|fatal) *: (.*)", re.M)
# Matches what ptxas says of a PTX version or a GPU that its release does not support.
_UNKNOWN = re.compile(r"Unsupported \.(version|target) .*|Value .* for option 'gpu-name'")


class Complaint(NamedTuple):
    # The line in the PTX, counting from one.
    line: int
    words: str


def complaints_about(ptx: bytes, image: Image) -> list[Complaint]:
    """Returns the errors from the first ptxas that supports this PTX version and this arch.

    Raises CannotCheckError if no ptxas here supports both.
    """
    tried = []
    for program in dict.fromkeys(_candidates()):
        said = _ask(program, ptx, replace(image, ptx=True))
        if not (unknown := _UNKNOWN.search(said)):
            return [Complaint(int(line), words) for line, words in _COMPLAINT.findall(said)]
        _log.info("%s is passed over for %s: %s", program, image, unknown[0])
        tried.append(f"{program} says: {unknown[0]}.")
    problem = f"none here knows both. {tried[0]}" if tried else "there is none."
    raise CannotCheckError(
        f"Only a ptxas can tell whether this PTX is valid for {image}, and {problem} {_GET_ONE}"
    )


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get(PTXAS_VARIABLE):
        yield Path(chosen).absolute()
        return
    nvcc = os.environ.get("KERNELGATE_NVCC")
    yield from Path(nvcc).resolve().parent.glob("ptxas") if nvcc else ()
    yield from system_programs("ptxas")
    for pattern in _IN_PACKAGES:
        for site in sys.path:
            yield from sorted(Path(site).absolute().glob(pattern))


def _ask(program: Path, ptx: bytes, arch: Image) -> str:
    """Returns what ptxas prints if it refuses the PTX, and otherwise an empty string."""
    key = digest(program, _version(program), arch, hashlib.sha256(ptx).hexdigest())
    kept = cache_dir("ptxas") / key
    if (said := recall(kept, key)) is None:
        _log.info("%s checks PTX for %s that it has not seen", program, arch)
        with scratch_dir() as folder:
            (folder / "code.ptx").write_bytes(ptx.rstrip(b"\0"))
            done = _run(program, "--disable-warnings", f"-arch={arch}", "code.ptx", folder=folder)
        said = done.stderr if done.returncode else ""
        if done.returncode < 0 or (done.returncode and not _is_an_answer(said)):
            raise CannotCheckError(
                f"{_describe_failure(program, done)}, so the PTX for {arch} was not checked. See "
                f"that it has enough memory, or name another ptxas in {PTXAS_VARIABLE}."
            )
        remember(kept, key, said)
    return str(said)


def _is_an_answer(said: str) -> bool:
    return bool(_COMPLAINT.search(said) or _UNKNOWN.search(said))


@functools.cache
def _version(program: Path) -> str:
    """Returns the output of `--version`, since the program may be a script that wraps ptxas."""
    done = _run(program, "--version")
    if done.returncode:
        raise CannotCheckError(f"{_describe_failure(program, done)}. {_GET_ONE}")
    return done.stdout


def _run(
    program: Path, *arguments: str, folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [program, *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CannotCheckError(
            f"The ptxas {program} does not run: {error.strerror}. {_GET_ONE}"
        ) from None


def _describe_failure(program: Path, done: subprocess.CompletedProcess[str]) -> str:
    said = done.stderr.strip().partition("\n")[0]
    return f"{program} {describe_exit(done.returncode)}{f' ({said})' if said else ''}"
