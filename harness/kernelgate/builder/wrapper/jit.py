"""Wraps an nvcc that a program calls at run time, and keeps the PTX for the emulator.

nvcc's output stays the same, so the program's own cache serves a real GPU as well.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kernelgate.builder.wrapper import objects, ptx
from kernelgate.builder.wrapper.command import Command
from kernelgate.support.files import cache_dir, file_digest, scratch_dir


def _entry(fingerprint: str) -> Path:
    return cache_dir("objects") / f"{fingerprint}.jit.zip"


def ptx_of(fingerprint: str, with_lines: bool = False) -> list[bytes]:
    """Returns the kept PTX of the fatbin or cubin whose SHA-256 is `fingerprint`."""
    if not _entry(fingerprint).exists():
        return []
    with scratch_dir() as scratch:
        archive = scratch / "ptx.zip"
        return ptx.read(archive, with_lines) if objects.fetch(_entry(fingerprint), archive) else []


def main() -> int:
    words = sys.argv[1:]
    command = Command.parse(words[0], words[1:])
    if not command.has_ptx_to_keep or len(command.sources) != 1:
        os.execv(words[0], words)
    with tempfile.TemporaryDirectory() as scratch:
        folder, output = Path(scratch), Path(command.output)
        status = subprocess.run(ptx.keeping(command, folder).words).returncode
        if not status and ptx.pack(folder, archive := folder / "ptx.zip", command):
            is_bare = output.suffix in (".cubin", ".fatbin") and output.is_file()
            for file in [output] if is_bare else folder.glob("*.fatbin"):
                objects.keep(_entry(file_digest(file)), archive.read_bytes())
    return status if status >= 0 else 128 - status
