"""Gives a venv the programs of other environments.

A console script names its interpreter in its first lines, so a venv needs a copy of the script.
"""

import logging
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

_log = logging.getLogger(__name__)

_SHEBANG = re.compile(rb"#!\s*(/\S*/python[\w.]*)(?=\s)")
# Installers start a script with these lines if the interpreter's path does not fit a shebang.
_THROUGH_SH = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''")
_HEAD_BYTES, _MAX_SHEBANG_BYTES = 4096, 127


def interpreter_of(program: Path) -> Path | None:
    """Returns the Python that the shebang of `program` names, if it names one."""
    named = _SHEBANG.match(_head(program))
    return Path(os.fsdecode(named[1])) if named else None


def is_our_python(python: Path) -> bool:
    """Returns whether `python` starts the environment that runs kernelgate."""
    if (python.parent.parent / "pyvenv.cfg").is_file():
        return python.parent.parent.resolve() == Path(sys.prefix).resolve()
    return sys.prefix == sys.base_prefix and python.resolve() == Path(sys.executable).resolve()


def add_programs(python: Path, folders: Iterable[Path], sites: Iterable[Path]) -> None:
    """Copies the Python scripts in `folders` to beside `python`. Of two namesakes the first counts.

    Other programs stay where they are, since some find their files from their own path. Only a
    program that is named after a package in `sites` gets a link, because such a package, like
    ninja, looks for its program beside the interpreter.
    """
    packages = {name for site in sites for name in os.listdir(site)}
    taken = set(os.listdir(python.parent))
    for folder in filter(Path.is_dir, folders):
        for program in folder.iterdir():
            if program.name in taken or not program.is_file():
                continue
            taken.add(program.name)
            if (body := _script_body(program)) is not None:
                write_python_script(python, program.name, body)
            elif program.name in packages:
                python.with_name(program.name).symlink_to(program)


def write_python_script(python: Path, name: str, body: bytes) -> None:
    """Writes a script beside `python`. `body` is all that follows the interpreter's path."""
    shebang = b"#!" + os.fsencode(python)
    if len(shebang) > _MAX_SHEBANG_BYTES or re.search(rb"\s", shebang):
        # The venv comes first on PATH. `env` would take the interpreter's flags for its name.
        shebang, body = b"#!/usr/bin/env python\n", body.partition(b"\n")[2]
    python.with_name(name).write_bytes(shebang + body)
    python.with_name(name).chmod(0o755)


def _script_body(program: Path) -> bytes | None:
    """Returns what follows the interpreter's path, if `program` is a script of our Python."""
    head = _head(program)
    if start := _SHEBANG.match(head):
        is_ours = is_our_python(Path(os.fsdecode(start[1])))
        return program.read_bytes()[start.end() :] if is_ours else None
    start = _THROUGH_SH.match(head)
    return program.read_bytes()[start.end() :] if start else None


def _head(program: Path) -> bytes:
    try:
        with program.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except PermissionError as error:
        _log.debug("%s is not taken for a Python script: %s", program, error.strerror)
        return b""
