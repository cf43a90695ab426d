"""Finds the nvcc commands of the builds that lie near a library.

A recipe comes from a `compile_commands.json` or a `build.ninja`. ninja only lists its commands, and
runs none of them.
"""

import functools
import itertools
import json
import logging
import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kernelgate.builder.wrapper.command import Command
from kernelgate.support.cache import stamp

_log = logging.getLogger(__name__)

_NINJA, _DATABASE = "build.ninja", "compile_commands.json"
# Where a build folder lies, as seen from a folder that holds the library.
_BUILD_FOLDERS = (".", "*build*", "*build*/*", "out/build/*")
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_MOST_PARENTS = 6
_SHELL_OPERATORS = ("&&", "||", ";", "|", ">", "2>", "2>&1")
_OPTIONS_FILE = ("-optf", "--options-file")


class Recipe(NamedTuple):
    """The compile of one CUDA source file."""

    command: Command
    # The folder in which the command runs, and the file that lists the command.
    folder: Path
    listing: Path

    @property
    def source(self) -> Path:
        return self.folder / self.command.sources[0]

    @property
    def output(self) -> Path:
        return self.folder / self.command.output


def _surroundings(library: Path) -> Iterator[Path]:
    """Yields the folders that hold the library, up to its repository's root or its installation."""
    for folder in library.parents[:_MOST_PARENTS]:
        if folder.name in _INSTALL_FOLDERS or folder == folder.parent:
            return
        yield folder
        if os.path.exists(folder / ".git"):
            return


def project_of(library: Path) -> Path | None:
    """Returns the Python project in whose folder the library was built, if there is one."""
    folders = _surroundings(library)
    return next((f for f in folders if any(os.path.isfile(f / n) for n in _PROJECT_FILES)), None)


def recipes_near(library: Path) -> Iterator[list[Recipe]]:
    """Yields the recipes of each build near the library, from the nearest build on.

    A recipe names a program to run, so it must belong to this user or to the library's owner.
    """
    owners = {os.getuid(), library.stat().st_uid}
    patterns = itertools.product(_surroundings(library), _BUILD_FOLDERS, (_DATABASE, _NINJA))
    files = (file for top, below, name in patterns for file in sorted(top.glob(f"{below}/{name}")))
    for file in dict.fromkeys(files):
        if os.path.isfile(file) and file.stat().st_uid in owners:
            yield _recipes_in(file, tuple(stamp(str(file))))


@functools.cache
def _recipes_in(file: Path, _stamp: tuple[int, ...]) -> list[Recipe]:
    try:
        text = _ask_ninja(file) if file.name == _NINJA else file.read_bytes()
        return list(filter(None, (_recipe_of(entry, file) for entry in json.loads(text))))
    except (OSError, ValueError, KeyError, TypeError, subprocess.CalledProcessError) as error:
        _log.info("The commands in %s could not be read: %r", file, error)
        return []


def _ask_ninja(file: Path) -> bytes:
    ninja = shutil.which("ninja", path=sysconfig.get_path("scripts")) or "ninja"
    return subprocess.check_output([ninja, "-t", "compdb"], cwd=file.parent, stderr=subprocess.PIPE)


def _recipe_of(entry: dict[str, Any], listing: Path) -> Recipe | None:
    """Returns an entry's nvcc command, without the launcher ahead of it or a command after it."""
    if "arguments" not in entry and "nvcc" not in entry["command"]:
        return None
    folder = listing.parent / entry["directory"]
    words = entry["arguments"] if "arguments" in entry else shlex.split(entry["command"])
    words = itertools.dropwhile(lambda word: Path(word).name != "nvcc", words)
    words = list(itertools.takewhile(lambda word: word not in _SHELL_OPERATORS, words))
    if not words:
        return None
    command = Command.parse(words[0], list(_with_whole_paths(words[1:], folder)))
    is_compile = len(command.sources) == 1 and command.is_cuda
    return Recipe(command, folder, listing) if is_compile else None


def _with_whole_paths(arguments: list[str], folder: Path) -> Iterator[str]:
    """Makes the paths of options files absolute, since they are read from another folder."""
    words = iter(arguments)
    for word in words:
        name, _, value = word.partition("=")
        if name in _OPTIONS_FILE:
            files = (value or next(words, "")).split(",")
            yield f"{name}={','.join(str(folder / file) for file in files)}"
        else:
            yield word
