"""Wraps an nvcc that a program calls at run time, and keeps the PTX for the emulator.

nvcc's output stays the same, so the program's own cache serves a real GPU as well. The one
exception is in `deferred_jit.py`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kernelgate.builder.wrapper import deferred_jit, objects, ptx
from kernelgate.builder.wrapper.command import Command
from kernelgate.builder.wrapper.intermediates import Kept
from kernelgate.support import activity
from kernelgate.support.files import cache_dir, load, scratch_dir


def _link_entry(fingerprint: str) -> Path:
    return cache_dir("objects") / f"{fingerprint}.jit.link"


def ptx_of(fingerprint: str, with_lines: bool = False) -> list[bytes]:
    """Returns the kept PTX of the device code whose SHA-256 is `fingerprint`.

    For the result of a device link, that is the PTX of all the objects that the link took.
    """
    if taken := load(_link_entry(fingerprint)):
        return [text for each in taken.decode().split() for text in ptx_of(each, with_lines)]
    if not ptx.jit_entry(fingerprint).exists():
        return []
    with scratch_dir() as scratch:
        archive = scratch / "ptx.zip"
        return (
            ptx.read(archive, with_lines)
            if objects.fetch(ptx.jit_entry(fingerprint), archive)
            else []
        )


def main() -> int:
    words = sys.argv[1:]
    command = Command.parse(words[0], words[1:])
    # CMake reads the paths of the files that its own test of nvcc keeps.
    if not command.makes_device_code or (command.is_probe and command.keep_folder):
        os.execv(words[0], words)
    statuses = []
    activity.announce("compiling", command.sources[0] if command.sources else command.output)

    if deferred_jit.compile_deferred(command):
        return 0

    def run(step: Command) -> bool:
        statuses.append(subprocess.run(step.words).returncode)
        return not statuses[-1]

    with tempfile.TemporaryDirectory() as scratch:
        kept = Kept(Path(scratch, "ptx"))
        # A program that nvcc runs needs its PTX at once, so the program is first only built.
        kept.run(command.without_running(), run)
        for fingerprint, archive in kept.archives.items():
            objects.keep(ptx.jit_entry(fingerprint), archive.read_bytes())
        for fingerprint, taken in kept.device_links.items():
            objects.keep(_link_entry(fingerprint), " ".join(taken).encode())
    if command.runs and not statuses[-1]:
        activity.announce("running", command.output)
        os.execv(words[0], words)
    return statuses[-1] if statuses[-1] >= 0 else 128 - statuses[-1]
